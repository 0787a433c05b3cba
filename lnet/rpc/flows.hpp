#pragma once

#include <algorithm>
#include <array>

#include "lnet/rpc/wire.hpp"

namespace ulnet::rpc {

// The pieces of all transfers that go one way between a worker and a client. They share their
// queues, so the progress of the others tells a piece that waits its turn from one that is lost.
class Flow {
 public:
  void piece_arrived(TimePoint posted, TimePoint now) {
    newest_posted_ = std::max(newest_posted_, posted);
    last_arrival_ = now;
  }

  // How late a piece is: the time for which none has arrived, or by which another has overtaken it.
  Duration lateness(TimePoint posted, TimePoint now) const {
    return std::max(now - std::max(posted, last_arrival_), newest_posted_ - posted);
  }

 private:
  TimePoint newest_posted_{}, last_arrival_{};
};

// The table has a fixed size. Clients that share a place may have a piece sent again needlessly.
class Flows {
 public:
  Flow& of(const ProcessId& client, bool to_client) {
    return flows_[wire::mix(client.hash()) % flows_.size()][to_client ? 1 : 0];
  }

 private:
  std::array<std::array<Flow, 2>, 1024> flows_;
};

}  // namespace ulnet::rpc
