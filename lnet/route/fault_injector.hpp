#pragma once

#include <optional>

#include "lnet/route/faults.hpp"
#include "lnet/worker/message.hpp"

namespace ulnet::core {

// Applies the fault rules to one worker's messages, and keeps those that are delayed.
class FaultInjector {
 public:
  bool has_rules() const { return !faults_.empty(); }
  // Messages whose rule is gone become due.
  void set_rules(Faults faults);

  [[gnu::noinline]] bool drops_arrival(const wire::Header& header, const Nid& local_nid,
                                       TimePoint now);
  [[gnu::noinline]] std::optional<lnd::Health> fails_send(const wire::Header& header,
                                                          const Nid& local_nid, TimePoint now);
  // True: the message is kept, and comes back through take_due() with its stage unchanged.
  [[gnu::noinline]] bool delays(Message& message, const Nid& local_nid, TimePoint now);

  // Makes the delayed messages due that `is_wanted` picks. Returns whether there was any.
  template <class Predicate>
  bool hurry_if(Predicate is_wanted) {
    bool any = false;
    for (Delayed& delayed : delayed_) {
      if (!is_wanted(*delayed.message)) continue;
      next_due_ = delayed.due = TimePoint::min();
      any = true;
    }
    return any;
  }

  TimePoint next_due() const { return next_due_; }
  ReadyQueue take_due(TimePoint now);

 private:
  struct Delayed {
    Message* message;
    TimePoint due;
    std::shared_ptr<Fault> fault;
  };

  Faults faults_;
  std::vector<Delayed> delayed_;
  TimePoint next_due_ = TimePoint::max();
};

}  // namespace ulnet::core
