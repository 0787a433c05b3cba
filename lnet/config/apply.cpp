#include "lnet/config/apply.hpp"

#include <algorithm>

#include <ulnet/control/control.hpp>
#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/config/driver_options.hpp"
#include "lnet/config/settings.hpp"

namespace ulnet::config {
namespace {

using control::Control;

TunableValues changed_tunables(const InterfaceConfig& from, const InterfaceConfig& to) {
  TunableValues changed;
  std::set_difference(to.tunables.begin(), to.tunables.end(), from.tunables.begin(),
                      from.tunables.end(), std::inserter(changed, changed.end()));
  return changed;
}

// The interfaces that stay, but have to be closed and opened again.
std::set<Nid> restarted_interfaces(const State& from, const State& to,
                                   const Environment& environment) {
  std::set<Nid> restarted;
  for (const auto& old : from.interfaces) {
    const auto* now = to.find_interface(old.nid);
    if (now == nullptr) continue;
    // If the first one went alone, another would become the primary NID.
    bool restart = now->device != old.device || restarted.contains(from.interfaces[0].nid);
    for (const auto& entry : changed_tunables(old, *now)) {
      const auto& declared = environment.drivers.at(old.nid.net().type);
      restart = restart || !declared_tunable(declared, entry.first)->live;
    }
    if (restart) restarted.insert(old.nid);
  }
  return restarted;
}

std::vector<Nid> missing_from(const std::vector<Nid>& others, const std::vector<Nid>& nids) {
  std::vector<Nid> missing;
  for (const auto& nid : nids) {
    if (std::find(others.begin(), others.end(), nid) == others.end()) missing.push_back(nid);
  }
  return missing;
}

// Whether adding to the peer is enough.
bool only_grows(const control::PeerConfig& from, const control::PeerConfig& to) {
  return from.multi_rail == to.multi_rail && from.lock_primary == to.lock_primary &&
         missing_from(to.nids, from.nids).empty();
}

bool same_peer(const control::PeerConfig& a, const control::PeerConfig& b) {
  return a.nids.size() == b.nids.size() && only_grows(a, b);
}

std::string policy_text(const control::Policy& policy) {
  const auto part = [](std::string_view name, const control::Selector& selector) {
    return selector ? fmt::format(" {} {}", name, selector.text) : "";
  };
  return fmt::format("udsp{}{}{} priority {}", part("src", policy.source),
                     part("dst", policy.destination), part("rte", policy.gateway), policy.priority);
}

std::vector<std::string> policy_texts(const State& state) {
  std::vector<std::string> texts;
  for (const auto& policy : state.policies) texts.push_back(policy_text(policy));
  return texts;
}

std::string route_text(const control::RouteConfig& route) {
  return fmt::format("route {} via {} hop {} priority {}", route.net, route.gateway, route.hops,
                     route.priority);
}

std::string peer_text(const control::PeerConfig& peer) {
  return fmt::format("peer {}{}", fmt::join(peer.nids, " "), peer.multi_rail ? "" : " (not MR)");
}

template <class Map, class Same, class Text>
void describe_map(const Map& from, const Map& to, Same same, Text text,
                  std::vector<std::string>& changes) {
  for (const auto& [key, old] : from) {
    if (!to.contains(key)) changes.push_back("- " + text(old));
  }
  for (const auto& [key, now] : to) {
    const auto old = from.find(key);
    if (old == from.end()) {
      changes.push_back("+ " + text(now));
    } else if (!same(old->second, now)) {
      changes.push_back("~ " + text(now));
    }
  }
}

// A net without IP addresses need have no device.
std::string interface_text(const InterfaceConfig& interface) {
  return fmt::format("{}{}{}", interface.nid, interface.device.empty() ? "" : " on ",
                     interface.device);
}

void describe_interfaces(const State& from, const State& to, const Environment& environment,
                         std::vector<std::string>& changes) {
  const auto restarted = restarted_interfaces(from, to, environment);
  for (const auto& old : from.interfaces) {
    if (to.find_interface(old.nid) != nullptr) continue;
    changes.push_back("- net " + interface_text(old));
  }
  for (const auto& now : to.interfaces) {
    const auto* old = from.find_interface(now.nid);
    std::string text = "net " + interface_text(now);
    if (old == nullptr) {
      changes.push_back("+ " + text);
      continue;
    }
    const auto changed = changed_tunables(*old, now);
    for (const auto& [name, value] : changed) text += fmt::format(", {} {}", name, value);
    if (restarted.contains(now.nid)) text += " (restarts the interface)";
    if (!changed.empty() || restarted.contains(now.nid)) changes.push_back("~ " + text);
  }
}

std::map<RouteKey, control::RouteConfig> routes_of(const Control& control) {
  std::map<RouteKey, control::RouteConfig> routes;
  for (const auto& route : control.routes()) routes[{route.net, route.gateway}] = route;
  return routes;
}

// Whether a new interface wants this one's address, and so perhaps its port.
bool is_superseded(const Nid& nid, const State& from, const State& to) {
  return to.find_interface(nid) == nullptr &&
         std::any_of(to.interfaces.begin(), to.interfaces.end(), [&](const InterfaceConfig& now) {
           return from.find_interface(now.nid) == nullptr && now.nid.net().type == nid.net().type &&
                  moved_to(now.nid, nid.net()) == nid;
         });
}

// Where they can, new interfaces open before old ones close, because opening is what may fail.
Result<void> change_interfaces(Node& node, const State& from, const State& to,
                               const Environment& environment) {
  const auto restarted = restarted_interfaces(from, to, environment);
  for (const auto& old : from.interfaces) {
    if (!restarted.contains(old.nid) && !is_superseded(old.nid, from, to)) continue;
    if (auto done = node.remove_interface(old.nid); !done) return done;
  }
  for (const auto& now : to.interfaces) {
    const auto* old = from.find_interface(now.nid);
    if (old == nullptr || restarted.contains(now.nid)) {
      if (const auto done = node.add_interface(now); !done) {
        return fail(done.code(), "cannot bring up {}: {}", interface_text(now),
                    done.error().message());
      }
    } else if (const auto changed = changed_tunables(*old, now); !changed.empty()) {
      if (auto done = Control::of(node).retune(now.nid, changed); !done) return done;
    }
  }
  for (const auto& old : from.interfaces) {
    if (to.find_interface(old.nid) != nullptr || is_superseded(old.nid, from, to)) continue;
    if (auto done = node.remove_interface(old.nid); !done) return done;
  }
  return {};
}

Result<void> change_peers_and_routes(Control& control, const State& from, const State& to) {
  std::vector<Nid> leaving;
  std::set<Nid> leaving_nids;
  for (const auto& [primary, old] : from.peers) {
    const auto now = to.peers.find(primary);
    if (now != to.peers.end() && only_grows(old, now->second)) continue;
    leaving.push_back(primary);
    leaving_nids.insert(old.nids.begin(), old.nids.end());
  }
  // Read again: routes come and go with interfaces. A gateway cannot be removed while in use.
  std::set<RouteKey> kept;
  for (const auto& [key, old] : routes_of(control)) {
    const auto now = to.routes.find(key);
    if (now != to.routes.end() && now->second == old && !leaving_nids.contains(old.gateway)) {
      kept.insert(key);
    } else if (auto done = control.remove_route(old.net, old.gateway); !done) {
      return done;
    }
  }
  for (const auto& primary : leaving) {
    if (auto done = control.remove_peer(primary, {}, true); !done) return done;
  }
  for (const auto& [primary, now] : to.peers) {
    control::PeerConfig addition = now;
    const auto old = from.peers.find(primary);
    if (old != from.peers.end() && !leaving_nids.contains(primary)) {
      addition.nids = missing_from(old->second.nids, now.nids);
      if (addition.nids.empty()) continue;
    }
    if (auto done = control.add_peer(addition); !done) return done;
  }
  for (const auto& [key, route] : to.routes) {
    if (kept.contains(key)) continue;
    if (auto done = control.add_route(route); !done) return done;
  }
  return {};
}

Result<void> change(Node& node, const State& from, const State& to,
                    const Environment& environment) {
  auto& control = Control::of(node);
  if (from.settings != to.settings) {
    if (auto done = control.set_settings(to.settings); !done) return done;
  }
  if (auto done = change_interfaces(node, from, to, environment); !done) return done;
  if (auto done = change_peers_and_routes(control, from, to); !done) return done;
  if (policy_texts(from) == policy_texts(to)) return {};
  return control.set_policies(to.policies);
}

TunableValues stated_tunables(const Control& control, const control::LocalNiState& ni,
                              const Stated& earlier) {
  const auto known = earlier.tunables.find(ni.nid);
  TunableValues stated = known != earlier.tunables.end() ? known->second : ni.config.tunables;
  for (const auto& tunable : lnd::tunables_of(*control.driver(ni.nid.net().type))) {
    const std::string name{tunable.name};
    const auto& value = ni.tunables.at(name);
    if (stated.contains(name) || value != tunable.default_value) stated[name] = value;
  }
  return stated;
}

auto stated_settings(const control::Settings& settings, const Stated& earlier) {
  auto stated = earlier.settings;
  for (const auto& key : setting_keys()) {
    if (key.range() == nullptr) continue;
    const bool follows = key.name == "retry_count" && settings.health_sensitivity == 0;
    const std::uint32_t implied = follows ? 0 : value_of(key, {});
    if (stated.contains(key.name) || value_of(key, settings) != implied) {
      stated[std::string{key.name}] = value_of(key, settings);
    }
  }
  return stated;
}

}  // namespace

Environment environment_of(Node& node) {
  Environment environment{Host::current(), {}};
  for (std::uint8_t type = 0; NetType{type} != NetType::any; ++type) {
    const auto driver = Control::of(node).driver(NetType{type});
    if (driver == nullptr) continue;
    environment.drivers[NetType{type}] = lnd::tunables_of(*driver);
    environment.checks[NetType{type}] = driver.get();
  }
  return environment;
}

State state_of(Node& node, bool with_peers, const Stated& stated) {
  const auto& control = Control::of(node);
  const Host host = Host::current();
  State state;
  for (const auto& each : control.interfaces()) {
    if (each.nid.net().type == NetType::lo) continue;
    const bool by_address = each.config.device.empty() && has_ip_addresses(each.nid.net().type);
    const auto* owner = by_address ? host.owner_of(each.nid) : nullptr;
    state.interfaces.push_back({each.nid, owner ? owner->name : each.config.device, each.tunables});
    state.stated.tunables[each.nid] = stated_tunables(control, each, stated);
  }
  state.routes = routes_of(control);
  state.policies = control.policies();
  state.settings = control.settings();
  state.stated.settings = stated_settings(state.settings, stated);
  if (!with_peers) return state;
  for (const auto& peer : control.peers()) {
    if (!peer.configured) continue;
    auto& config = state.peers[peer.primary_nid];
    config = {peer.primary_nid, {peer.primary_nid}, peer.multi_rail, peer.lock_primary};
    for (const auto& ni : peer.nis) {
      if (ni.nid != peer.primary_nid) config.nids.push_back(ni.nid);
    }
  }
  return state;
}

std::vector<std::string> describe_changes(const State& from, const State& to,
                                          const Environment& environment) {
  std::vector<std::string> changes;
  describe_interfaces(from, to, environment, changes);
  describe_map(from.routes, to.routes, std::equal_to<>{}, route_text, changes);
  describe_map(from.peers, to.peers, same_peer, peer_text, changes);
  for (const auto& key : setting_keys()) {
    if (key.range() == nullptr || value_of(key, from.settings) == value_of(key, to.settings))
      continue;
    changes.push_back(fmt::format("~ {} {} (was {})", key.name, value_of(key, to.settings),
                                  value_of(key, from.settings)));
  }
  const auto old_policies = policy_texts(from), policies = policy_texts(to);
  for (const auto& text : old_policies) {
    if (std::count(policies.begin(), policies.end(), text) == 0) changes.push_back("- " + text);
  }
  for (std::size_t i = 0; i < policies.size(); ++i) {
    if (i < old_policies.size() && old_policies[i] == policies[i]) continue;
    const bool moved = std::count(old_policies.begin(), old_policies.end(), policies[i]) != 0;
    changes.push_back(fmt::format("{} {} idx {}", moved ? '~' : '+', policies[i], i));
  }
  return changes;
}

Result<void> apply(Node& node, const State& from, const State& to, const Environment& environment) {
  auto done = change(node, from, to, environment);
  if (done) return done;
  const bool with_peers = !from.peers.empty() || !to.peers.empty();
  const auto undone = change(node, state_of(node, with_peers), from, environment);
  if (undone) return done;
  return fail(done.code(), "{}; and the old configuration could not be restored: {}",
              done.error().message(), undone.error().message());
}

}  // namespace ulnet::config
