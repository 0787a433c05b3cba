#include "lnet/discovery/gateway_checks.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/discovery/discovery.hpp"
#include "lnet/discovery/recovery.hpp"
#include "lnet/loop/loop.hpp"

namespace ulnet::core {

void GatewayChecks::start(PeerNi& gateway, Duration delay) {
  const auto round = with_reserve([&] { return ++rounds_[gateway.nid]; });
  network_.schedule(delay, [this, &gateway, round] { check(gateway, round); });
}

void GatewayChecks::start_all(const Peer& peer) {
  for (const auto* nis : {&peer.nis, &peer.former_nis}) {
    for (PeerNi* ni : *nis) {
      if (ni->routes != 0) start(*ni);
    }
  }
}

void GatewayChecks::check(PeerNi& gateway, std::uint64_t round) {
  const auto& settings = network_.settings;
  if (gateway.routes == 0 || rounds_[gateway.nid] != round) return;
  if (settings.alive_router_check_interval == 0 && settings.check_routers_before_use == 0) return;
  if (settings.alive_router_check_interval != 0) {
    network_.schedule(std::chrono::seconds{settings.alive_router_check_interval},
                      [this, &gateway, round] { check(gateway, round); });
  }
  const Question question{.target = {gateway.nid},
                          .reach = Reach::same_net,
                          .timeout = std::chrono::seconds{settings.router_ping_timeout},
                          .repeat = true};
  pinger_.ask(question, [this, &gateway, round](const auto& answer, const Event& event) {
    if (gateway.routes == 0 || rounds_[gateway.nid] != round) return;
    const auto peer = network_.peers.find_or_add(gateway.nid)->peer;
    if (answer) {
      PeerNi* asked = network_.peers.find(event.target.nid);
      if (asked != nullptr) discovery_.learn(*asked, *answer);
      // A node that does not listen, or has discovery off, gets no push when the route comes up.
      const bool gets_pushes = gateway.peer && discovery_.takes_pushes(*gateway.peer) &&
                               std::all_of(network_.interfaces.begin(), network_.interfaces.end(),
                                           [](const LocalNi* local) { return local->listens; });
      if (gateway.peer && !gets_pushes && rounds_[gateway.nid] == round &&
          network_.routes.serves_cut_off_net(*gateway.peer)) {
        start(gateway, cut_off_check_period);
      }
      return;
    }
    for (PeerNi* ni : peer->nis) {
      if (ni->nid.net() == gateway.nid.net()) recovery_.mark_down(*ni);
    }
    review(*peer);
  });
}

void GatewayChecks::review(const Peer& peer) {
  for (const auto& route : with_reserve([&] { return network_.routes.review(peer); })) {
    network_.runtime.log(route.up ? LogLevel::info : LogLevel::warning,
                         "the route to {} through {} is {}{}", route.net, route.gateway,
                         route.up ? "up" : "down: ", route.why_down);
  }
}

}  // namespace ulnet::core
