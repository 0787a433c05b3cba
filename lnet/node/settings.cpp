#include <ulnet/control/topology.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::control {

Result<void> check(const Settings& settings) {
  constexpr std::uint32_t year = 365 * 86400, most = 1U << 30;
  const struct {
    std::string_view name;
    std::uint32_t value, min, max;
  } ranges[] = {
      {"numa_range", settings.numa_range, 0, most},
      {"max_interfaces", settings.max_interfaces, 16, 32768},
      {"discovery", settings.discovery, 0, 1},
      {"drop_asym_route", settings.drop_asym_route, 0, 1},
      {"retry_count", settings.retry_count, 0, 255},
      {"transaction_timeout", settings.transaction_timeout, 1, year},
      {"health_sensitivity", settings.health_sensitivity, 0, 1000},
      {"router_sensitivity", settings.router_sensitivity, 0, 100},
      {"response_tracking", settings.response_tracking, 0, 3},
      {"recovery_limit", settings.recovery_limit, 0, year},
      {"max_recovery_ping_interval", settings.max_recovery_ping_interval, 1, year},
      {"alive_router_check_interval", settings.alive_router_check_interval, 0, year},
      {"router_ping_timeout", settings.router_ping_timeout, 1, year},
      {"avoid_asym_router_failure", settings.avoid_asym_router_failure, 0, 1},
      {"check_routers_before_use", settings.check_routers_before_use, 0, 1},
      {"routing", settings.routing, 0, 1},
      {"tiny_buffers", settings.tiny_buffers, 1, most},
      {"small_buffers", settings.small_buffers, 1, most},
      {"large_buffers", settings.large_buffers, 1, most},
  };
  for (const auto& range : ranges) {
    if (range.value >= range.min && range.value <= range.max) continue;
    return fail(Errc::invalid_argument, "invalid value {} for {}: expected a number from {} to {}",
                range.value, range.name, range.min, range.max);
  }
  if (settings.retry_count >= settings.transaction_timeout) {
    return fail(Errc::invalid_argument,
                "invalid value: retry_count ({}) must be below transaction_timeout ({})",
                settings.retry_count, settings.transaction_timeout);
  }
  if (settings.health_sensitivity == 0 && settings.retry_count != 0) {
    return fail(Errc::invalid_argument,
                "invalid value: retry_count must be 0 while health_sensitivity is 0");
  }
  return {};
}

}  // namespace ulnet::control
