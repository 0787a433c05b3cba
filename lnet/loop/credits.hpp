#pragma once

#include <ulnet/control/topology.hpp>
#include <ulnet/support/counter.hpp>

#include "lnet/loop/message.hpp"

namespace ulnet::core {

// A limit on messages in progress, with a queue for the rest. One worker changes it; any thread
// may read the counts. The limit is an argument, since it outlives an interface's settings.
class Credits {
 public:
  // False: the message waits.
  bool take(Message& message, int limit) {
    ++demand_;
    if (demand_.get() > peak_.get()) peak_.set(demand_.get());
    if (taken_ >= limit || !waiting_.empty()) [[unlikely]] {
      waiting_.insert(
          message.urgent ? std::ranges::find(waiting_, false, &Message::urgent) : waiting_.end(),
          message);
      return false;
    }
    ++taken_;
    return true;
  }

  void give() {
    --taken_;
    --demand_;
  }

  // A waiting message that now has its credit, or null.
  Message* grant(int limit) {
    if (waiting_.empty() || taken_ >= limit) return nullptr;
    Message* message = &waiting_.front();
    waiting_.pop_front();
    ++taken_;
    return message;
  }

  void stop_waiting(Message& message) {
    message.wait_hook.unlink();
    --demand_;
  }

  bool has_waiters() const { return !waiting_.empty(); }
  // Those that have a credit and those that wait.
  int demand() const { return demand_.get(); }
  control::CreditState state(int limit) const {
    return {limit, limit - demand_.get(), limit - peak_.get()};
  }

 private:
  int taken_ = 0;
  Published<int> demand_, peak_;
  WaitList waiting_;
};

}  // namespace ulnet::core
