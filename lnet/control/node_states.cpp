// The calls that describe a running node.
#include "lnet/control/node_control.hpp"
#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

void add_credits(control::CreditState& sum, const control::CreditState& part) {
  sum = {sum.max + part.max, sum.available + part.available, sum.min + part.min};
}

// Of several links to one peer NI, the one with the least room speaks for it.
void keep_tightest(control::CreditState& kept, const control::CreditState& other) {
  kept = kept.max == 0 ? other
                       : control::CreditState{kept.max, std::min(kept.available, other.available),
                                              std::min(kept.min, other.min)};
}

void describe_health(control::NiState& state, const HealthValue& health, Priorities priorities) {
  state.health = health.get();
  state.failures = health.failures;
  state.net_priority = priorities.net;
  state.nid_priority = priorities.nid;
}

control::PeerNiState describe_peer_ni(Node& node, const PeerNi& ni) {
  const Network& network = node.network;
  control::PeerNiState state;
  state.nid = ni.nid;
  state.up = ni.up.get();
  state.liveness_tracked = network.settings.routing != 0 || PeerTable::is_gateway(*ni.peer);
  describe_health(state, ni.health, peer_priorities(network.policies, ni.nid));
  for (const LocalNi* local : network.interfaces) {
    if (local->nid.net() != ni.nid.net()) continue;
    keep_tightest(state.credits, Credits{}.state(local->peer_credits.get()));
    keep_tightest(state.router_credits, Credits{}.state(local->router_credits.get()));
    if (prefers_source(network.policies, ni.nid, local->nid)) {
      state.preferred_sources.push_back(local->nid);
    }
  }
  for (const auto& link : ni.links) {
    link->traffic.add_to(state);
    if (!link->local.active) continue;
    keep_tightest(state.credits, link->credits.state(link->local.peer_credits.get()));
    keep_tightest(state.router_credits,
                  link->router_credits.state(link->local.router_credits.get()));
    state.queued_bytes += static_cast<std::uint64_t>(link->queued_bytes.get());
    if (!link->recovering) continue;
    state.ping_count = std::max(state.ping_count, link->unanswered_pings);
    state.next_ping = std::max(link->next_ping - node.now(), Duration{1});
  }
  for (const auto& route : network.routes.to(ni.nid.net())) {
    if (prefers_gateway(network.policies, ni.nid, route->config.gateway)) {
      state.preferred_gateways.push_back(route->config.gateway);
    }
  }
  return state;
}

}  // namespace

control::Settings NodeControl::settings() const {
  const std::lock_guard lock{node_.network.mutex};
  return node_.network.settings;
}

std::vector<control::LocalNiState> NodeControl::interfaces() const {
  const Network& network = node_.network;
  const std::lock_guard lock{network.mutex};
  std::vector<control::LocalNiState> states;
  for (const LocalNi* local : network.interfaces) {
    auto& state = states.emplace_back();
    state.nid = local->nid;
    state.up = node_.announcer.is_announced_up(*local);
    describe_health(state, local->health, local_priorities(network.policies, local->nid));
    if (local->recovering) state.next_ping = std::chrono::seconds{1};
    for (const auto& port : local->ports) {
      port->traffic.add_to(state);
      if (port->loopback) continue;
      add_credits(state.credits, port->credits.state(local->credits_per_worker.get()));
    }
    state.config = local->config;
    state.tunables = local->tunables.all();
    state.link_down = !local->link_up.get();
    state.numa_node = local->numa_node.get();
  }
  return states;
}

std::vector<control::RouteState> NodeControl::routes() const {
  const std::lock_guard lock{node_.network.mutex};
  return node_.network.routes.states();
}

std::array<control::RouterPoolState, 3> NodeControl::router_pools() const {
  const auto limits = Router::pool_limits(settings(), node_.options.workers);
  std::array<control::RouterPoolState, 3> pools;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    pools[i].buffer_bytes = Router::buffer_bytes[i];
    for (const auto& worker : node_.workers) {
      add_credits(pools[i].credits, worker->router().pool_credits(i).state(limits[i]));
    }
  }
  return pools;
}

control::PeerState NodeControl::state_of(const Peer& peer) const {
  control::PeerState state{peer.primary, peer.multi_rail, peer.configured, peer.lock_primary,
                           node_.discovery.state_bits(peer)};
  for (const PeerNi* ni : peer.nis) state.nis.push_back(describe_peer_ni(node_, *ni));
  return state;
}

std::vector<control::PeerState> NodeControl::peers() const {
  constexpr std::size_t records_per_lock = 128;
  Network& network = node_.network;
  std::map<Nid, control::PeerState> by_primary;
  for (std::size_t next = 0, total = 1; next < total; std::this_thread::yield()) {
    const std::lock_guard lock{network.mutex};
    total = network.peers.slot_count();
    for (const auto end = std::min(total, next + records_per_lock); next < end; ++next) {
      const PeerNi* ni = network.peers.slot(next);
      if (ni != nullptr && ni->peer && ni->peer->primary == ni->nid) {
        by_primary[ni->nid] = state_of(*ni->peer);
      }
    }
  }
  std::vector<control::PeerState> states;
  states.reserve(by_primary.size());
  for (auto& [primary, state] : by_primary) states.push_back(std::move(state));
  return states;
}

std::optional<control::PeerState> NodeControl::peer(const Nid& nid) const {
  const std::lock_guard lock{node_.network.mutex};
  const PeerNi* ni = node_.network.peers.find(nid);
  if (ni == nullptr) return std::nullopt;
  return state_of(*ni->peer);
}

std::vector<control::Policy> NodeControl::policies() const {
  const std::lock_guard lock{node_.network.mutex};
  return node_.network.policies;
}

std::vector<control::FaultRuleState> NodeControl::fault_rules() const {
  const std::lock_guard lock{node_.network.mutex};
  std::vector<control::FaultRuleState> states;
  for (const auto& fault : node_.network.faults) states.push_back(fault->state());
  return states;
}

std::array<control::LatencyHistogram, 2> NodeControl::latencies() const {
  std::array<control::LatencyHistogram, 2> histograms;
  for (const auto& worker : node_.workers) {
    worker->counters().get_latency.add_to(histograms[0]);
    worker->counters().put_latency.add_to(histograms[1]);
  }
  return histograms;
}

}  // namespace ulnet::core
