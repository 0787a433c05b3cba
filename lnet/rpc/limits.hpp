// The rules for time that clients and services have in common.
#pragma once

#include <ulnet/rpc_monitor.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::rpc {

// Silence is counted in ticks, not read from the clock. A node that was itself stopped for a while
// then does not blame its peers.
inline constexpr std::chrono::milliseconds tick_period{125};
inline constexpr unsigned heartbeats_per_patience = 8;
inline constexpr std::chrono::seconds least_patience{1};
inline constexpr std::chrono::hours most_patience{1};

// A silence that has spanned so many ticks has lasted at least this long.
inline Duration silence_of(unsigned ticks) { return (std::max(ticks, 1U) - 1) * tick_period; }

inline unsigned ticks_between_heartbeats(Duration patience) {
  return static_cast<unsigned>(patience / heartbeats_per_patience / tick_period);
}

inline Duration timeout_or_default(Duration timeout) {
  return timeout == Duration{} ? std::chrono::seconds{30} : timeout;
}

inline Result<void> check_times(std::string_view patience_name, Duration patience,
                                const MonitorOptions& monitor) {
  if (patience < least_patience || patience > most_patience) {
    return fail(Errc::invalid_argument, "{} is from 1 to 3600 seconds, not {}", patience_name,
                std::chrono::duration<double>{patience}.count());
  }
  if (monitor.slow_call < Duration{}) return fail(Errc::invalid_argument, "slow_call is below 0");
  return {};
}

}  // namespace ulnet::rpc
