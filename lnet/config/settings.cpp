#include "lnet/config/settings.hpp"

#include <algorithm>

#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

using control::Settings;
using Home = SettingKey::Home;

constexpr SettingKey all_setting_keys[] = {
    {"numa_range", "lnet_numa_range", Home::global, &Settings::numa_range, 0, UINT32_MAX},
    {"max_interfaces", "lnet_interfaces_max", Home::global, &Settings::max_interfaces, 16},
    {"discovery", "lnet_peer_discovery_disabled", Home::global, &Settings::discovery, 0, 1},
    {"drop_asym_route", "lnet_drop_asym_route", Home::global, &Settings::drop_asym_route, 0, 1},
    {"retry_count", "lnet_retry_count", Home::global, &Settings::retry_count},
    {"transaction_timeout", "lnet_transaction_timeout", Home::global,
     &Settings::transaction_timeout, 1},
    {"health_sensitivity", "lnet_health_sensitivity", Home::global, &Settings::health_sensitivity,
     0, 1000},
    {"recovery_interval", "lnet_recovery_interval", Home::global, nullptr},
    {"router_sensitivity", "router_sensitivity_percentage", Home::global,
     &Settings::router_sensitivity, 0, 100},
    {"lnd_timeout", {}, Home::global, nullptr},
    {"response_tracking", "lnet_response_tracking", Home::global, &Settings::response_tracking, 0,
     3},
    {"recovery_limit", "lnet_recovery_limit", Home::global, &Settings::recovery_limit},
    {"max_recovery_ping_interval", "lnet_max_recovery_ping_interval", Home::global,
     &Settings::max_recovery_ping_interval, 1},
    {"alive_router_check_interval", "alive_router_check_interval", Home::module,
     &Settings::alive_router_check_interval, INT32_MIN},
    {"router_ping_timeout", "router_ping_timeout", Home::module, &Settings::router_ping_timeout, 1},
    {"avoid_asym_router_failure", "avoid_asym_router_failure", Home::module,
     &Settings::avoid_asym_router_failure, 0, 1},
    {"check_routers_before_use", "check_routers_before_use", Home::module,
     &Settings::check_routers_before_use, 0, 1},
    {"routing", {}, Home::routing, &Settings::routing, 0, 1},
    {"tiny_buffers", "tiny_router_buffers", Home::routing, &Settings::tiny_buffers, 0, INT32_MAX,
     true},
    {"small_buffers", "small_router_buffers", Home::routing, &Settings::small_buffers, 0, INT32_MAX,
     true},
    {"large_buffers", "large_router_buffers", Home::routing, &Settings::large_buffers, 0, INT32_MAX,
     true},
};

}  // namespace

std::span<const SettingKey> setting_keys() { return all_setting_keys; }

std::vector<std::string_view> setting_names() {
  std::vector<std::string_view> names;
  for (const auto& key : all_setting_keys) names.push_back(key.name);
  return names;
}

const SettingKey* find_setting(std::string_view name) {
  std::string form = key_form(name);
  if (form == "max_intf") form = "max_interfaces";
  for (const auto& key : all_setting_keys) {
    if (key.name == form) return &key;
  }
  return nullptr;
}

std::uint32_t value_of(const SettingKey& key, const Settings& settings) {
  if (key.member != nullptr) return settings.*key.member;
  if (key.name != "lnd_timeout") return 1;
  return std::max(1U, (settings.transaction_timeout - 1) / (settings.retry_count + 1));
}

void request_setting(Reading& reading, const Place& place, const SettingKey& key,
                     std::string_view text) {
  const auto number = parse_integer(key.name, text, key.min, key.max);
  if (!reading.diagnostics.check(place, number)) return;
  if (key.member == nullptr) {
    if (key.name == "recovery_interval" && *number != 1) reading.diagnostics.no_effect(key.name);
    reading.config.idle_settings[std::string{key.name}] = *number;
    return;
  }
  auto value = static_cast<std::uint32_t>(std::max<std::int64_t>(*number, 0));
  if (value == 0 && key.zero_is_default) value = Settings{}.*key.member;
  reading.config.settings[std::string{key.name}] = {place, value};
}

}  // namespace ulnet::config
