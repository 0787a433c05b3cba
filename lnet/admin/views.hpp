// A node's state under lnetctl's keys, in lnetctl's order.
#pragma once

#include <span>

#include "lnet/admin/service.hpp"

namespace ulnet::admin {

struct Detail {
  int level = 0;        // That of --verbose.
  bool backup = false;  // Settings alone.
  // Adds the settings that lnetctl does not know, where they are not at their defaults.
  bool own_settings = false;
};

json::array nets_view(const control::Control& control,
                      std::span<const control::LocalNiState> interfaces, Detail detail);
json::object route_view(const control::RouteState& route, Detail detail);
json::object peer_view(const control::PeerState& peer, Detail detail);
// Adds `routing` and `buffers`, on a router.
void add_routing_view(json::object& tree, const control::Control& control, Detail detail);
json::object global_view(const control::Settings& settings, Detail detail);
json::object policy_view(const control::Policy& policy, std::size_t index);
json::object statistics_view(const Counters& counters);

json::object export_view(const Service& service, ExportForm form, bool own_settings);
// The names of the settings that a backup without `own_settings` would lose.
std::vector<std::string> settings_beyond_lnetctl(const Service& service);

std::uint64_t total(const control::MessageCounts& counts);
std::uint64_t counter(const Counters& counters, const std::string& name);

}  // namespace ulnet::admin
