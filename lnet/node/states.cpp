#include "lnet/node/states.hpp"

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

control::PeerNiState describe_peer_ni(const SharedParts& node, const PeerNi& ni) {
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
    link->for_each_part([&](unsigned, const WorkerLink& part) {
      part.traffic.add_to(state);
      if (!link->local.active) return;
      keep_tightest(state.credits, part.credits.state(link->local.peer_credits.get()));
      keep_tightest(state.router_credits,
                    part.router_credits.state(link->local.router_credits.get()));
      state.queued_bytes += static_cast<std::uint64_t>(part.queued_bytes.get());
    });
    if (!link->local.active || !link->recovering) continue;
    state.ping_count = std::max(state.ping_count, link->unanswered_pings);
    state.next_ping = std::max(link->next_ping - node.runtime.now(), Duration{1});
  }
  for (const auto& route : network.routes.to(ni.nid.net())) {
    if (prefers_gateway(network.policies, ni.nid, route->config.gateway)) {
      state.preferred_gateways.push_back(route->config.gateway);
    }
  }
  return state;
}

control::PeerState state_of(const SharedParts& node, const Peer& peer) {
  control::PeerState state{peer.primary, peer.multi_rail, peer.configured, peer.lock_primary,
                           node.discovery.state_bits(peer)};
  for (const PeerNi* ni : peer.nis) state.nis.push_back(describe_peer_ni(node, *ni));
  return state;
}

}  // namespace

std::vector<control::LocalNiState> describe_interfaces(const SharedParts& node) {
  const Network& network = node.network;
  const std::lock_guard lock{network.mutex};
  std::vector<control::LocalNiState> states;
  for (const LocalNi* local : network.interfaces) {
    auto& state = states.emplace_back();
    state.nid = local->nid;
    state.up = node.announcer.is_announced_up(*local);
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

std::array<control::RouterPoolState, 3> describe_router_pools(const control::Settings& settings,
                                                              const Worker::All& workers) {
  const auto limits = Router::pool_limits(settings, workers.size());
  std::array<control::RouterPoolState, 3> pools;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    pools[i].buffer_bytes = Router::buffer_bytes[i];
    for (const auto& worker : workers) {
      add_credits(pools[i].credits, worker->parts.router.pool_credits(i).state(limits[i]));
    }
  }
  return pools;
}

std::vector<control::PeerState> describe_peers(SharedParts& node) {
  constexpr std::size_t records_per_lock = 128;
  Network& network = node.network;
  std::map<Nid, control::PeerState> by_primary;
  for (std::size_t next = 0, total = 1; next < total; std::this_thread::yield()) {
    const std::lock_guard lock{network.mutex};
    total = network.peers.slot_count();
    for (const auto end = std::min(total, next + records_per_lock); next < end; ++next) {
      const PeerNi* ni = network.peers.slot(next);
      if (ni == nullptr || !ni->peer || ni->peer->primary != ni->nid) continue;
      // A message that could not leave, such as a ping of a gateway that has gone, makes no peer.
      if (ni->peer->configured || ni->peer->has_answered || network.has_way_to(ni->nid.net())) {
        by_primary[ni->nid] = state_of(node, *ni->peer);
      }
    }
  }
  std::vector<control::PeerState> states;
  states.reserve(by_primary.size());
  for (auto& [primary, state] : by_primary) states.push_back(std::move(state));
  return states;
}

std::optional<control::PeerState> describe_peer(const SharedParts& node, const Nid& nid) {
  const std::lock_guard lock{node.network.mutex};
  const PeerNi* ni = node.network.peers.find(nid);
  if (ni == nullptr) return std::nullopt;
  return state_of(node, *ni->peer);
}

}  // namespace ulnet::core
