// The calls that change a running node.
#include "lnet/control/node_control.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet {

control::Control& control::Control::of(Node& node) { return core::Node::of(node).control; }

namespace core {
namespace {

constexpr std::size_t max_fault_rules = 1024;

Result<void> check_health(int health) {
  if (health >= 0 && health <= HealthValue::best) return {};
  return fail(Errc::invalid_argument, "invalid value {} for health: expected 0 to {}", health,
              HealthValue::best);
}

Result<void> check_route(const Network& network, const control::RouteConfig& route) {
  if (route.net.type == NetType::any || route.gateway.is_any() ||
      route.gateway.net().type == NetType::lo) {
    return fail(Errc::invalid_argument, "a route needs a remote net and a gateway");
  }
  if (route.hops != -1 && (route.hops < 1 || route.hops > 255)) {
    return fail(Errc::invalid_argument, "invalid value {} for hop: expected 1 to 255", route.hops);
  }
  if (network.is_local(route.net)) {
    return fail(Errc::invalid_argument, "{} is a local net, and needs no route", route.net);
  }
  if (!network.is_local(route.gateway.net())) {
    return fail(Errc::unreachable, "the gateway {} is on no local net", route.gateway);
  }
  if (network.find_interface(route.gateway) != nullptr) {
    return fail(Errc::invalid_argument, "the gateway {} is this node itself", route.gateway);
  }
  return {};
}

}  // namespace

std::shared_ptr<lnd::Driver> NodeControl::driver(NetType type) const {
  return node_.driver_for(type);
}

void NodeControl::log(LogLevel level, std::string_view text) { node_.log(level, text); }
void NodeControl::reset_statistics() { node_.reset_statistics(); }

Result<void> NodeControl::set_settings(const control::Settings& settings) {
  if (auto valid = control::check(settings); !valid) return valid;
  Network& network = node_.network;
  const std::lock_guard lock{network.mutex};
  const control::Settings old = std::exchange(network.settings, settings);
  if (old == settings) return {};
  if (old.routing != 0 && settings.routing == 0) {
    network.forward_until = node_.now() + std::chrono::seconds{old.alive_router_check_interval} +
                            std::chrono::seconds{old.router_ping_timeout};
  }
  network.publish();
  if (old.routing == 0 && settings.routing != 0) node_.announcer.start_watching_nets();
  node_.announcer.review();
  if (old.discovery != settings.discovery) node_.discovery.switched();
  for (PeerNi* gateway : network.routes.gateways()) {
    if (gateway->peer) node_.gateway_checks.review(*gateway->peer);
    if (old.alive_router_check_interval != settings.alive_router_check_interval ||
        old.check_routers_before_use != settings.check_routers_before_use) {
      node_.gateway_checks.start(*gateway);
    }
  }
  return {};
}

Result<void> NodeControl::retune(const Nid& nid, const std::map<std::string, std::string>& values) {
  Network& network = node_.network;
  std::unique_lock lock{network.mutex};
  LocalNi* local = network.find_interface(nid);
  if (local == nullptr) return fail(Errc::not_found, "there is no interface {}", nid);
  auto given = local->config.tunables;
  for (const auto& [name, value] : values) given[name] = value;
  const auto declared = lnd::tunables_of(*driver(nid.net().type));
  const auto tunables = lnd::Tunables::resolve(declared, given);
  if (!tunables) return tunables.error();
  for (const auto& each : declared) {
    if (!each.live && tunables->text(each.name) != local->tunables.text(each.name)) {
      return fail(Errc::busy, "{} cannot change while {} is up", each.name, nid);
    }
  }
  local->config.tunables = std::move(given);
  local->tunables = *tunables;
  lock.unlock();
  const std::lock_guard driver_lock{local->driver_mutex};
  if (local->driver) local->driver->retune(*tunables);
  return {};
}

Result<void> NodeControl::set_local_health(const Nid& nid, int health) {
  if (auto valid = check_health(health); !valid) return valid;
  const std::lock_guard lock{node_.network.mutex};
  if (!nid.is_any() && node_.network.find_interface(nid) == nullptr) {
    return fail(Errc::not_found, "there is no interface {}", nid);
  }
  for (LocalNi* local : node_.network.interfaces) {
    if (nid.is_any() ? local->nid != Nid::loopback() : local->nid == nid) {
      node_.recovery.set_health(*local, health);
    }
  }
  return {};
}

Result<void> NodeControl::set_peer_health(const Nid& nid, int health) {
  if (auto valid = check_health(health); !valid) return valid;
  const std::lock_guard lock{node_.network.mutex};
  PeerTable& peers = node_.network.peers;
  if (nid.is_any()) {
    peers.for_each_record([&](PeerNi& each) {
      if (each.peer) node_.recovery.set_health(each, health);
    });
    return {};
  }
  PeerNi* ni = peers.find(nid);
  if (ni == nullptr) return fail(Errc::not_found, "no peer has the NID {}", nid);
  node_.recovery.set_health(*ni, health);
  return {};
}

Result<void> NodeControl::add_route(const control::RouteConfig& route) {
  Network& network = node_.network;
  const std::lock_guard lock{network.mutex};
  if (auto valid = check_route(network, route); !valid) return valid;
  PeerNi* gateway = network.peers.find_or_add(route.gateway);
  if (gateway == nullptr) {
    return fail(Errc::limit_reached, "a node knows at most {} peer NIDs", PeerTable::max_nids);
  }
  if (auto added = network.routes.add(route, *gateway); !added) return added;
  network.review_protection(route.net);
  if (gateway->routes == 1) node_.gateway_checks.start(*gateway);
  network.publish();
  return {};
}

Result<void> NodeControl::remove_route(Net net, const Nid& gateway) {
  const std::lock_guard lock{node_.network.mutex};
  if (auto removed = node_.network.routes.remove(net, gateway); !removed) return removed;
  node_.network.publish();
  return {};
}

Result<void> NodeControl::add_peer(const control::PeerConfig& peer) {
  const std::lock_guard lock{node_.network.mutex};
  if (auto configured = node_.network.peers.configure(peer); !configured) return configured;
  node_.discovery.step(node_.network.peers.find(peer.primary_nid)->peer);
  return {};
}

Result<void> NodeControl::remove_peer(const Nid& primary_nid, const std::vector<Nid>& nids,
                                      bool force) {
  const std::lock_guard lock{node_.network.mutex};
  return node_.network.peers.remove(primary_nid, nids, force);
}

std::vector<std::string> NodeControl::address_conflicts() const {
  const std::lock_guard lock{node_.network.mutex};
  return node_.membership.conflicts();
}

Result<control::PeerState> NodeControl::discover(const Nid& nid, bool force, Duration timeout) {
  if (auto may = node_.check_may_block("discover"); !may) return may.error();
  Network& network = node_.network;
  const auto result = std::make_shared<std::optional<Errc>>();
  {
    const std::lock_guard lock{network.mutex};
    if (nid.is_any() || network.find_interface(nid) != nullptr) {
      return fail(Errc::invalid_argument, "failed to discover {}: it is no peer's NID", nid);
    }
    PeerNi* ni = network.peers.find_or_add(nid);
    if (ni == nullptr) return Errc::limit_reached;
    node_.discovery.request(*ni, force, [result, &network](Errc status) {
      *result = status == Discovery::unanswered ? Errc::timed_out : status;
      network.changed.notify_all();
    });
  }
  const bool done = node_.block_until([&] { return result->has_value(); }, timeout);
  const Errc status = done ? **result : Errc::timed_out;
  if (auto state = peer(nid); state && status == Errc::ok) return std::move(*state);
  const Error error{status == Errc::ok ? Errc::not_found : status, {}};
  return fail(error.code, "failed to discover {}: {}", nid, network.explain(nid, error));
}

Result<std::vector<control::PathState>> NodeControl::trace(const Nid& destination) {
  if (auto may = node_.check_may_block("trace"); !may) return may.error();
  if (destination.is_any()) return fail(Errc::invalid_argument, "trace needs a NID");
  const auto result = std::make_shared<std::optional<Result<std::vector<control::PathState>>>>();
  Worker& worker = *node_.workers.front();
  worker.post_task([&worker, result, destination] {
    auto paths = worker.paths().trace(destination);
    const std::lock_guard lock{worker.node().network.mutex};
    *result = std::move(paths);
    worker.node().network.changed.notify_all();
  });
  if (node_.block_until([&] { return result->has_value(); }, std::chrono::seconds{10})) {
    return **result;
  }
  return fail(Errc::timed_out, "worker 0 has not turned for 10 seconds");
}

Result<void> NodeControl::set_policies(std::vector<control::Policy> policies) {
  if (auto valid = check_policies(policies); !valid) return valid;
  const std::lock_guard lock{node_.network.mutex};
  node_.network.policies = std::move(policies);
  node_.network.publish();
  return {};
}

Result<void> NodeControl::add_fault_rule(control::FaultRule rule) {
  if (auto valid = check_fault_rule(rule); !valid) return valid;
  Network& network = node_.network;
  const std::lock_guard lock{network.mutex};
  if (network.faults.size() == max_fault_rules) {
    return fail(Errc::limit_reached, "a node takes at most {} fault rules", max_fault_rules);
  }
  const std::uint64_t seed = node_.environment.seed + network.generation();
  network.faults.insert(network.faults.begin(),
                        std::make_shared<Fault>(std::move(rule), seed, node_.now()));
  network.publish();
  return {};
}

std::size_t NodeControl::remove_fault_rules(
    const std::function<bool(const control::FaultRule&)>& which) {
  const std::lock_guard lock{node_.network.mutex};
  const auto removed =
      std::erase_if(node_.network.faults, [&](const auto& fault) { return which(fault->rule()); });
  node_.network.publish();
  return removed;
}

void NodeControl::reset_fault_counts(control::FaultRule::Kind kind) {
  const std::lock_guard lock{node_.network.mutex};
  for (const auto& fault : node_.network.faults) {
    if (fault->rule().kind == kind) fault->reset_counts();
  }
}

}  // namespace core
}  // namespace ulnet
