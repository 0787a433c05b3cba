// Deadlines for code that runs on a worker. Whoever drives that worker calls run_due().
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include <ulnet/portals.hpp>

namespace ulnet::selftest {

using Clock = std::chrono::steady_clock;

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>{seconds});
}
inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>{duration}.count();
}

class Timer;

class Timers {
 public:
  // `wake_at` hears of each new value of next().
  explicit Timers(std::function<void(TimePoint)> wake_at = {}) : wake_at_(std::move(wake_at)) {}

  // No timer is due before this.
  TimePoint next() const { return next_; }
  void run_due(TimePoint now);

 private:
  friend class Timer;
  void set_next(TimePoint next);

  std::function<void(TimePoint)> wake_at_;
  std::vector<Timer*> timers_;
  TimePoint next_ = TimePoint::max();
};

// Fires once for each arm(). Its action may arm, make and destroy other timers.
class Timer {
 public:
  Timer(Timers& timers, std::function<void(TimePoint now)> action);
  Timer(const Timer&) = delete;
  ~Timer();

  void arm(TimePoint due) {
    due_ = due;
    if (due < timers_.next_) timers_.set_next(due);
  }
  void disarm() { due_ = TimePoint::max(); }
  bool armed() const { return due_ != TimePoint::max(); }

 private:
  friend class Timers;
  Timers& timers_;
  std::function<void(TimePoint)> action_;
  TimePoint due_ = TimePoint::max();
};

}  // namespace ulnet::selftest
