#include "lnet/route/gateway_checks.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"
#include "lnet/peer/exchange.hpp"

namespace ulnet::core {

void GatewayChecks::start(PeerNi& gateway, Duration delay) {
  const auto round = with_reserve([&] { return ++rounds_[gateway.nid]; });
  node_.network.schedule(delay, [this, &gateway, round] { check(gateway, round); });
}

void GatewayChecks::start_all(const Peer& peer) {
  for (const auto* nis : {&peer.nis, &peer.former_nis}) {
    for (PeerNi* ni : *nis) {
      if (ni->routes != 0) start(*ni);
    }
  }
}

void GatewayChecks::check(PeerNi& gateway, std::uint64_t round) {
  Network& network = node_.network;
  const auto& settings = network.settings;
  if (gateway.routes == 0 || rounds_[gateway.nid] != round) return;
  if (settings.alive_router_check_interval == 0 && settings.check_routers_before_use == 0) return;
  if (settings.alive_router_check_interval != 0) {
    network.schedule(std::chrono::seconds{settings.alive_router_check_interval},
                     [this, &gateway, round] { check(gateway, round); });
  }
  const Question question{.target = {gateway.nid},
                          .reach = Operation::Reach::same_net,
                          .timeout = std::chrono::seconds{settings.router_ping_timeout},
                          .repeat = true};
  ask(node_, question, [this, &gateway, round](const auto& answer, const Event& event) {
    if (gateway.routes == 0 || rounds_[gateway.nid] != round) return;
    const auto peer = node_.network.peers.find_or_add(gateway.nid)->peer;
    if (answer) {
      PeerNi* asked = node_.network.peers.find(event.target.nid);
      if (asked != nullptr) node_.discovery.learn(*asked, *answer);
      // A node that does not listen, or has discovery off, gets no push when the route comes up.
      const bool gets_pushes =
          gateway.peer && node_.discovery.takes_pushes(*gateway.peer) &&
          std::all_of(node_.network.interfaces.begin(), node_.network.interfaces.end(),
                      [](const LocalNi* local) { return local->listens; });
      if (gateway.peer && !gets_pushes && rounds_[gateway.nid] == round &&
          node_.network.routes.serves_cut_off_net(*gateway.peer)) {
        start(gateway, cut_off_check_period);
      }
      return;
    }
    for (PeerNi* ni : peer->nis) {
      if (ni->nid.net() == gateway.nid.net()) node_.recovery.mark_down(*ni);
    }
    review(*peer);
  });
}

void GatewayChecks::review(const Peer& peer) {
  for (const auto& route : with_reserve([&] { return node_.network.routes.review(peer); })) {
    node_.log(route.up ? LogLevel::info : LogLevel::warning, "the route to {} through {} is {}{}",
              route.net, route.gateway, route.up ? "up" : "down: ", route.why_down);
  }
}

}  // namespace ulnet::core
