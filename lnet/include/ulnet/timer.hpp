// A timer that a worker runs. Arming it allocates nothing.
#pragma once

#include <utility>

#include <ulnet/portals.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

namespace detail {
// A timer's place in its worker's queue.
struct TimerLinks {
  TimerLinks *parent = nullptr, *left = nullptr, *right = nullptr;
  bool is_red = false;
  TimePoint due;
};
}  // namespace detail

// Worker::arm() starts it. From then until it expires, only that worker's thread may disarm or
// destroy it. A timer that is still armed when its node stops never expires.
class Timer : public detail::TimerLinks {
 public:
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  // Runs on the worker, under the rules of an event handler. It may arm the timer again.
  virtual void expire() = 0;

  bool is_armed() const { return parent != nullptr; }
  void disarm() {
    if (is_armed()) leave_queue();
  }

 protected:
  Timer() = default;
  ~Timer() { disarm(); }

 private:
  void leave_queue();
};

// Makes a timer of a lambda: `OnTimer tick{[&] { ... }};`
template <class Function>
class OnTimer final : public Timer {
 public:
  explicit OnTimer(Function function) : function_(std::move(function)) {}
  void expire() override { function_(); }

 private:
  Function function_;
};

// The time `wait` after `now`, or the end of time if that is sooner.
inline TimePoint after(TimePoint now, Duration wait) {
  return wait >= TimePoint::max() - now ? TimePoint::max() : now + wait;
}

#pragma GCC visibility pop

}  // namespace ulnet
