#include "lnd_rdma/data/initiator_loan.hpp"

namespace ulnet::rdma {

InitiatorLoan::InitiatorLoan(WorkerState& worker, Scheduled& connection, SendQueue& queue,
                             const ConnectionQueues& queues, const Terms& terms)
    : worker_(worker),
      connection_(connection),
      queue_(queue),
      own_address_(queues.dc_address().value_or(DcAddress{})),
      route_{queues.dc_path(), terms.dc_peer.value_or(DcAddress{})} {
  queue_.freeze();
}

void InitiatorLoan::hold(std::unique_ptr<Initiator> initiator) {
  initiator_ = std::move(initiator);
  initiator_->queue_pair().aim(route_);
  queue_.thaw(initiator_->queue_pair());
  queue_.signal_each_post(pool_.is_scarce());
  ++worker_.tally.dc_loans;
}

void InitiatorLoan::grant(std::unique_ptr<Initiator> initiator) {
  hold(std::move(initiator));
  connection_.backlog = true;
  worker_.flush_soon(connection_);
}

bool InitiatorLoan::borrow_at_once() {
  auto idle = initiator_ ? nullptr : pool_.take();
  if (!idle) return false;
  hold(std::move(idle));
  return true;
}

bool InitiatorLoan::borrow() {
  if (initiator_ || borrow_at_once()) {
    queue_.signal_each_post(pool_.is_scarce());
    return !queue_.is_frozen();
  }
  pool_.wait(*this);
  worker_.tick_soon();
  return false;
}

// A busy connection would never empty its queue, so while others wait it has one pump in its turn.
void InitiatorLoan::pumped() {
  if (pool_.has_waiters() && queue_.ends_signalled()) queue_.freeze();
  settle();
}

void InitiatorLoan::settle() {
  if (!initiator_ || !queue_.empty()) return;
  queue_.freeze();
  pool_.give(std::move(initiator_));
}

void InitiatorLoan::end(ConnectionQueues& queues) {
  unlink();
  settle();
  if (!initiator_) return;
  queue_.freeze();
  queues.add_initiator(std::move(initiator_));
  pool_.write_off();
}

}  // namespace ulnet::rdma
