// A worker's idle memory windows. Making one is a firmware command, so the connector does that.
#pragma once

#include <boost/circular_buffer.hpp>

#include "lnd_rdma/shared.hpp"

namespace ulnet::rdma {

class WindowPool {
 public:
  WindowPool(WorkerQueues& queues, Shared& shared);

  // Whether a sink has to wait for windows that the connector is making.
  bool is_awaited();
  // Null if the device has refused to make more.
  Owned<ibv_mw> take();
  // The window must be invalid.
  void give(Owned<ibv_mw> window);
  // The connector's answer. None means that the device has refused.
  void refill(Windows made);

 private:
  void ask_for_more();

  Shared& shared_;
  const unsigned worker_;
  bool asked_ = false, refused_ = false;
  unsigned next_batch_ = WorkerQueues::first_windows;
  // First in, first out, since a window's key recurs after 256 binds.
  boost::circular_buffer<Owned<ibv_mw>> idle_;
};

}  // namespace ulnet::rdma
