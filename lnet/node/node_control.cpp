#include "lnet/node/node_control.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"
#include "lnet/node/probes.hpp"
#include "lnet/node/states.hpp"

namespace ulnet {

control::Control& control::Control::of(Node& node) { return *core::Node::of(node).control; }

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

class NodeControl final : public control::Control {
 public:
  explicit NodeControl(Node& node)
      : node_(node), parts_(node.parts), network_(node.parts.network) {}

  std::shared_ptr<lnd::Driver> driver(NetType type) const override {
    return node_.interfaces.driver_for(type);
  }
  void log(LogLevel level, std::string_view text) override { node_.runtime.log(level, text); }
  void reset_statistics() override { node_.statistics.reset(); }
  std::vector<control::LocalNiState> interfaces() const override {
    return describe_interfaces(parts_);
  }
  std::vector<control::PeerState> peers() const override { return describe_peers(parts_); }
  std::optional<control::PeerState> peer(const Nid& nid) const override {
    return describe_peer(parts_, nid);
  }
  std::array<control::RouterPoolState, 3> router_pools() const override {
    return describe_router_pools(settings(), node_.workers);
  }

  control::Settings settings() const override {
    const std::lock_guard lock{network_.mutex};
    return network_.settings;
  }

  std::vector<control::RouteState> routes() const override {
    const std::lock_guard lock{network_.mutex};
    return network_.routes.states();
  }

  std::vector<control::Policy> policies() const override {
    const std::lock_guard lock{network_.mutex};
    return network_.policies;
  }

  std::vector<control::FaultRuleState> fault_rules() const override {
    const std::lock_guard lock{network_.mutex};
    std::vector<control::FaultRuleState> states;
    for (const auto& fault : network_.faults) states.push_back(fault->state());
    return states;
  }

  std::array<control::LatencyHistogram, 2> latencies() const override {
    std::array<control::LatencyHistogram, 2> histograms;
    for (const auto& worker : node_.workers) {
      worker->loop.counters.get_latency.add_to(histograms[0]);
      worker->loop.counters.put_latency.add_to(histograms[1]);
    }
    return histograms;
  }

  Result<void> set_settings(const control::Settings& settings) override {
    if (auto valid = control::check(settings); !valid) return valid;
    const std::lock_guard lock{network_.mutex};
    const control::Settings old = std::exchange(network_.settings, settings);
    if (old == settings) return {};
    if (old.routing != 0 && settings.routing == 0) {
      network_.forward_until = node_.runtime.now() +
                               std::chrono::seconds{old.alive_router_check_interval} +
                               std::chrono::seconds{old.router_ping_timeout};
    }
    network_.publish();
    if (old.routing == 0 && settings.routing != 0) parts_.announcer.start_watching_nets();
    parts_.announcer.review();
    if (old.discovery != settings.discovery) parts_.discovery.switched();
    for (PeerNi* gateway : network_.routes.gateways()) {
      if (gateway->peer) parts_.gateway_checks.review(*gateway->peer);
      if (old.alive_router_check_interval != settings.alive_router_check_interval ||
          old.check_routers_before_use != settings.check_routers_before_use) {
        parts_.gateway_checks.start(*gateway);
      }
    }
    return {};
  }

  Result<void> retune(const Nid& nid, const std::map<std::string, std::string>& values) override {
    std::unique_lock lock{network_.mutex};
    LocalNi* local = network_.find_interface(nid);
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

  Result<void> set_local_health(const Nid& nid, int health) override {
    if (auto valid = check_health(health); !valid) return valid;
    const std::lock_guard lock{network_.mutex};
    if (!nid.is_any() && network_.find_interface(nid) == nullptr) {
      return fail(Errc::not_found, "there is no interface {}", nid);
    }
    for (LocalNi* local : network_.interfaces) {
      if (nid.is_any() ? local->nid != Nid::loopback() : local->nid == nid) {
        parts_.recovery.set_health(*local, health);
      }
    }
    return {};
  }

  Result<void> set_peer_health(const Nid& nid, int health) override {
    if (auto valid = check_health(health); !valid) return valid;
    const std::lock_guard lock{network_.mutex};
    PeerTable& peers = network_.peers;
    if (nid.is_any()) {
      peers.for_each_record([&](PeerNi& each) {
        if (each.peer) parts_.recovery.set_health(each, health);
      });
      return {};
    }
    PeerNi* ni = peers.find(nid);
    if (ni == nullptr) return fail(Errc::not_found, "no peer has the NID {}", nid);
    parts_.recovery.set_health(*ni, health);
    return {};
  }

  Result<void> add_route(const control::RouteConfig& route) override {
    const std::lock_guard lock{network_.mutex};
    if (auto valid = check_route(network_, route); !valid) return valid;
    PeerNi* gateway = network_.peers.find_or_add(route.gateway);
    if (gateway == nullptr) {
      return fail(Errc::limit_reached, "a node knows at most {} peer NIDs", PeerTable::max_nids);
    }
    const bool is_known = is_like_any_other_route(route.net);
    const bool was_protected = network_.is_protected(route.net);
    if (auto added = network_.routes.add(route, *gateway); !added) return added;
    network_.review_protection(route.net);
    if (gateway->routes == 1) parts_.gateway_checks.start(*gateway);
    is_known&& was_protected == network_.is_protected(route.net) ? network_.publish_routes()
                                                                 : network_.publish();
    return {};
  }

  Result<void> remove_route(Net net, const Nid& gateway) override {
    const std::lock_guard lock{network_.mutex};
    if (auto removed = network_.routes.remove(net, gateway); !removed) return removed;
    is_like_any_other_route(net) ? network_.publish_routes() : network_.publish();
    return {};
  }

  Result<void> add_peer(const control::PeerConfig& peer) override {
    const std::lock_guard lock{network_.mutex};
    if (auto configured = network_.peers.configure(peer); !configured) return configured;
    parts_.discovery.step(network_.peers.find(peer.primary_nid)->peer);
    return {};
  }

  Result<void> remove_peer(const Nid& primary_nid, const std::vector<Nid>& nids,
                           bool force) override {
    const std::lock_guard lock{network_.mutex};
    return network_.peers.remove(primary_nid, nids, force);
  }

  std::vector<std::string> address_conflicts() const override {
    const std::lock_guard lock{network_.mutex};
    return parts_.membership.conflicts();
  }

  Result<control::PeerState> discover(const Nid& nid, bool force, Duration timeout) override {
    if (auto may = node_.check_may_block("discover"); !may) return may.error();
    const auto result = std::make_shared<std::optional<Errc>>();
    {
      const std::lock_guard lock{network_.mutex};
      if (nid.is_any() || network_.find_interface(nid) != nullptr) {
        return fail(Errc::invalid_argument, "failed to discover {}: it is no peer's NID", nid);
      }
      PeerNi* ni = network_.peers.find_or_add(nid);
      if (ni == nullptr) return Errc::limit_reached;
      parts_.discovery.request(*ni, force, [this, result](Errc status) {
        *result = status == Discovery::unanswered ? Errc::timed_out : status;
        network_.changed.notify_all();
      });
    }
    const bool done = node_.block_until([&] { return result->has_value(); }, timeout);
    const Errc status = done ? **result : Errc::timed_out;
    if (auto state = peer(nid); state && status == Errc::ok) return std::move(*state);
    const Error error{status == Errc::ok ? Errc::not_found : status, {}};
    return fail(error.code, "failed to discover {}: {}", nid, network_.explain(nid, error));
  }

  Result<control::ProbeAnswer> probe(const control::Probe& probe) override {
    return send_probe(node_, probe);
  }

  Result<std::vector<control::PathState>> trace(const Nid& destination) override {
    if (auto may = node_.check_may_block("trace"); !may) return may.error();
    if (destination.is_any()) return fail(Errc::invalid_argument, "trace needs a NID");
    const auto result = std::make_shared<std::optional<Result<std::vector<control::PathState>>>>();
    Worker& worker = *node_.workers.front();
    worker.loop.post_task([this, &worker, result, destination] {
      auto paths = worker.parts.chooser.trace(destination);
      const std::lock_guard lock{network_.mutex};
      *result = std::move(paths);
      network_.changed.notify_all();
    });
    if (node_.block_until([&] { return result->has_value(); }, std::chrono::seconds{10})) {
      return **result;
    }
    return fail(Errc::timed_out, "worker 0 has not turned for 10 seconds");
  }

  Result<void> set_policies(std::vector<control::Policy> policies) override {
    if (auto valid = check_policies(policies); !valid) return valid;
    const std::lock_guard lock{network_.mutex};
    network_.policies = std::move(policies);
    network_.publish();
    return {};
  }

  Result<void> add_fault_rule(control::FaultRule rule) override {
    if (auto valid = check_fault_rule(rule); !valid) return valid;
    const std::lock_guard lock{network_.mutex};
    if (network_.faults.size() == max_fault_rules) {
      return fail(Errc::limit_reached, "a node takes at most {} fault rules", max_fault_rules);
    }
    const std::uint64_t seed = node_.runtime.environment.seed + network_.generation();
    network_.faults.insert(network_.faults.begin(),
                           std::make_shared<Fault>(std::move(rule), seed, node_.runtime.now()));
    network_.publish();
    return {};
  }

  std::size_t remove_fault_rules(
      const std::function<bool(const control::FaultRule&)>& which) override {
    const std::lock_guard lock{network_.mutex};
    const auto removed =
        std::erase_if(network_.faults, [&](const auto& fault) { return which(fault->rule()); });
    network_.publish();
    return removed;
  }

  void reset_fault_counts(control::FaultRule::Kind kind) override {
    const std::lock_guard lock{network_.mutex};
    for (const auto& fault : network_.faults) {
      if (fault->rule().kind == kind) fault->reset_counts();
    }
  }

 private:
  // Whether one route more or less to the net leaves what the workers know of its peers as it is.
  bool is_like_any_other_route(Net net) const {
    return network_.has_way_to(net) && network_.policies.empty();
  }

  Node& node_;
  SharedParts& parts_;
  Network& network_;
};

}  // namespace

std::shared_ptr<control::Control> make_control(Node& node) {
  return std::make_shared<NodeControl>(node);
}

}  // namespace core
}  // namespace ulnet
