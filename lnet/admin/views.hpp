// A node's state under lnetctl's keys, in lnetctl's order.
#pragma once

#include <span>

#include "lnet/admin/service.hpp"

namespace ulnet::admin {

struct Detail {
  int level = 0;  // That of --verbose.
  // Adds the settings that lnetctl does not know, where they are not at their defaults.
  bool own_settings = false;
};

// lnetctl's `tunables`, and its `lnd tunables`.
inline constexpr std::string_view common_tunable_keys[] = {"peer_timeout", "peer_credits",
                                                           "peer_buffer_credits", "credits"};
// A number, if the text is one.
json::value tunable_value(const std::string& text);

json::array nets_view(const control::Control& control,
                      std::span<const control::LocalNiState> interfaces, Detail detail);
json::object route_view(const control::RouteState& route, Detail detail);
json::object peer_view(const control::PeerState& peer, Detail detail);
// Adds `routing` and `buffers`, on a router.
void add_routing_view(json::object& tree, const Service& service, Detail detail);
json::object global_view(const control::Settings& settings, Detail detail);
json::object policy_view(const control::Policy& policy, std::size_t index);
json::object statistics_view(const Counters& counters);

json::object export_view(const Service& service);

// As lnetctl lists a peer's: each net where its first NID stood.
std::vector<Nid> grouped_by_net(std::vector<Nid> nids);
// Messages to the node itself take no credits and have no health, so those are neutral.
control::PeerState node_as_peer(const control::Control& control);

std::uint64_t total(const control::MessageCounts& counts);
std::uint64_t counter(const Counters& counters, const std::string& name);

}  // namespace ulnet::admin
