// A DC connection's use of an initiator. It borrows one to post, and keeps it until every request
// has completed. Without one, its send queue has no room.
#pragma once

#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

class InitiatorLoan final : InitiatorPool::Waiter {
 public:
  InitiatorLoan(WorkerState& worker, Scheduled& connection, SendQueue& queue,
                const ConnectionQueues& queues, const Terms& terms);

  const DcAddress& own_address() const { return own_address_; }
  void set_peer(const DcAddress& address) { route_.address = address; }

  // Returns whether it had no initiator, and has taken an idle one.
  bool borrow_at_once();
  // Before a pump. If it returns false nothing may be posted, and the connection will be woken.
  bool borrow();
  // After a pump, and after a completion. Each returns the initiator if the send queue is empty, so
  // no frame may be waiting for its post.
  void pumped();
  void settle();
  // The connection is closing. An initiator with unfinished requests ends with `queues`.
  void end(ConnectionQueues& queues);

 private:
  void grant(std::unique_ptr<Initiator> initiator) override;
  void hold(std::unique_ptr<Initiator> initiator);

  WorkerState& worker_;
  InitiatorPool& pool_ = worker_.device->initiators;
  Scheduled& connection_;
  SendQueue& queue_;
  const DcAddress own_address_;
  DcRoute route_;
  std::unique_ptr<Initiator> initiator_;
};

}  // namespace ulnet::rdma
