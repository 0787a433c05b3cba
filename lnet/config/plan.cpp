#include "lnet/config/plan.hpp"

#include <algorithm>
#include <unordered_map>

#include <ulnet/lnd/missing_driver.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/config/driver_options.hpp"
#include "lnet/config/limits.hpp"
#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

const TunableValues& options_for(const DriverOptions& options, NetType type) {
  static const TunableValues none;
  const auto found = options.find(type);
  return found == options.end() ? none : found->second;
}

// As the node does when its nets change.
void drop_impossible_routes(State& state) {
  std::erase_if(state.routes, [&](const auto& entry) {
    return state.is_local(entry.second.net) || !state.is_local(entry.second.gateway.net());
  });
}

class Planner {
 public:
  Planner(State& state, const Config& config, const Environment& environment,
          Diagnostics& diagnostics)
      : state_(state), config_(config), environment_(environment), diagnostics_(diagnostics) {}

  void add_interfaces() {
    diagnostics_.enter("net");
    for (const auto& [type, options] : config_.driver_options) {
      for (const auto& [name, value] : options) state_.driver_options[type][name] = value;
    }
    const auto running = state_.interfaces;
    for (const auto& each : running) protect(each);
    for (const auto& request : config_.interfaces) {
      if (!protect_whole_net(request, running)) add_interface(request);
    }
    if (config_.default_net && config_.interfaces.empty() && state_.interfaces.empty()) {
      add_interface({*config_.default_net, address_net});
    }
    drop_impossible_routes(state_);
    if (!diagnostics_.failed()) check_protection();
    for (const auto& [type, error] : config_.driver_errors) {
      for (const auto& interface : state_.interfaces) {
        if (interface.nid.net().type == type) diagnostics_.error({}, error);
      }
    }
  }

  void add_routes() {
    diagnostics_.enter("route");
    std::set<RouteKey> seen;
    std::vector<const RouteRequest*> skipped;
    for (const auto& request : config_.routes) {
      const auto& route = request.route;
      const RouteKey key{route.net, route.gateway};
      if (request.site_wide && state_.find_interface(route.gateway) != nullptr) {
        if (!config_.settings.contains("routing")) state_.settings.routing = 1;
      } else if (const auto possible = check_route(request); !possible) {
        // An interface that failed is the cause, and has been reported.
        if (failed_nets_.contains(route.gateway.net())) continue;
        if (request.site_wide) {
          skipped.push_back(&request);
        } else {
          diagnostics_.error(request.place, possible.error());
        }
      } else if (seen.insert(key).second || !request.site_wide) {
        state_.routes[key] = route;
      }
    }
    warn_of_mistyped_routes(skipped);
  }

  void add_peers() {
    diagnostics_.enter("peer");
    std::unordered_map<Nid, Nid> owners;
    for (const auto& [primary, peer] : state_.peers) {
      for (const auto& nid : peer.nids) owners.emplace(nid, primary);
    }
    for (const auto& request : config_.peers) {
      diagnostics_.check(request.place, add_peer(request, owners));
    }
  }

  void add_policies() {
    diagnostics_.enter("udsp");
    auto& policies = state_.policies;
    for (const auto& request : config_.policies) {
      const auto& policy = request.policy;
      if (policy.gateway ? policy.source || !policy.destination
                         : !policy.source && !policy.destination) {
        diagnostics_.error(request.place,
                           {Errc::invalid_argument,
                            "invalid value: a udsp rule has src, dst, src with dst, or dst with "
                            "rte"});
        continue;
      }
      const auto same = std::find_if(policies.begin(), policies.end(),
                                     [&](const auto& each) { return same_patterns(each, policy); });
      if (same != policies.end()) {
        same->priority = policy.priority;
      } else {
        const auto index = std::min(request.index.value_or(SIZE_MAX), policies.size());
        policies.insert(policies.begin() + index, policy);
      }
    }
  }

  void change_settings() {
    diagnostics_.enter("global");
    auto& settings = state_.settings;
    const bool health_was_off = settings.health_sensitivity == 0;
    Place place;
    for (const auto& [name, request] : config_.settings) {
      settings.*find_setting(name)->range()->member = request.value;
      state_.stated.settings[name] = request.value;
      if (place.empty() || is_one_of(name, "retry_count transaction_timeout")) {
        place = request.place;
      }
    }
    for (const auto& [name, value] : config_.idle_settings) state_.stated.settings[name] = value;
    const bool retries_given = config_.settings.contains("retry_count");
    if (settings.health_sensitivity == 0 && config_.settings.contains("health_sensitivity")) {
      if (retries_given && settings.retry_count != 0) {
        diagnostics_.warn(place, "retry_count is 0, because health_sensitivity is");
      }
      settings.retry_count = 0;
    } else if (health_was_off && settings.health_sensitivity != 0 && !retries_given) {
      settings.retry_count =
          std::min(control::Settings{}.retry_count, settings.transaction_timeout - 1);
    }
    diagnostics_.check(place, control::check(settings));
    if (state_.interfaces.size() >= settings.max_interfaces) {
      diagnostics_.error(place, fail(Errc::limit_reached,
                                     "{} interfaces and lo are more than "
                                     "max_interfaces, {}",
                                     state_.interfaces.size(), settings.max_interfaces));
    }
  }

 private:
  void add_interface(const InterfaceRequest& request) {
    auto located = locate(request, state_, environment_);
    if (!diagnostics_.check(request.place, located)) {
      failed_nets_.insert(request.net);
      return;
    }
    if (request.nid && *request.nid != located->nid) {
      diagnostics_.warn(request.place,
                        fmt::format("the file says {}, but {} gives {}; the interface decides",
                                    *request.nid, located->device, located->nid));
    }
    if (request.device.empty() && !request.nid) {
      diagnostics_.warn(request.place, fmt::format("no interface is named for {}; taking {}",
                                                   request.net, located->device));
    }
    auto& interfaces = state_.interfaces;
    auto present = std::find_if(interfaces.begin(), interfaces.end(),
                                [&](const auto& each) { return each.nid == located->nid; });
    const NetType type = request.net.type;
    if (present == interfaces.end()) {
      state_.stated.tunables[located->nid] = options_for(state_.driver_options, type);
      // The node keeps the interfaces of one net together.
      const auto last = std::find_if(interfaces.rbegin(), interfaces.rend(), [&](const auto& each) {
        return each.nid.net() == request.net;
      });
      present = interfaces.insert(last == interfaces.rend() ? interfaces.end() : last.base(),
                                  std::move(*located));
    }
    TunableValues given = request.tunables;
    given.insert(options_for(config_.driver_options, type).begin(),
                 options_for(config_.driver_options, type).end());
    tune(*present, given, request.place);
  }

  void tune(InterfaceConfig& interface, const TunableValues& given, const Place& place) {
    const NetType type = interface.nid.net().type;
    const auto& declared = environment_.drivers.at(type);
    auto& stated = state_.stated.tunables[interface.nid];
    for (const auto& [name, value] : given) stated[name] = value;
    for (const auto& [name, value] : options_for(environment_.forced, type)) {
      const auto* tunable = declared_tunable(declared, name);
      if (tunable != nullptr && tunable->default_value == value) {
        stated.erase(name);
      } else {
        stated[name] = value;
      }
    }
    TunableValues effective = options_for(environment_.forced, type);
    for (const auto& entry : stated) {
      if (declared_tunable(declared, entry.first) != nullptr) effective.insert(entry);
    }
    const auto tunables = lnd::Tunables::resolve(declared, effective);
    if (diagnostics_.check(place, tunables)) interface.tunables = tunables->all();
    state_.places[interface.nid] = place;
  }

  // A driver's other module options are only defaults for new interfaces.
  void protect(const InterfaceConfig& running) {
    auto protections = options_for(config_.driver_options, running.nid.net().type);
    std::erase_if(protections, [](const auto& entry) { return !is_protection(entry.first); });
    if (!protections.empty()) tune(running_interface(running.nid), protections, {});
  }

  // An entry that protects a running net means all of its interfaces, if the files name none of
  // them. Returns whether the request is such an entry.
  bool protect_whole_net(const InterfaceRequest& request,
                         const std::vector<InterfaceConfig>& running) {
    const auto names_one = [&](const InterfaceRequest& each) {
      return each.net == request.net && (!each.device.empty() || each.nid);
    };
    if (std::any_of(config_.interfaces.begin(), config_.interfaces.end(), names_one) ||
        std::none_of(request.tunables.begin(), request.tunables.end(),
                     [](const auto& entry) { return is_protection(entry.first); })) {
      return false;
    }
    bool any = false;
    for (const auto& each : running) {
      if (each.nid.net() != request.net) continue;
      tune(running_interface(each.nid), request.tunables, request.place);
      any = true;
    }
    return any;
  }

  InterfaceConfig& running_interface(const Nid& nid) {
    return *std::find_if(state_.interfaces.begin(), state_.interfaces.end(),
                         [&](const InterfaceConfig& each) { return each.nid == nid; });
  }

  // A rail that was left open would undo the rest, and nothing else would show it.
  void check_protection() {
    const auto uses_tls = [](const InterfaceConfig& interface) {
      const auto found = interface.tunables.find("tls_certificate");
      return found != interface.tunables.end() && found->second != "none";
    };
    const InterfaceConfig* previous = nullptr;
    for (const auto& each : state_.interfaces) {
      const bool named = state_.places.contains(each.nid);
      if (previous != nullptr && previous->nid.net() == each.nid.net() &&
          uses_tls(*previous) != uses_tls(each) &&
          (named || state_.places.contains(previous->nid))) {
        diagnostics_.error(state_.places.at(named ? each.nid : previous->nid),
                           fail(Errc::invalid_argument,
                                "only one of {} and {} has a tls_certificate; the interfaces of a "
                                "net all need one, or none",
                                previous->nid, each.nid));
      }
      previous = &each;
    }
  }

  Result<void> check_route(const RouteRequest& request) const {
    const auto& route = request.route;
    const auto gateway = [&] {
      return request.written.empty() ? to_string(route.gateway)
                                     : fmt::format("{} ('{}')", route.gateway, request.written);
    };
    if (state_.is_local(route.net) || route.net.type == NetType::lo) {
      return fail(Errc::invalid_argument, "{} is a local net, and needs no route through {}",
                  route.net, gateway());
    }
    if (!state_.is_local(route.gateway.net())) {
      return fail(Errc::unreachable,
                  "gateway {} is on no local net: this node has no interface on {}; name the "
                  "router by its NID on this side",
                  gateway(), route.gateway.net());
    }
    if (state_.find_interface(route.gateway) != nullptr) {
      return fail(Errc::invalid_argument, "gateway {} is this node itself", gateway());
    }
    return {};
  }

  // A `routes=` string serves a whole site, so most entries that do not fit this node are no fault.
  void warn_of_mistyped_routes(const std::vector<const RouteRequest*>& skipped) {
    bool has_warned = false;
    for (const RouteRequest* request : skipped) {
      const std::string doubt = doubt_about(request->route);
      if (doubt.empty()) continue;
      diagnostics_.warn(request->place,
                        fmt::format("the route to {} through {} is skipped: {}", request->route.net,
                                    request->route.gateway, doubt));
      has_warned = true;
    }
    if (has_warned || skipped.size() != config_.routes.size() || !state_.routes.empty() ||
        diagnostics_.failed()) {
      return;
    }
    // A node that is on every net of the string needs no route.
    const auto lost = std::ranges::find_if(
        skipped, [&](const RouteRequest* request) { return !state_.is_local(request->route.net); });
    if (lost == skipped.end()) return;
    diagnostics_.warn((*lost)->place,
                      fmt::format("every entry of routes is skipped, so this node has no route: {}",
                                  check_route(**lost).error().message()));
  }

  std::string doubt_about(const control::RouteConfig& route) const {
    if (route.net == route.gateway.net()) {
      return "the gateway must be on another net than the one that it leads to";
    }
    if (state_.is_local(route.net)) return {};
    for (const auto& interface : state_.interfaces) {
      const auto* device = environment_.host.find(interface.device);
      if (device == nullptr || !device->shares_subnet_with(route.gateway)) continue;
      return fmt::format("the gateway is in the subnet of {}, but this node calls that net {}",
                         device->name, interface.nid.net());
    }
    return {};
  }

  Result<void> add_peer(const PeerRequest& request, std::unordered_map<Nid, Nid>& owners) {
    const Nid& primary = request.peer.primary_nid;
    auto& peer = state_.peers.try_emplace(primary, control::PeerConfig{primary}).first->second;
    if (request.multi_rail_given) peer.multi_rail = request.peer.multi_rail;
    peer.lock_primary = peer.lock_primary || request.peer.lock_primary;
    for (const auto& nid : request.peer.nids) {
      if (nid.net().type == NetType::lo) continue;
      const auto [owner, is_new] = owners.emplace(nid, primary);
      if (owner->second != primary) {
        return fail(Errc::exists, "{} is in two peers, {} and {}; remove it from one", nid,
                    owner->second, primary);
      }
      if (is_new) peer.nids.push_back(nid);
    }
    if (peer.nids.size() > max_peer_nids) {
      return fail(Errc::too_large, "peer {} has more than the limit of {} NIDs", primary,
                  max_peer_nids);
    }
    return {};
  }

  State& state_;
  const Config& config_;
  const Environment& environment_;
  Diagnostics& diagnostics_;
  std::set<Net> failed_nets_;
};

void remove_peers(State& state, const Config& config, Diagnostics& diagnostics) {
  diagnostics.enter("peer");
  std::set<Nid> gateways;
  for (const auto& entry : state.routes) gateways.insert(entry.second.gateway);
  for (const auto& request : config.peers) {
    const Nid& primary = request.peer.primary_nid;
    const auto found = state.peers.find(primary);
    if (found == state.peers.end()) continue;
    // The request has the primary NID once in any case. Listed again, it means the whole peer.
    const auto& named = request.peer.nids;
    const auto is_named = [&](const Nid& nid) {
      return std::find(named.begin() + 1, named.end(), nid) != named.end();
    };
    const bool whole = named.size() == 1 || is_named(primary);
    std::erase_if(found->second.nids, [&](const Nid& nid) {
      if ((whole || is_named(nid)) && gateways.contains(nid)) {
        diagnostics.error(request.place,
                          fail(Errc::busy, "{} is a gateway; delete its routes first", nid));
      }
      return is_named(nid);
    });
    if (whole) state.peers.erase(found);
  }
}

}  // namespace

const TunableValues& Stated::tunables_of(const Nid& nid) const {
  static const TunableValues none;
  const auto found = tunables.find(nid);
  return found == tunables.end() ? none : found->second;
}

const InterfaceConfig* State::find_interface(const Nid& nid) const {
  for (const auto& each : interfaces) {
    if (each.nid == nid) return &each;
  }
  return nullptr;
}

bool State::is_local(Net net) const {
  return std::any_of(interfaces.begin(), interfaces.end(),
                     [&](const InterfaceConfig& each) { return each.nid.net() == net; });
}

bool same_patterns(const control::Policy& a, const control::Policy& b) {
  return a.source.text == b.source.text && a.destination.text == b.destination.text &&
         a.gateway.text == b.gateway.text;
}

Result<InterfaceConfig> locate(const InterfaceRequest& request, const State& state,
                               const Environment& environment) {
  const Host& host = environment.host;
  const NetType type = request.net.type;
  std::string device = request.device;
  if (device.empty() && !request.nid && type == NetType::o2ib) {
    const auto& options = options_for(state.driver_options, type);
    device = options.contains("ipif_name") ? options.at("ipif_name") : "ib0";
  }
  const bool has_driver = environment.drivers.contains(type);
  if (has_driver && !has_ip_addresses(type)) {
    // The host knows nothing of such addresses, and only the driver can read the device's name.
    if (request.nid) return InterfaceConfig{moved_to(*request.nid, request.net), device};
    return fail(Errc::invalid_argument, "no value for nid: an interface of {} needs one, as in {}",
                request.net, Nid{request.net, 1});
  }
  // The likelier fault, and one that waiting may cure, comes first.
  if (!device.empty() && host.find(device) == nullptr && (has_driver || type == NetType::o2ib)) {
    return fail(Errc::no_device, "no interface {} on this host (it has {}) for net {}", device,
                host.names(), request.net);
  }
  if (!has_driver) {
    const std::string_view advice = lnd::missing_driver_advice(type);
    return fail(Errc::not_supported, "{} cannot be a local net: there is no driver for {}{}",
                request.net, Net{type, 0},
                !advice.empty() ? advice
                : type == NetType::o2ib
                    ? " (it needs the package ulnet-rdma, and the host's rdma-core)"
                    : " (lnetd loads the modules under 'drivers' when it starts)");
  }
  const auto* interface = !device.empty() ? host.find(device)
                          : request.nid   ? host.owner_of(*request.nid)
                                          : host.default_interface();
  if (interface == nullptr && request.nid) {
    return fail(Errc::no_device, "no interface of this host has the address of {} (it has {})",
                *request.nid, host.names());
  }
  if (interface == nullptr) {
    return fail(Errc::no_device, "no interface for {}: none but loopback is up with an address",
                request.net);
  }
  if (request.nid && interface->has_address_of(*request.nid)) {
    return InterfaceConfig{moved_to(*request.nid, request.net), interface->name};
  }
  const auto nid = host.nid_on(*interface, request.net);
  if (!nid) return nid.error();
  return InterfaceConfig{*nid, interface->name};
}

bool names_interface(const InterfaceRequest& request, const InterfaceConfig& interface) {
  if (interface.nid.net() != request.net) return false;
  if (!request.device.empty()) return interface.device == request.device;
  return !request.nid || interface.nid == *request.nid;
}

State with_added(State state, const Config& config, const Environment& environment,
                 Diagnostics& diagnostics) {
  state.places.clear();
  Planner planner{state, config, environment, diagnostics};
  planner.add_interfaces();
  planner.add_routes();
  planner.add_peers();
  planner.add_policies();
  planner.change_settings();
  return state;
}

void check_interfaces(const State& from, const State& to, const Environment& environment,
                      Diagnostics& diagnostics) {
  diagnostics.enter("net");
  for (const auto& [nid, place] : to.places) {
    const auto *old = from.find_interface(nid), *now = to.find_interface(nid);
    const auto driver = environment.checks.find(nid.net().type);
    if (driver == environment.checks.end() || (old != nullptr && old->tunables == now->tunables)) {
      continue;
    }
    const auto tunables =
        lnd::Tunables::resolve(environment.drivers.at(driver->first), now->tunables);
    if (tunables) diagnostics.check(place, driver->second->check(nid, *tunables));
  }
}

State with_removed(State state, const Config& config, Diagnostics& diagnostics) {
  for (const auto& request : config.interfaces) {
    std::erase_if(state.interfaces,
                  [&](const InterfaceConfig& each) { return names_interface(request, each); });
  }
  for (const auto& request : config.routes) {
    state.routes.erase({request.route.net, request.route.gateway});
  }
  drop_impossible_routes(state);
  remove_peers(state, config, diagnostics);
  for (const auto& request : config.policies) {
    std::erase_if(state.policies,
                  [&](const control::Policy& each) { return same_patterns(each, request.policy); });
  }
  // A setting goes back to its default, unless that would clash with one that stays.
  control::Settings settings = state.settings;
  for (const auto& entry : config.settings) {
    const auto member = find_setting(entry.first)->range()->member;
    settings.*member = control::Settings{}.*member;
    state.stated.settings.erase(entry.first);
  }
  for (const auto& entry : config.idle_settings) state.stated.settings.erase(entry.first);
  diagnostics.enter("global");
  if (diagnostics.check({}, control::check(settings))) state.settings = settings;
  return state;
}

}  // namespace ulnet::config
