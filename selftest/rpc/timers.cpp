#include "selftest/rpc/timers.hpp"

#include <algorithm>

namespace ulnet::selftest {

void Timers::run_due(TimePoint now) {
  while (true) {
    const auto first = std::min_element(timers_.begin(), timers_.end(),
                                        [](Timer* a, Timer* b) { return a->due_ < b->due_; });
    if (first == timers_.end()) return set_next(TimePoint::max());
    Timer& timer = **first;
    if (timer.due_ > now) return set_next(timer.due_);
    timer.disarm();
    timer.action_(now);
  }
}

void Timers::set_next(TimePoint next) {
  next_ = next;
  if (wake_at_) wake_at_(next);
}

Timer::Timer(Timers& timers, std::function<void(TimePoint)> action)
    : timers_(timers), action_(std::move(action)) {
  timers_.timers_.push_back(this);
}

Timer::~Timer() { std::erase(timers_.timers_, this); }

}  // namespace ulnet::selftest
