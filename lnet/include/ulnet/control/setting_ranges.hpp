// The values that each of a node's settings may take.
#pragma once

#include <string_view>

#include <ulnet/control/topology.hpp>

namespace ulnet::control {

struct SettingRange {
  std::string_view name;
  std::uint32_t Settings::*member;
  std::uint32_t min, max;
};

inline constexpr std::uint32_t max_setting_seconds = 365 * 86400, max_setting_count = 1U << 30;

inline constexpr SettingRange setting_ranges[] = {
    {"numa_range", &Settings::numa_range, 0, max_setting_count},
    {"max_interfaces", &Settings::max_interfaces, 16, 32768},
    {"discovery", &Settings::discovery, 0, 1},
    {"drop_asym_route", &Settings::drop_asym_route, 0, 1},
    {"retry_count", &Settings::retry_count, 0, 255},
    {"transaction_timeout", &Settings::transaction_timeout, 1, max_setting_seconds},
    {"health_sensitivity", &Settings::health_sensitivity, 0, 1000},
    {"router_sensitivity", &Settings::router_sensitivity, 0, 100},
    {"response_tracking", &Settings::response_tracking, 0, 3},
    {"recovery_limit", &Settings::recovery_limit, 0, max_setting_seconds},
    {"max_recovery_ping_interval", &Settings::max_recovery_ping_interval, 1, max_setting_seconds},
    {"alive_router_check_interval", &Settings::alive_router_check_interval, 0, max_setting_seconds},
    {"router_ping_timeout", &Settings::router_ping_timeout, 1, max_setting_seconds},
    {"avoid_asym_router_failure", &Settings::avoid_asym_router_failure, 0, 1},
    {"check_routers_before_use", &Settings::check_routers_before_use, 0, 1},
    {"routing", &Settings::routing, 0, 1},
    {"tiny_buffers", &Settings::tiny_buffers, 1, max_setting_count},
    {"small_buffers", &Settings::small_buffers, 1, max_setting_count},
    {"large_buffers", &Settings::large_buffers, 1, max_setting_count},
};

}  // namespace ulnet::control
