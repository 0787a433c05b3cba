#include "lnd_rdma/data/initiator_pool.hpp"

#include <algorithm>

namespace ulnet::rdma {
namespace {

constexpr unsigned max_initiator_batch = 16;  // The connector does nothing else meanwhile.
constexpr unsigned ticks_after_refusal = 4;

}  // namespace

std::unique_ptr<Initiator> InitiatorPool::take() {
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Initiator> initiator = std::move(idle_.back());
  idle_.pop_back();
  return initiator;
}

void InitiatorPool::wait(Waiter& waiter) {
  if (waiter.is_linked()) return;
  waiters_.push_back(waiter);
  ++tally_.dc_waits;
  ask_for_more();
}

void InitiatorPool::give(std::unique_ptr<Initiator> initiator) {
  if (waiters_.empty()) return idle_.push_back(std::move(initiator));  // refill() has made room.
  Waiter& first = waiters_.front();
  waiters_.pop_front();
  first.grant(std::move(initiator));
}

void InitiatorPool::write_off() {
  --owned_;
  tally_.dc_initiators -= 1;
  ++tally_.dc_initiators_lost;
  ask_for_more();
}

void InitiatorPool::refill(std::vector<std::unique_ptr<Initiator>> made) {
  if (made.size() < std::exchange(asked_, 0)) pause_ticks_ = ticks_after_refusal;
  owned_ += made.size();
  tally_.dc_initiators += made.size();
  with_reserve([this] { idle_.reserve(owned_); });
  for (auto& initiator : made) give(std::move(initiator));
  ask_for_more();
}

// A dead peer keeps its initiator until the retries run out, which takes seconds. Others must not
// wait for that, so the pool may grow by two for each: it then outruns any number of dead peers.
bool InitiatorPool::tick(bool caught_up) {
  // On a slow worker, a sound peer's completion may still lie behind the frames of others.
  const std::uint64_t completions = tally_.completions.get();
  const bool past_backlog = completions - std::exchange(completions_at_tick_, completions) >
                            2 * (shared_.settings.srq_depth + owned_);
  if (caught_up || past_backlog) limit_ = std::min(size_ + 2 * stalled_, max_dc_initiators);
  stalled_ = 0;
  if (pause_ticks_ != 0) --pause_ticks_;
  for (; owned_ > limit_ && !idle_.empty(); --owned_) {
    tally_.dc_initiators -= 1;
    shared_.ask(request::DestroyInitiator{take()});
  }
  if (has_waiters()) ask_for_more();
  return has_waiters() || owned_ > size_;
}

// The batches start small, so that the first message need not wait for the whole pool.
void InitiatorPool::ask_for_more() {
  const unsigned wanted = has_waiters() ? limit_ : size_;
  if (owned_ >= wanted || asked_ != 0 || pause_ticks_ != 0) return;
  asked_ = std::min(wanted - owned_, std::clamp(owned_, 1U, max_initiator_batch));
  shared_.ask(request::MakeInitiators{worker_, asked_});
}

}  // namespace ulnet::rdma
