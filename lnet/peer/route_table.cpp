#include "lnet/peer/route_table.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::core {

std::span<const std::shared_ptr<Route>> RouteTable::to(Net net) const {
  const auto found = by_net_.find(net);
  if (found == by_net_.end()) return {};
  return found->second;
}

Result<void> RouteTable::add(const control::RouteConfig& config, PeerNi& gateway) {
  for (const auto& route : to(config.net)) {
    if (route->gateway != &gateway) continue;
    return fail(Errc::exists, "the route to {} through {} exists", config.net, config.gateway);
  }
  if (size_ == max_routes) {
    return fail(Errc::limit_reached, "a node takes at most {} routes", max_routes);
  }
  const auto& route = by_net_[config.net].emplace_back(std::make_shared<Route>());
  route->config = config;
  route->gateway = &gateway;
  route->alive.set(state(*route).up);
  by_gateway_[config.gateway].push_back(route.get());
  ++gateway.routes;
  gateway.was_gateway = true;
  ++size_;
  return {};
}

Result<void> RouteTable::remove(Net net, const Nid& gateway) {
  for (const auto& each : to(net)) {
    if (each->config.gateway != gateway) continue;
    Route* const route = each.get();
    route->alive.set(false);  // Workers keep it until their next turn.
    --route->gateway->routes;
    --size_;
    std::erase(by_gateway_[gateway], route);
    if (by_gateway_[gateway].empty()) by_gateway_.erase(gateway);
    std::erase_if(by_net_[net], [&](const auto& other) { return other.get() == route; });
    if (by_net_[net].empty()) by_net_.erase(net);
    return {};
  }
  return fail(Errc::not_found, "there is no route to {} through {}", net, gateway);
}

void RouteTable::remove_to(Net net) {
  while (!to(net).empty()) (void)remove(net, Nid{to(net).back()->config.gateway});
}

void RouteTable::remove_through(Net net) {
  for (const auto& route : states()) {
    if (route.gateway.net() == net) (void)remove(route.net, route.gateway);
  }
}

std::vector<Route*> RouteTable::through(const Peer& gateway) const {
  std::vector<Route*> routes;
  for (const auto* nis : {&gateway.nis, &gateway.former_nis}) {
    for (const PeerNi* ni : *nis) {
      if (ni->routes == 0) continue;
      const auto& own = by_gateway_.at(ni->nid);
      routes.insert(routes.end(), own.begin(), own.end());
    }
  }
  return routes;
}

control::RouteState RouteTable::state(const Route& route) const {
  const auto& config = route.config;
  const Peer* peer = route.gateway->peer.get();
  const bool answered = peer != nullptr && peer->has_answered;
  bool lists_net = false, has_net_up = false;
  for (const auto& entry :
       answered ? std::span{peer->answer.entries} : std::span<const wire::PingBuffer::Entry>{}) {
    if (entry.nid.net() != config.net) continue;
    lists_net = true;
    has_net_up = has_net_up || entry.status == wire::NiStatus::up;
  }
  const auto is_up_here = [&](const PeerNi* ni) {
    return ni->nid.net() == config.gateway.net() && ni->up.get();
  };
  const bool reachable = peer != nullptr && peer->multi_rail
                             ? std::any_of(peer->nis.begin(), peer->nis.end(), is_up_here)
                             : route.gateway->up.get();

  control::RouteState state{config, false, config.hops == 1 || lists_net};
  if (!reachable) {
    state.why_down = "the gateway does not answer";
  } else if (!answered) {
    if (settings_.check_routers_before_use != 0) state.why_down = "the gateway is not checked yet";
  } else if (peer->answer.has(wire::ping_feature::routing_disabled)) {
    state.why_down = "the gateway has routing off";
  } else if (settings_.avoid_asym_router_failure != 0 && state.single_hop && !has_net_up) {
    state.why_down = fmt::format("the gateway has no interface up on {}", config.net);
  }
  state.up = state.why_down.empty();
  return state;
}

std::vector<control::RouteState> RouteTable::review(const Peer& gateway) {
  std::vector<control::RouteState> changed;
  for (Route* route : through(gateway)) {
    auto now = state(*route);
    if (now.up == route->alive.get()) continue;
    route->alive.set(now.up);
    changed.push_back(std::move(now));
  }
  return changed;
}

bool RouteTable::has_stand_in(const Peer& gateway) const {
  for (const Route* own : through(gateway)) {
    for (const auto& other : to(own->config.net)) {
      if (other->gateway->peer.get() != &gateway && other->alive.get()) return true;
    }
  }
  return false;
}

bool RouteTable::serves_cut_off_net(const Peer& gateway) const {
  const auto routes = through(gateway);
  return std::any_of(routes.begin(), routes.end(), [&](const Route* own) {
    const auto all = to(own->config.net);
    return std::none_of(all.begin(), all.end(), [](const auto& each) { return each->alive.get(); });
  });
}

std::vector<PeerNi*> RouteTable::gateways() const {
  std::vector<PeerNi*> all;
  all.reserve(by_gateway_.size());
  for (const auto& [nid, routes] : by_gateway_) all.push_back(routes.front()->gateway);
  return all;
}

std::vector<control::RouteState> RouteTable::states() const {
  std::vector<control::RouteState> all;
  for (const auto& [net, routes] : by_net_) {
    for (const auto& route : routes) all.push_back(state(*route));
  }
  return all;
}

}  // namespace ulnet::core
