#include "lnet/admin/views.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/driver_options.hpp"
#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

using lnd::Health;

constexpr std::string_view statistics_keys =
    "msgs_alloc msgs_max rst_alloc errors send_count resend_count response_timeout_count "
    "local_interrupt_count local_dropped_count local_aborted_count local_no_route_count "
    "local_timeout_count local_error_count remote_dropped_count remote_error_count "
    "remote_timeout_count network_timeout_count failed_resends successful_resends recv_count "
    "route_count drop_count send_length recv_length route_length drop_length";

json::object numbered(const std::vector<Nid>& nids, std::string_view prefix) {
  json::object map;
  for (const auto& nid : nids) map[fmt::format("{}{}", prefix, map.size())] = to_string(nid);
  return map;
}

json::object totals_view(const control::NiState& ni) {
  return {{"send_count", total(ni.sent)},
          {"recv_count", total(ni.received)},
          {"drop_count", total(ni.dropped)}};
}

json::object priorities_view(const control::NiState& ni) {
  const auto shown = [](std::uint32_t priority) {
    return priority == control::no_priority ? std::int64_t{-1} : priority;
  };
  return {{"net priority", shown(ni.net_priority)}, {"nid priority", shown(ni.nid_priority)}};
}

void add_message_blocks(json::object& view, const control::NiState& ni) {
  const auto block = [](const control::MessageCounts& counts) {
    const auto of = [&](wire::MessageType type) { return counts[static_cast<int>(type)]; };
    using enum wire::MessageType;
    return json::object{
        {"put", of(put)}, {"get", of(get)}, {"reply", of(reply)}, {"ack", of(ack)}, {"hello", 0}};
  };
  view["sent_stats"] = block(ni.sent);
  view["received_stats"] = block(ni.received);
  view["dropped_stats"] = block(ni.dropped);
}

std::uint64_t failures(const control::NiState& ni, Health health) {
  return ni.failures[static_cast<std::size_t>(health)];
}

std::int64_t next_ping_seconds(const control::NiState& ni) {
  return std::chrono::ceil<std::chrono::seconds>(ni.next_ping).count();
}

void add_tunables(json::object& view, const control::Control& control,
                  const control::LocalNiState& ni, Detail detail) {
  const NetType type = ni.nid.net().type;
  auto& common = view["tunables"].emplace_object();
  for (const auto key : common_tunable_keys) {
    const auto found = ni.tunables.find(std::string{key});
    const bool has_credits = type != NetType::lo && found != ni.tunables.end();
    common[key] = has_credits ? tunable_value(found->second) : 0;
  }
  const auto driver = control.driver(type);
  if (type == NetType::lo || driver == nullptr) return;
  const auto declared = lnd::tunables_of(*driver);
  std::set<std::string_view> shown{std::begin(common_tunable_keys), std::end(common_tunable_keys)};
  json::object own;
  for (const auto& key : driver->lnetctl_keys()) {
    const auto* tunable = config::declared_tunable(declared, key.name);
    own[key.name] = key.neutral_value;
    if (tunable == nullptr) continue;
    own[key.name] = tunable_value(ni.tunables.at(std::string{tunable->name}));
    shown.insert(tunable->name);
  }
  for (const auto& tunable : declared) {
    const auto& value = ni.tunables.at(std::string{tunable.name});
    const bool wanted = detail.own_settings || config::is_protection(tunable.name);
    if (wanted && !shown.contains(tunable.name) && value != tunable.default_value) {
      own[tunable.name] = tunable_value(value);
    }
  }
  view["lnd tunables"] = std::move(own);
}

json::object local_ni_view(const control::Control& control, const control::LocalNiState& ni,
                           Detail detail) {
  const bool loopback = ni.nid.net().type == NetType::lo;
  json::object view;
  view["nid"] = to_string(ni.nid);
  view["status"] = ni.up && !ni.link_down ? "up" : "down";
  if (!ni.config.device.empty() && !loopback) {
    view["interfaces"].emplace_object()["0"] = ni.config.device;
  }
  if (detail.level == 0) return view;
  view["statistics"] = totals_view(ni);
  if (detail.level >= 4) view["udsp info"] = priorities_view(ni);
  if (detail.level >= 2) {
    add_message_blocks(view, ni);
    view["health stats"] = json::object{{"fatal_error", ni.link_down ? 1 : 0},
                                        {"health value", ni.health},
                                        {"interrupts", failures(ni, Health::local_interrupt)},
                                        {"dropped", failures(ni, Health::local_dropped)},
                                        {"aborted", failures(ni, Health::local_aborted)},
                                        {"no route", failures(ni, Health::local_no_route)},
                                        {"timeouts", failures(ni, Health::local_timeout)},
                                        {"error", failures(ni, Health::local_error)},
                                        {"ping_count", ni.ping_count},
                                        {"next_ping", next_ping_seconds(ni)}};
  }
  add_tunables(view, control, ni, detail);
  view["dev cpt"] = loopback ? 0 : ni.numa_node;
  view["CPT"] = "[0]";
  return view;
}

json::object peer_ni_view(const control::PeerNiState& ni, Detail detail) {
  json::object view;
  view["nid"] = to_string(ni.nid);
  if (detail.level >= 4) {
    auto info = priorities_view(ni);
    if (!ni.preferred_gateways.empty()) {
      info["Preferred gateway NIDs"] = numbered(ni.preferred_gateways, "NID-");
    }
    if (!ni.preferred_sources.empty()) {
      info["Preferred source NIDs"] = numbered(ni.preferred_sources, "NID-");
    }
    view["udsp info"] = std::move(info);
  }
  view["state"] = !ni.liveness_tracked ? "NA" : ni.up ? "up" : "down";
  if (detail.level == 0) return view;
  view["max_ni_tx_credits"] = ni.credits.max;
  view["available_tx_credits"] = ni.credits.available;
  view["min_tx_credits"] = ni.credits.min;
  view["tx_q_num_of_buf"] = ni.queued_bytes;
  view["available_rtr_credits"] = ni.router_credits.available;
  view["min_rtr_credits"] = ni.router_credits.min;
  view["refcount"] = 1;
  view["statistics"] = totals_view(ni);
  if (detail.level == 1) return view;
  add_message_blocks(view, ni);
  view["health stats"] = json::object{{"health value", ni.health},
                                      {"dropped", failures(ni, Health::remote_dropped)},
                                      {"timeout", failures(ni, Health::remote_timeout)},
                                      {"error", failures(ni, Health::remote_error)},
                                      {"network timeout", failures(ni, Health::network_timeout)},
                                      {"ping_count", ni.ping_count},
                                      {"next_ping", next_ping_seconds(ni)}};
  return view;
}

}  // namespace

json::value tunable_value(const std::string& text) {
  if (const auto number = parse_number<std::int64_t>(text)) return *number;
  return json::string{text};
}

std::vector<Nid> grouped_by_net(std::vector<Nid> nids) {
  for (auto rest = nids.begin(); rest != nids.end();) {
    rest = std::stable_partition(rest, nids.end(),
                                 [net = rest->net()](const Nid& nid) { return nid.net() == net; });
  }
  return nids;
}

control::PeerState node_as_peer(const control::Control& control) {
  constexpr std::uint32_t multi_rail_and_discovered = 1U << 0 | 1U << 4 | 1U << 8;
  control::PeerState peer{Nid::loopback(), true, false, false, multi_rail_and_discovered};
  const auto policies = control.policies();
  for (const auto& local : control.interfaces()) {
    if (local.nid == Nid::loopback()) continue;
    if (peer.nis.empty()) peer.primary_nid = local.nid;
    auto& ni = peer.nis.emplace_back();
    ni.nid = local.nid;
    for (const auto& policy : policies) {
      if (!policy.destination || policy.pairs_nids() || !policy.destination.matches(ni.nid))
        continue;
      auto& priority = policy.destination.whole_nets ? ni.net_priority : ni.nid_priority;
      if (priority == control::no_priority) priority = policy.priority;
    }
  }
  return peer;
}

std::uint64_t total(const control::MessageCounts& counts) {
  return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
}

std::uint64_t counter(const Counters& counters, const std::string& name) {
  const auto found = counters.find(name);
  return found == counters.end() ? 0 : found->second;
}

json::array nets_view(const control::Control& control,
                      std::span<const control::LocalNiState> interfaces, Detail detail) {
  json::array nets;
  Net last;
  for (const auto& ni : interfaces) {
    const Net net = ni.nid.net();
    if (std::exchange(last, net) != net) {
      nets.push_back(json::object{{"net type", to_string(net)}, {"local NI(s)", json::array{}}});
    }
    nets.back().at("local NI(s)").as_array().push_back(local_ni_view(control, ni, detail));
  }
  return nets;
}

json::object route_view(const control::RouteState& route, Detail detail) {
  json::object view{{"net", to_string(route.net)}, {"gateway", to_string(route.gateway)}};
  if (detail.level == 0) return view;
  view["hop"] = route.hops;
  view["priority"] = route.priority;
  view["state"] = route.up ? "up" : "down";
  view["type"] = route.single_hop ? "single-hop" : "multi-hop";
  return view;
}

json::object peer_view(const control::PeerState& peer, Detail detail) {
  json::object view{{"primary nid", to_string(peer.primary_nid)}, {"Multi-Rail", peer.multi_rail}};
  if (detail.level >= 3) view["peer state"] = peer.state_bits;
  if (detail.own_settings && peer.lock_primary) view["lock primary"] = true;
  auto& nis = view["peer ni"].emplace_array();
  std::vector<Nid> nids;
  std::map<Nid, const control::PeerNiState*> states;
  for (const auto& ni : peer.nis) states[nids.emplace_back(ni.nid)] = &ni;
  for (const auto& nid : grouped_by_net(nids)) nis.push_back(peer_ni_view(*states[nid], detail));
  return view;
}

void add_routing_view(json::object& tree, const Service& service, Detail detail) {
  const auto& control = service.control;
  const auto settings = control.settings();
  const control::Settings defaults;
  const json::object buffers{{"tiny", settings.tiny_buffers},
                             {"small", settings.small_buffers},
                             {"large", settings.large_buffers}};
  if (settings.routing == 0 && (detail.own_settings || !service.routing_was_set)) {
    const bool resized = settings.tiny_buffers != defaults.tiny_buffers ||
                         settings.small_buffers != defaults.small_buffers ||
                         settings.large_buffers != defaults.large_buffers;
    if (resized && detail.own_settings) tree["buffers"] = buffers;
    return;
  }
  json::object enable;
  enable["enable"] = settings.routing;
  json::object partition;
  auto& pools = partition["cpt[0]"].emplace_object();
  for (const auto& pool : control.router_pools()) {
    pools[(buffers.begin() + pools.size())->key()] =
        json::object{{"npages", pool.buffer_bytes / 4096},
                     {"nbuffers", pool.credits.max},
                     {"credits", pool.credits.available},
                     {"mincredits", pool.credits.min}};
  }
  tree["routing"] = json::array{partition, enable};
  tree["buffers"] = buffers;
}

json::object global_view(const control::Settings& settings, Detail detail) {
  using Section = config::SettingKey::Section;
  json::object view;
  for (const auto& key : config::setting_keys()) {
    const auto value = value_of(key, settings);
    if (key.section == Section::global ||
        (key.section == Section::module && detail.own_settings && value != value_of(key, {}))) {
      view[key.name] = value;
    }
  }
  return view;
}

json::object policy_view(const control::Policy& policy, std::size_t index) {
  json::object view;
  view["idx"] = index;
  if (policy.source) view["src"] = policy.source.text;
  if (policy.destination) view["dst"] = policy.destination.text;
  if (policy.gateway) view["rte"] = policy.gateway.text;
  if (!policy.pairs_nids()) view["action"].emplace_object()["priority"] = policy.priority;
  return view;
}

json::object statistics_view(const Counters& counters) {
  json::object view;
  for (const auto key : config::split(statistics_keys, " ")) {
    view[key] = counter(counters, std::string{key});
  }
  return view;
}

json::object export_view(const Service& service) {
  const auto& control = service.control;
  const auto at = [](int level) { return Detail{level, true}; };
  const auto held = service.lock();
  json::object tree;
  tree["net"] = nets_view(control, control.interfaces(), at(2));
  auto& routes = tree["route"].emplace_array();
  for (const auto& route : control.routes()) routes.push_back(route_view(route, at(1)));
  auto& peers = tree["peer"].emplace_array();
  for (const auto& peer : control.peers()) peers.push_back(peer_view(peer, at(3)));
  add_routing_view(tree, service, at(0));
  tree["global"] = global_view(control.settings(), at(0));
  auto& rules = tree["udsp"].emplace_array();
  for (const auto& policy : control.policies()) rules.push_back(policy_view(policy, rules.size()));
  return tree;
}

}  // namespace ulnet::admin
