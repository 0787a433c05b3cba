#include <ulnet/control/setting_ranges.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::control {

Result<void> check(const Settings& settings) {
  for (const auto& range : setting_ranges) {
    const std::uint32_t value = settings.*range.member;
    if (value >= range.min && value <= range.max) continue;
    return fail(Errc::invalid_argument, "invalid value {} for {}: expected a number from {} to {}",
                value, range.name, range.min, range.max);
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
