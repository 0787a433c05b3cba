#include "lnet/rpc/completion.hpp"

#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <mutex>

namespace ulnet::detail {
namespace {

struct BlockedThread {
  void wake(Status given_status, const void* given_value) {
    const std::lock_guard lock{mutex};  // Keeps the thread from leaving with this object.
    status = given_status;
    reply = *static_cast<const rpc::Reply*>(given_value);
    done.store(true, std::memory_order_release);
    woken.notify_one();
  }

  std::mutex mutex;
  std::condition_variable woken;
  std::atomic<bool> done{false};
  Status status;
  rpc::Reply reply;
};

}  // namespace

PendingBase Completion::begin(rpc::WorkOwner& owner) {
  owner_ = &owner;
  use_ = endings_;
  state_.store(State::running, std::memory_order_relaxed);
  return PendingBase{*this};
}

void Completion::end(Status status, const rpc::Reply& reply) {
  status_ = status;
  reply_ = reply;
  ++endings_;
  if (state_.exchange(State::ended, std::memory_order_acq_rel) != State::watched) return;
  notify_(room_, status_, &reply_);
  recycle();
}

void Completion::recycle() {
  const auto last_to_go = std::move(owner_);
  return_to_pool();
}

void* PendingBase::room() const {
  return completion_ != nullptr && completion_->owner_->is_usable() ? completion_->room_ : nullptr;
}

bool PendingBase::has_ended() const {
  return room() == nullptr ||
         completion_->state_.load(std::memory_order_acquire) == Completion::State::ended;
}

bool PendingBase::watch(Notify notify) {
  // First, since the worker may destroy this handle as soon as the state has changed.
  Completion* completion = std::exchange(completion_, nullptr);
  completion->notify_ = notify;
  auto running = Completion::State::running;
  if (completion->state_.compare_exchange_strong(running, Completion::State::watched)) return true;
  completion_ = completion;
  return false;
}

Status PendingBase::wait(void* value, std::size_t size_bytes) {
  if (completion_ == nullptr) return {std::exchange(failure_, Errc::invalid_argument)};
  const auto give = [&](Status status, const rpc::Reply& reply) {
    if (size_bytes != 0) std::memcpy(value, &reply, std::min(size_bytes, sizeof reply));
    return status;
  };
  if (room() == nullptr) [[unlikely]] {
    const Completion& leaked = *std::exchange(completion_, nullptr);
    const bool had_ended = leaked.state_ == Completion::State::ended;
    return had_ended ? give(leaked.status_, leaked.reply_) : Status{Errc::shut_down};
  }
  Node& node = completion_->owner_->node;
  if (!has_ended()) {
    // Waiting would never end, and returning would leave the caller's memory in use.
    if (node.is_in_handler()) {
      std::fputs("ulnet: Pending::get() blocks, so a handler cannot call it\n", stderr);
      std::abort();
    }
    BlockedThread blocked;
    new (room()) BlockedThread*(&blocked);
    if (watch([](void* room, Status status, const void* reply) noexcept {
          (*static_cast<BlockedThread**>(room))->wake(status, reply);
        })) {
      node.drive_until(blocked.done);
      std::unique_lock lock{blocked.mutex};
      blocked.woken.wait(lock, [&] { return blocked.done.load(); });
      return give(blocked.status, blocked.reply);
    }
  }
  const Status status = give(completion_->status_, completion_->reply_);
  std::exchange(completion_, nullptr)->recycle();
  return status;
}

void PendingBase::let_go() {
  if (room() == nullptr) return;
  if (!watch([](void*, Status, const void*) noexcept {})) completion_->recycle();
}

std::function<void()> PendingBase::canceller() const {
  if (has_ended()) return [] {};
  return [owner = completion_->owner_, completion = completion_, use = completion_->use_] {
    if (!owner->is_usable()) return;
    rpc::post_to(owner->worker, [owner, completion, use] {
      if (completion->is_running(use)) completion->cancel();
    });
  };
}

}  // namespace ulnet::detail
