// Time in the selftest. Deadlines follow the worker's clock, and measurements read the real one.
#pragma once

#include <chrono>
#include <functional>

#include <ulnet/timer.hpp>

namespace ulnet::selftest {

using Clock = std::chrono::steady_clock;
using TaskTimer = OnTimer<std::function<void()>>;

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>{seconds});
}
inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>{duration}.count();
}

}  // namespace ulnet::selftest
