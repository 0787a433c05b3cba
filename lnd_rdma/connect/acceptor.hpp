// The acceptor's side of a handshake.
#pragma once

#include "lnd_rdma/connect/contacts.hpp"

namespace ulnet::rdma {

class Acceptor {
 public:
  Acceptor(Shared& shared, Port& port, Contacts& contacts)
      : shared_(shared), settings_(shared.settings), port_(port), contacts_(contacts) {}

  void answer(Owned<rdma_cm_id> cm_id, Bytes private_data);

 private:
  Result<ProcessId> identify(const Hello& request, const sockaddr_in& origin) const;
  Requester describe(const ProcessId& peer) const;
  unsigned choose_worker(const ProcessId& peer) const;
  void accept(Contact& contact, const Terms& terms, const Nid& address);
  void refuse(rdma_cm_id& cm_id, const Refusal& refusal);

  Shared& shared_;
  const Settings& settings_;
  Port& port_;
  Contacts& contacts_;
  lnd::Admission admission_{settings_.admission};
};

}  // namespace ulnet::rdma
