// What a configuration may hold. lnet.conf(5) states the same figures.
#pragma once

#include <cstddef>

namespace ulnet::config {

inline constexpr std::size_t max_file_bytes = std::size_t{128} << 20;
inline constexpr std::size_t max_yaml_depth = 32;
inline constexpr std::size_t max_yaml_values = 4'000'000;  // Not counting statistics.
inline constexpr std::size_t max_alias_bytes = std::size_t{16} << 20;
inline constexpr std::size_t max_option_line_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_range_nids = 65'536;
inline constexpr std::size_t max_peer_nids = 128;
inline constexpr std::size_t max_total_peer_nids = 1'000'000;
inline constexpr std::size_t max_routes = 100'000;
inline constexpr std::size_t max_interface_requests = 4096;
inline constexpr std::size_t max_reported = 100;  // Errors, and warnings.

}  // namespace ulnet::config
