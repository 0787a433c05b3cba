#pragma once

#include <mutex>
#include <optional>
#include <utility>

#include <ulnet/portals.hpp>

namespace ulnet::core {

// Peers can cause warnings, so there is a limit on how many reach the log.
class LogLimiter {
 public:
  static constexpr unsigned lines_per_period = 50;
  static constexpr std::chrono::seconds period{10};

  // Nothing: drop this line. Otherwise how many were dropped before it.
  std::optional<unsigned> admit(TimePoint now) {
    const std::lock_guard lock{mutex_};
    if (now >= period_end_) {
      period_end_ = now + period;
      lines_ = 0;
    }
    if (lines_ == lines_per_period) {
      ++dropped_;
      return std::nullopt;
    }
    ++lines_;
    return std::exchange(dropped_, 0);
  }

 private:
  std::mutex mutex_;
  TimePoint period_end_;
  unsigned lines_ = 0, dropped_ = 0;
};

}  // namespace ulnet::core
