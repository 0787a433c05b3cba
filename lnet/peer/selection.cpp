// Chooses a path. Each candidate gets a list of numbers, lower being better, and the first
// position at which two lists differ decides.
#include <limits>

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"
#include "lnet/peer/paths.hpp"

namespace ulnet::core {
namespace {

using Reach = Operation::Reach;
using Rank = std::array<std::int64_t, 20>;
using Criteria = std::array<std::string_view, 20>;

constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t even_delay_ratio = 2;
// Half a full-size message. A rail that is further behind must not be given the next one.
constexpr std::int64_t even_delay_gap = (512 << 10) / LinkLoad::bytes_per_message;
constexpr std::string_view its_turn = "it is another's turn";

constexpr Criteria path_criteria{"the local link is down",
                                 "it failed and has not answered since",
                                 "it failed and has not carried a full-size message since",
                                 "the peer's net is less healthy",
                                 "a policy ranks the peer's net lower",
                                 "the local net is less healthy",
                                 "a policy ranks the local net lower",
                                 "the net is slower or busier",
                                 its_turn,
                                 "the local NI is less healthy",
                                 "a policy ranks the local NI lower",
                                 "the local NI is on a farther NUMA node",
                                 "the local NI is slower or busier",
                                 "the local NI has fewer free credits",
                                 its_turn,
                                 "the peer NI is less healthy",
                                 "a policy ranks the peer NI lower",
                                 "a policy pairs the peer NI with another local NI",
                                 "the peer NI is slower or busier",
                                 its_turn};

constexpr Criteria route_criteria{
    "the path to the gateway is failing",
    "pings through it fail beyond the gateway",
    "the path to the gateway has not carried a full-size message since it failed",
    "a policy prefers another gateway",
    "the route has a worse priority",
    "the route has more hops",
    "the gateway is less healthy",
    "the gateway is slower or busier",
    "the gateway has more bytes queued",
    "the gateway has fewer free credits",
    its_turn};

bool is_failing(const Link& link) { return link.suspect.get() || !link.remote->up.get(); }

bool within_reach(const PeerView& view, const PeerView::Member& member, Reach reach) {
  if (reach == Reach::same_nid) return member.ni == view.ni;
  return !member.former && (reach == Reach::any_nid || member.ni->nid.net() == view.id.nid.net());
}

bool suits(const PeerView& view, const PeerView::Path& path, const Wish& wish) {
  const LocalNi& local = path.link->local;
  const auto& member = view.members[path.member];

  return within_reach(view, member, wish.reach) &&
         (member.usable || (wish.takes_unconfirmed && wish.steering != nullptr)) &&
         (wish.steering == nullptr || wish.steering->through.is_any()) &&
         (wish.source == nullptr || wish.source == &local) &&
         (!wish.on_device || local.carries_device_memory.get());
}

// In nanoseconds for each KiB; the largest value if none is known.
std::int64_t fastest_pace(const PeerView& view) {
  std::int64_t fastest = never;
  for (const auto& path : view.paths) {
    if (const auto pace = path.link->load.ns_per_kib(); pace != 0 && !is_failing(*path.link)) {
      fastest = std::min(fastest, pace);
    }
  }
  return fastest;
}

bool is_freshly_checked(const PeerNi& ni, TimePoint now) {
  return ni.checked_at.get() > now - Discovery::routed_evidence_life;
}

std::int64_t age(std::uint64_t last_used) { return static_cast<std::int64_t>(last_used); }

}  // namespace

// Collects the candidates of one choice, to explain it.
class Paths::Trace {
 public:
  [[gnu::noinline]] void add(const Link& link, const Nid& destination, const Rank& rank,
                             const Criteria& criteria) {
    states_.push_back({link.local.nid, link.next_hop.nid, destination});
    ranks_.push_back(rank);
    criteria_ = &criteria;
  }

  std::vector<control::PathState> explain() {
    const auto best = std::min_element(ranks_.begin(), ranks_.end());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      states_[i].chosen = &ranks_[i] == &*best;
      const auto differs = std::mismatch(best->begin(), best->end(), ranks_[i].begin()).first;
      if (states_[i].chosen) {
        states_[i].why = states_.size() == 1 ? "it is the only path" : "no path ranks higher";
      } else {
        states_[i].why = differs == best->end() ? its_turn : criteria_->at(differs - best->begin());
      }
    }
    return states_;
  }

 private:
  std::vector<control::PathState> states_;
  std::vector<Rank> ranks_;
  const Criteria* criteria_ = nullptr;
};

// Finds the paths that suit, and how long the message would take on each of them and on each net,
// in messages of the fastest link's time.
void Paths::survey(PeerView& view, const Wish& wish) {
  const std::int64_t fastest = fastest_pace(view);
  std::int64_t least = never;
  for (auto& net : view.nets) {
    net.health = net.local_health = 0;
    net.delay = never;
  }
  for (auto& path : view.paths) {
    const Link& link = *path.link;
    auto& net = view.nets[view.members[path.member].net];
    net.health = std::max(net.health, link.remote->health.get());
    if (link.local.link_up.get())
      net.local_health = std::max(net.local_health, link.local.health.get());
    path.suits = suits(view, path, wish);
    path.delay = never;
    if (!path.suits || is_failing(link) || link.unproven.get()) continue;
    const std::int64_t queued =
        link.queued_bytes.get() + link.credits.demand() * LinkLoad::bytes_per_message;
    const std::int64_t bytes = std::max(link.load.unfinished_bytes(), queued) + wish.size_bytes;
    path.delay = bytes / LinkLoad::bytes_per_message + 1;
    if (fastest != never) path.delay *= link.load.slowness(fastest, now());
    least = std::min(least, path.delay);
  }
  // Rails that are about as good take turns, so that equal ones carry equal shares.
  for (auto& path : view.paths) {
    if (path.delay == never) continue;
    if (path.delay <= std::min(even_delay_ratio * least, least + even_delay_gap))
      path.delay = least;
    auto& net = view.nets[view.members[path.member].net];
    net.delay = std::min(net.delay, path.delay);
  }
}

[[gnu::flatten]] const PeerView::Path* Paths::best_path(PeerView& view, const Wish& wish,
                                                        Trace* trace) {
  if (!view.has_paths) with_reserve([&] { build_paths(view); });
  if (view.paths.size() == 1 && trace == nullptr) {
    return suits(view, view.paths.front(), wish) ? &view.paths.front() : nullptr;
  }
  survey(view, wish);
  const auto least_delay_from = [&](const LocalNi& local) {
    std::int64_t least = never;
    for (const auto& path : view.paths) {
      if (&path.link->local == &local) least = std::min(least, path.delay);
    }
    return least;
  };
  // Gives each criterion to `weigh` in order, until that returns true. Most choices end early.
  const auto for_each_criterion = [&](auto weigh) {
    using Path = const PeerView::Path&;
    const auto member = [&](Path path) -> const auto& { return view.members[path.member]; };
    const auto net = [&](Path path) -> const auto& { return view.nets[member(path).net]; };
    const auto own_port = [&](Path path) -> const Port& {
      return *path.link->local.ports[worker_];
    };
    return weigh([](Path path) { return !path.link->local.link_up.get(); }) ||
           weigh([](Path path) { return is_failing(*path.link); }) ||
           weigh([](Path path) { return path.link->unproven.get(); }) ||
           weigh([&](Path path) { return -net(path).health; }) ||
           weigh([&](Path path) { return member(path).priorities.net; }) ||
           weigh([&](Path path) { return -net(path).local_health; }) ||
           weigh([](Path path) { return path.local_priorities.net; }) ||
           weigh([&](Path path) { return net(path).delay; }) ||
           weigh([&](Path path) { return age(net(path).last_used); }) ||
           weigh([](Path path) { return -path.link->local.health.get(); }) ||
           weigh([](Path path) { return path.local_priorities.nid; }) ||
           weigh([&](Path path) { return own_port(path).numa_distance; }) ||
           weigh([&](Path path) { return least_delay_from(path.link->local); }) ||
           weigh([](Path path) {
             const LocalNi& local = path.link->local;
             return local.ports[path.link->worker]->credits.demand() -
                    local.credits_per_worker.get();
           }) ||
           weigh([&](Path path) { return age(own_port(path).last_used); }) ||
           weigh([](Path path) { return -path.link->remote->health.get(); }) ||
           weigh([&](Path path) { return member(path).priorities.nid; }) ||
           weigh([](Path path) { return !path.preferred; }) ||
           weigh([](Path path) { return path.delay; }) ||
           weigh([&](Path path) { return age(member(path).last_used); });
  };
  const PeerView::Path* best = nullptr;
  for (const auto& path : view.paths) {
    if (!path.suits) continue;
    if (trace != nullptr) [[unlikely]] {
      Rank rank{};
      for_each_criterion([&, next = rank.begin()](auto value_of) mutable {
        *next++ = value_of(path);
        return false;
      });
      trace->add(*path.link, path.link->next_hop.nid, rank, path_criteria);
    }
    if (best == nullptr) {
      best = &path;
      continue;
    }
    for_each_criterion([&](auto value_of) {
      const auto own = value_of(path), rivals = value_of(*best);
      if (own < rivals) best = &path;
      return own != rivals;
    });
  }
  return best;
}

// A message that had no choice of NID does not take that NID's turn. Pings between large messages
// would otherwise send each of those the other way.
void Paths::mark_used(PeerView& view, const PeerView::Path& path, bool chose_nid) {
  path.link->local.ports[worker_]->last_used = ++uses_;
  auto& member = view.members[path.member];
  if (chose_nid) member.last_used = view.nets[member.net].last_used = uses_;
}

Choice Paths::choose_among(PeerView& view, Wish wish, Trace* trace) {
  const bool fixes_source = !view.multi_rail && !wish.any_source && wish.source == nullptr;
  if (fixes_source) {
    const LocalNi* fixed = view.ni->fixed_source.load(std::memory_order_relaxed);
    if (fixed != nullptr && fixed->ports[worker_]->is_open()) wish.source = fixed;
  }
  Choice choice;
  if (const auto* path = best_path(view, wish, trace)) {
    if (trace == nullptr) mark_used(view, *path, wish.reach != Reach::same_nid);
    const std::uint64_t cookie = view.id.pid == lustre_pid ? view.ni->cookie : path->link->cookie;
    choice = {path->link, &path->link->next_hop.nid, cookie, Errc::ok, view.paths.size() > 1};
  } else {
    choice = choose_route(view, wish, trace);
  }
  if (choice.link == nullptr) {
    if (wish.on_device && !view.paths.empty()) choice.error = Errc::not_supported;
    if (choice.unconfirmed == nullptr && wish.reach == Reach::any_nid && !wish.takes_unconfirmed) {
      choice.unconfirmed = unconfirmed_rail(view);
    }
    return choice;
  }
  if (fixes_source && wish.source == nullptr && trace == nullptr) {
    // Another worker may have chosen first, and then its choice holds.
    LocalNi* fixed = view.ni->fixed_source.load();
    const bool vacant = fixed == nullptr || !fixed->ports[worker_]->is_open();
    if (!vacant || !view.ni->fixed_source.compare_exchange_strong(fixed, &choice.link->local)) {
      return choose_among(view, wish, trace);
    }
  }
  return choice;
}

bool Paths::is_open(const RouteEntry& entry, const Wish& wish) {
  if (!entry.route->alive.get()) return false;
  if (wish.steering == nullptr) return true;
  const Nid& gateway = entry.gateway->id.nid;
  return gateway != wish.steering->avoid &&
         (wish.steering->through.is_any() || gateway == wish.steering->through);
}

// The NID that was named, while there is a way to it: the last hop knows the rails better. Another
// is a candidate unless it has just failed to answer.
PeerView::Member* Paths::best_routed_member(PeerView& view, const Wish& wish) {
  PeerView::Member* best = nullptr;
  Rank best_rank{};
  for (auto& member : view.members) {
    const PeerNi& ni = *member.ni;
    const bool named = &ni == view.ni;
    if (!within_reach(view, member, wish.reach) ||
        (named && wish.steering != nullptr && wish.steering->other_nid) ||
        (!named && !member.usable && !member.hopeful && is_freshly_checked(ni, now()))) {
      continue;
    }
    const auto& routes = routes_to(ni.nid.net());
    if (routes.empty()) continue;
    int doubt = 3;  // No route is open.
    for (const RouteEntry& entry : routes) {
      if (is_open(entry, wish)) doubt = std::min(doubt, entry.doubt(ni.nid));
    }
    const Rank rank{doubt < 2 ? 0 : doubt, !ni.up.get(), member.priorities.net,
                    member.priorities.nid, !named,       !member.usable};
    if (best == nullptr || rank < best_rank) {
      best = &member;
      best_rank = rank;
    }
  }
  return best;
}

Choice Paths::choose_route(PeerView& view, const Wish& wish, Trace* trace) {
  PeerView::Member* member = best_routed_member(view, wish);
  if (member == nullptr) return {.error = Errc::no_route};
  if (member->ni != view.ni && !wish.takes_unconfirmed &&
      !(member->usable && is_freshly_checked(*member->ni, now()))) {
    return {.error = Errc::unreachable, .unconfirmed = member->ni};
  }
  auto& routes = routes_to(member->ni->nid.net());
  const NidList& preferred = member->preferred_gateways;
  const Wish first_hop{wish.source, Reach::same_net, true, wish.on_device, wish.size_bytes};

  std::int64_t fastest = never;
  for (const RouteEntry& entry : routes) {
    if (entry.route->alive.get()) fastest = std::min(fastest, fastest_pace(*entry.gateway));
  }
  RouteEntry* best = nullptr;
  const PeerView::Path* best_hop = nullptr;
  Rank best_rank{};
  for (RouteEntry& entry : routes) {
    PeerView& gateway = *entry.gateway;
    if (!is_open(entry, wish) ||
        !(is_current(gateway) || with_reserve([&] { return refresh(gateway); })))
      continue;
    const auto* hop = gateway.ni != nullptr ? best_path(gateway, first_hop, nullptr) : nullptr;
    if (hop == nullptr) continue;
    const Link& link = *hop->link;
    const auto& config = entry.route->config;
    const Rank rank{
        is_failing(link) || !link.local.link_up.get(),
        entry.doubt(member->ni->nid),
        link.unproven.get(),
        std::find(preferred.begin(), preferred.end(), config.gateway) == preferred.end(),
        config.priority,
        std::max(config.hops, 1),
        -link.remote->health.get(),
        (link.load.unfinished_bytes() + wish.size_bytes + 1) * link.load.slowness(fastest, now()),
        link.queued_bytes.get(),
        link.credits.demand(),
        age(entry.last_used)};
    if (trace != nullptr) trace->add(link, member->ni->nid, rank, route_criteria);
    if (best == nullptr || rank < best_rank) {
      best = &entry;
      best_hop = hop;
      best_rank = rank;
    }
  }
  if (best == nullptr) return {.error = Errc::unreachable};
  if (trace == nullptr) {
    mark_used(*best->gateway, *best_hop, true);
    if (wish.steering == nullptr) best->last_used = uses_;
  }
  return {best_hop->link,
          &member->ni->nid,
          view.ni->cookie,
          Errc::ok,
          routes.size() > 1 || best->gateway->paths.size() > 1 || view.members.size() > 1,
          &best->gateway->id.nid,
          nullptr,
          best->gateway->instance == 0};
}

PeerNi* Paths::unconfirmed_rail(PeerView& view) {
  if (!view.has_paths) with_reserve([&] { build_paths(view); });
  for (const auto& path : view.paths) {
    const Link& link = *path.link;
    if (view.members[path.member].hopeful && !link.suspect.get() && link.local.link_up.get()) {
      return link.remote;
    }
  }
  return nullptr;
}

bool Paths::has_alternative(const Link& link) {
  PeerView* peer = view(link.next_hop);
  if (peer == nullptr || peer->ni == nullptr) return false;
  if (!peer->has_paths) with_reserve([&] { build_paths(*peer); });
  const auto is_sound_other = [&](const PeerView::Path& path) {
    const auto& member = peer->members[path.member];
    return path.link != &link && (member.usable || member.hopeful) && !is_failing(*path.link) &&
           path.link->local.link_up.get();
  };
  if (peer->multi_rail && std::any_of(peer->paths.begin(), peer->paths.end(), is_sound_other)) {
    return true;
  }
  const std::lock_guard lock{node_.network.mutex};
  return link.remote->peer &&
         with_reserve([&] { return node_.network.routes.has_stand_in(*link.remote->peer); });
}

bool Paths::is_dead_end(const Link& link, Net net) {
  bool other_is_up = false;
  for (const RouteEntry& entry : routes_to(net)) {
    if (!entry.route->alive.get()) continue;
    PeerView& gateway = *entry.gateway;
    if (!is_current(gateway) && !with_reserve([&] { return refresh(gateway); })) continue;
    if (std::any_of(gateway.members.begin(), gateway.members.end(),
                    [&](const auto& member) { return member.ni == link.remote; })) {
      return false;
    }
    other_is_up = true;
  }
  return other_is_up;
}

Result<std::vector<control::PathState>> Paths::trace(const Nid& destination) {
  PeerView* peer = view({destination});
  if (peer == nullptr) return Errc::limit_reached;
  if (peer->ni == nullptr) {
    return std::vector<control::PathState>{
        {Nid::loopback(), destination, destination, true, "it is this node's own NID"}};
  }
  Trace trace;
  const Choice choice = choose_among(*peer, {}, &trace);
  if (choice.link != nullptr) return trace.explain();
  return node_.network.explain_no_path(destination, choice.error);
}

}  // namespace ulnet::core
