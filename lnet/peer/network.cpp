#include "lnet/peer/network.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/loop/loop.hpp"

namespace ulnet::core {

LocalNi* Network::find_interface(const Nid& nid) const {
  for (LocalNi* local : interfaces) {
    if (local->nid == nid) return local;
  }
  return nullptr;
}

bool Network::names_this_node(const Nid& nid) const {
  const LocalNi* local = find_interface(nid);
  return local != nullptr && local->listens;
}

bool Network::is_local(Net net) const {
  return std::any_of(interfaces.begin(), interfaces.end(),
                     [&](const LocalNi* local) { return local->nid.net() == net; });
}

void Network::review_protection(Net net) {
  const auto through = routes.to(net);
  const bool by_tls = std::any_of(interfaces.begin(), interfaces.end(), [&](const LocalNi* local) {
    const Net own = local->nid.net();
    return local->is_protected.get() &&
           (own == net || std::any_of(through.begin(), through.end(), [&](const auto& route) {
              return route->config.gateway.net() == own;
            }));
  });
  if (by_tls) {
    with_reserve([&] { protected_nets_.insert(net); });
  } else {
    protected_nets_.erase(net);
  }
}

void Network::publish() {
  ++peers_generation_;
  publish_routes();
}

void Network::publish_routes() {
  ++generation_;
  for (Loop* loop : runtime.loops) loop->wake();
}

void Network::schedule(Duration delay, Callback<void()> task) {
  const TimePoint due = runtime.now() + delay;
  with_reserve([&] { return tasks_.emplace(due, nullptr); })->second = task.release();
  if (due >= next_task_.get()) return;
  next_task_.set(due);
  runtime.loops.front()->wake();
}

void Network::run_tasks(TimePoint now) {
  const std::lock_guard lock{mutex};
  while (!tasks_.empty() && tasks_.begin()->first <= now) {
    tasks_.extract(tasks_.begin()).mapped()();
  }
  next_task_.set(tasks_.empty() ? TimePoint::max() : tasks_.begin()->first);
}

Error Network::explain_no_path(const Nid& destination, Errc code) const {
  const std::lock_guard lock{mutex};
  const Net net = destination.net();
  if (is_local(net)) return fail(code, "no interface on {} can reach {}", net, destination);
  if (routes.to(net).empty()) {
    return fail(Errc::no_route, "no route to {}: this node has no interface on it, and no gateway",
                net);
  }
  std::vector<std::string> reasons;
  for (const auto& route : routes.to(net)) {
    const auto state = routes.state(*route);
    const std::string why = state.up ? "the gateway is up, but it cannot reach the destination, or "
                                       "the chosen local NI cannot reach it"
                                     : state.why_down;
    reasons.push_back(fmt::format("through {}, {}", state.gateway, why));
  }
  return fail(Errc::unreachable, "no route to {} is usable: {}", net, fmt::join(reasons, "; "));
}

std::string Network::explain(const Nid& nid, const Error& error) const {
  if (!error.detail.empty()) return error.detail;
  {
    const std::lock_guard lock{mutex};
    std::vector<const PeerNi*> next_hops{peers.find(nid)};
    const bool direct = is_local(nid.net());
    const bool has_no_path = error.code == Errc::no_route || error.code == Errc::unreachable;
    for (const auto& route : routes.to(nid.net())) next_hops.push_back(route->gateway);
    for (const PeerNi* hop : next_hops) {
      if (hop == nullptr || (has_no_path && !direct)) continue;
      for (const auto& link : hop->links) {
        if (!link->last_failure.empty()) return link->last_failure;
      }
    }
    if (direct || !has_no_path) return error.message();
  }
  return explain_no_path(nid, error.code).detail;
}

}  // namespace ulnet::core
