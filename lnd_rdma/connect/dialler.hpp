// The initiator's side of a handshake.
#pragma once

#include "lnd_rdma/connect/contacts.hpp"

namespace ulnet::rdma {

class Dialler {
 public:
  Dialler(Shared& shared, Port& port, Contacts& contacts)
      : shared_(shared), settings_(shared.settings), port_(port), contacts_(contacts) {}

  void dial(const ProcessId& peer, unsigned worker);
  // Dials a connected peer for each of the workers after its home that has no connection to it.
  void spread(const ProcessId& peer);
  void try_again(Contact& contact);
  void take(Contact& contact, const CmEvent& event);

 private:
  Result<void> resolve(Contact& contact);
  Result<void> bind_source(rdma_cm_id& cm_id);
  Result<void> advance(Contact& contact, const CmEvent& event);
  Result<std::uint32_t> prepare_queue_pair(Contact& contact);
  Result<void> send_request(Contact& contact);
  Result<void> take_accept(Contact& contact, const CmEvent& event);
  void take_reject(Contact& contact, const CmEvent& event);

  Shared& shared_;
  const Settings& settings_;
  Port& port_;
  Contacts& contacts_;
  bool may_bind_privileged_ = settings_.use_privileged_port;
};

}  // namespace ulnet::rdma
