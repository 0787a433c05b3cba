#include "lnet/config/settings.hpp"

#include <algorithm>

#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

using control::Settings;
using Section = SettingKey::Section;

constexpr SettingKey all_setting_keys[] = {
    {"numa_range", "lnet_numa_range", Section::global},
    {"max_interfaces", "lnet_interfaces_max", Section::global},
    {"discovery", "lnet_peer_discovery_disabled", Section::global},
    {"drop_asym_route", "lnet_drop_asym_route", Section::global},
    {"retry_count", "lnet_retry_count", Section::global},
    {"transaction_timeout", "lnet_transaction_timeout", Section::global},
    {"health_sensitivity", "lnet_health_sensitivity", Section::global},
    {"recovery_interval", "lnet_recovery_interval", Section::global},
    {"router_sensitivity", "router_sensitivity_percentage", Section::global},
    {"lnd_timeout", {}, Section::global},
    {"response_tracking", "lnet_response_tracking", Section::global},
    {"recovery_limit", "lnet_recovery_limit", Section::global},
    {"max_recovery_ping_interval", "lnet_max_recovery_ping_interval", Section::global},
    {"alive_router_check_interval", "alive_router_check_interval", Section::module},
    {"router_ping_timeout", "router_ping_timeout", Section::module},
    {"avoid_asym_router_failure", "avoid_asym_router_failure", Section::module},
    {"check_routers_before_use", "check_routers_before_use", Section::module},
    {"routing", {}, Section::routing},
    {"tiny_buffers", "tiny_router_buffers", Section::routing},
    {"small_buffers", "small_router_buffers", Section::routing},
    {"large_buffers", "large_router_buffers", Section::routing},
};

}  // namespace

const control::SettingRange* SettingKey::range() const {
  for (const auto& each : control::setting_ranges) {
    if (each.name == name) return &each;
  }
  return nullptr;
}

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
  if (const auto* range = key.range()) return settings.*range->member;
  if (key.name != "lnd_timeout") return 1;
  return std::max(1U, (settings.transaction_timeout - 1) / (settings.retry_count + 1));
}

void request_setting(Reading& reading, const Place& place, const SettingKey& key,
                     std::string_view text) {
  const auto* range = key.range();
  // As in the kernel, 0 buffers are the default number, and a negative interval is none.
  const bool zero_is_default = key.name.ends_with("_buffers");
  if (key.name == "alive_router_check_interval" && parse_integer(key.name, text, INT32_MIN, 0)) {
    text = "0";
  }
  const auto number = parse_integer(key.name, text, range && !zero_is_default ? range->min : 0,
                                    range ? range->max : INT32_MAX);
  if (!reading.diagnostics.check(place, number)) return;
  if (range == nullptr) {
    if (key.name == "recovery_interval" && *number != 1) reading.diagnostics.no_effect(key.name);
    reading.config.idle_settings[std::string{key.name}] = *number;
    return;
  }
  auto value = static_cast<std::uint32_t>(*number);
  if (value == 0 && zero_is_default) value = Settings{}.*range->member;
  reading.config.settings[std::string{key.name}] = {place, value};
}

}  // namespace ulnet::config
