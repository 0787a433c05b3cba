// An interface's slow side: it takes the events of rdma_cm and of the device, and the requests of
// the workers. It waits for nothing but firmware; one thread calls step().
#pragma once

#include <array>

#include "lnd_rdma/connect/acceptor.hpp"
#include "lnd_rdma/connect/dialler.hpp"

namespace ulnet::rdma {

class Connector {
 public:
  // The interface is listening when this returns.
  static Result<std::unique_ptr<Connector>> open(Shared& shared, std::uint64_t incarnation);
  Connector(Shared& shared, std::uint64_t incarnation, Owned<rdma_event_channel> channel)
      : shared_(shared), port_(shared, incarnation, std::move(channel)) {}

  // Returns when to call it again, unless one of wait_fds() is readable sooner.
  TimePoint step(TimePoint now);
  // Some may be -1.
  std::array<int, 3> wait_fds() const;

 private:
  void serve(const Request& request);
  void take_cm_events();
  void take(const CmEvent& event);
  void take_device_events();
  void take_queue_pair_event(ibv_event_type type, std::uint32_t connection_id);
  void set_link(bool up);
  void lose_device(std::string_view why);
  void reopen_device();

  Shared& shared_;
  Tally& tally_ = shared_.connector_tally;
  Port port_;
  Contacts contacts_{shared_, port_};
  Dialler dialler_{shared_, port_, contacts_};
  Acceptor acceptor_{shared_, port_, contacts_};
  TimePoint reopen_at_ = TimePoint::max();
  bool link_checked_ = false;
};

}  // namespace ulnet::rdma
