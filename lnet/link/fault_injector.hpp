#pragma once

#include <optional>

#include "lnet/loop/loop.hpp"
#include "lnet/peer/faults.hpp"

namespace ulnet::core {

// Applies the fault rules to one worker's messages, and keeps those that are delayed.
class FaultInjector final : Timer {
 public:
  explicit FaultInjector(Loop& loop) : loop_(loop) {}

  bool has_rules() const { return !faults_.empty(); }
  // Messages whose rule is gone become due.
  void set_rules(Faults faults);

  [[gnu::noinline]] bool drops_arrival(const wire::Header& header, const Nid& local_nid);
  [[gnu::noinline]] std::optional<lnd::Health> fails_send(const wire::Header& header,
                                                          const Nid& local_nid);
  // True: the message is kept, and comes back through the loop's queue with its stage unchanged.
  [[gnu::noinline]] bool delays(Message& message, const Nid& local_nid);

  // Makes the delayed messages due that `is_wanted` picks. Returns whether there was any.
  template <class Predicate>
  bool hurry_if(Predicate is_wanted) {
    bool any = false;
    for (Delayed& delayed : delayed_) {
      if (!is_wanted(*delayed.message)) continue;
      loop_.timers.arm(*this, delayed.due = loop_.now());
      any = true;
    }
    return any;
  }

 private:
  struct Delayed {
    Message* message;
    TimePoint due;
    std::shared_ptr<Fault> fault;
  };

  void expire() override;

  Loop& loop_;
  Faults faults_;
  std::vector<Delayed> delayed_;
};

}  // namespace ulnet::core
