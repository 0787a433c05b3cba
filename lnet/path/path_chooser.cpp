// Chooses a path. Each candidate gets a list of numbers, lower being better, and the first
// position at which two lists differ decides.
#include "lnet/path/path_chooser.hpp"

#include <limits>

#include <ulnet/support/format.hpp>

namespace ulnet::core {
namespace {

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
    "the client has not lately been heard through it",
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

bool is_failing(const Link& link) { return link.suspect.get() || link.is_next_hop_down(); }

bool within_reach(const PeerView& view, const PeerView::Member& member, Reach reach) {
  if (reach == Reach::same_nid) return member.ni == view.ni;
  return !member.former && (reach == Reach::any_nid || member.ni->nid.net() == view.id.nid.net());
}

bool suits(const PeerView& view, const PeerView::Path& path, const PathNeeds& needs) {
  const LocalNi& local = path.link->local;
  const auto& member = view.members[path.member];

  return within_reach(view, member, needs.reach) &&
         (member.usable || (needs.takes_unconfirmed && needs.steering != nullptr)) &&
         (needs.steering == nullptr || needs.steering->through.is_any()) &&
         (needs.source == nullptr || needs.source == &local) &&
         (!needs.on_device || local.carries_device_memory.get());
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

bool is_open(const RouteView& entry, const PathNeeds& needs) {
  if (!entry.route->alive.get()) return false;
  if (needs.steering == nullptr) return true;
  const Nid& gateway = entry.gateway->id.nid;
  return gateway != needs.steering->avoid &&
         (needs.steering->through.is_any() || gateway == needs.steering->through);
}

// 0 if a client has used the gateway about as lately as any other, or is not known to use any.
std::int64_t silence_through(const PeerView& gateway, const ClientRoutes::Sightings& sightings) {
  for (const auto& each : sightings) {
    if (each.router != gateway.id.nid && std::ranges::count(*gateway.nids, each.router) == 0)
      continue;
    return (sightings.front().time - each.time) / (4 * PeerViews::sighting_interval);
  }
  return sightings.empty() ? 0 : never;
}

}  // namespace

// Collects the candidates of one choice, to explain it.
class PathChooser::Trace {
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
void PathChooser::survey(PeerView& view, const PathNeeds& needs) {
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
    path.suits = suits(view, path, needs);
    path.delay = never;
    if (!path.suits || is_failing(link) || link.unproven.get()) continue;
    const auto [queued_bytes, sends] = link.backlog();
    const std::int64_t queued = queued_bytes + sends * LinkLoad::bytes_per_message;
    const std::int64_t bytes = std::max(link.load.unfinished_bytes(), queued) + needs.size_bytes;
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

[[gnu::flatten]] const PeerView::Path* PathChooser::best_path(PeerView& view,
                                                              const PathNeeds& needs,
                                                              Trace* trace) {
  views_.paths(view);
  if (view.paths.size() == 1 && trace == nullptr) {
    return suits(view, view.paths.front(), needs) ? &view.paths.front() : nullptr;
  }
  const bool is_small_and_free = needs.size_bytes < LinkLoad::bytes_per_message &&
                                 needs.reach == Reach::any_nid && needs.source == nullptr &&
                                 needs.steering == nullptr && !needs.on_device && !needs.any_source;
  if (is_small_and_free && trace == nullptr && !view.equal_paths.empty()) {
    if (const auto* path = take_turn(view);
        path != nullptr && path->link->home.credits.demand() == 0)
      return path;
  }
  survey(view, needs);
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
      return *path.link->local.ports[loop_.index];
    };
    return weigh([](Path path) { return !path.link->local.link_up.get(); }) ||
           weigh([](Path path) { return is_failing(*path.link); }) ||
           weigh([](Path path) { return path.link->unproven.get(); }) ||
           weigh([&](Path path) { return -net(path).health; }) ||
           weigh([&](Path path) { return member(path).priorities.net; }) ||
           weigh([&](Path path) { return -net(path).local_health; }) ||
           weigh([](Path path) { return path.local_priorities.net; }) ||
           weigh([&](Path path) { return net(path).delay; }) ||
           weigh([&](Path path) { return net(path).last_use.by(needs.size_bytes); }) ||
           weigh([](Path path) { return -path.link->local.health.get(); }) ||
           weigh([](Path path) { return path.local_priorities.nid; }) ||
           weigh([&](Path path) { return own_port(path).numa_distance; }) ||
           weigh([&](Path path) { return least_delay_from(path.link->local); }) ||
           weigh([](Path path) {
             const LocalNi& local = path.link->local;
             return local.ports[path.link->worker]->credits.demand() -
                    local.credits_per_worker.get();
           }) ||
           weigh([&](Path path) { return own_port(path).last_use.by(needs.size_bytes); }) ||
           weigh([](Path path) { return -path.link->remote->health.get(); }) ||
           weigh([&](Path path) { return member(path).priorities.nid; }) ||
           weigh([](Path path) { return !path.preferred; }) ||
           weigh([](Path path) { return path.delay; }) ||
           weigh([&](Path path) { return member(path).last_use.by(needs.size_bytes); });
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

// A message that had no choice of NID does not take that NID's turn.
void PathChooser::mark_used(PeerView& view, const PeerView::Path& path, const PathNeeds& needs) {
  path.link->local.ports[loop_.index]->last_use.set(needs.size_bytes, ++uses_);
  if (needs.reach == Reach::same_nid) return;
  auto& member = view.members[path.member];
  member.last_use.set(needs.size_bytes, uses_);
  view.nets[member.net].last_use.set(needs.size_bytes, uses_);
}

// A user process can be reached only from an NI that it has dialled, or that its router has used.
const LocalNi* PathChooser::source_for_client(PeerView& view) {
  for (const auto& path : views_.paths(view)) {
    const Link& link = *path.link;
    if (!link.report_next_arrival.get() && link.local.link_up.get()) return &link.local;
  }
  if (!view.paths.empty()) return nullptr;
  const auto& sightings = views_.sightings(view);
  if (sightings.empty()) return nullptr;
  const LocalNi* local = sightings.front().local;
  return local->ports[loop_.index]->is_open() && local->link_up.get() ? local : nullptr;
}

Choice PathChooser::choose_among(PeerView& view, PathNeeds needs, Trace* trace) {
  if (view.id.pid != lustre_pid && needs.source == nullptr) needs.source = source_for_client(view);
  const bool fixes_source = !view.multi_rail && !needs.any_source && needs.source == nullptr;
  if (fixes_source) {
    const LocalNi* fixed = view.ni->fixed_source.load(std::memory_order_acquire);
    if (fixed != nullptr && fixed->ports[loop_.index]->is_open()) needs.source = fixed;
  }
  Choice choice;
  if (const auto* path = best_path(view, needs, trace)) {
    if (trace == nullptr) mark_used(view, *path, needs);
    const std::uint64_t cookie = view.id.pid == lustre_pid ? view.ni->cookie : path->link->cookie;
    choice = {path->link, &path->link->next_hop.nid, cookie, Errc::ok, view.paths.size() > 1};
  } else {
    choice = choose_route(view, needs, trace);
  }
  if (choice.link == nullptr) {
    if (needs.on_device && !view.paths.empty()) choice.error = Errc::not_supported;
    if (choice.unconfirmed == nullptr && needs.reach == Reach::any_nid &&
        !needs.takes_unconfirmed) {
      choice.unconfirmed = unconfirmed_rail(view);
    }
    return choice;
  }
  if (fixes_source && needs.source == nullptr && trace == nullptr) {
    // Another worker may have chosen first, and then its choice holds.
    LocalNi* fixed = view.ni->fixed_source.load();
    const bool vacant = fixed == nullptr || !fixed->ports[loop_.index]->is_open();
    if (!vacant || !view.ni->fixed_source.compare_exchange_strong(fixed, &choice.link->local)) {
      return choose_among(view, needs, trace);
    }
  }
  return choice;
}

// The NID that was named, while there is a way to it: the last hop knows the rails better. Another
// is a candidate unless it has just failed to answer.
PeerView::Member* PathChooser::best_routed_member(PeerView& view, const PathNeeds& needs) {
  PeerView::Member* best = nullptr;
  Rank best_rank{};
  for (auto& member : view.members) {
    const PeerNi& ni = *member.ni;
    const bool named = &ni == view.ni;
    if (!within_reach(view, member, needs.reach) ||
        (named && needs.steering != nullptr && needs.steering->other_nid) ||
        (!named && !member.usable && !member.hopeful && is_freshly_checked(ni, now()))) {
      continue;
    }
    const auto& routes = views_.routes_to(ni.nid.net());
    if (routes.empty()) continue;
    int doubt = 3;  // No route is open.
    for (const RouteView& entry : routes) {
      if (is_open(entry, needs)) doubt = std::min(doubt, entry.doubt(ni.nid));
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

Choice PathChooser::choose_route(PeerView& view, const PathNeeds& needs, Trace* trace) {
  PeerView::Member* member = best_routed_member(view, needs);
  if (member == nullptr) return {.error = Errc::no_route};
  if (member->ni != view.ni && !needs.takes_unconfirmed &&
      !(member->usable && is_freshly_checked(*member->ni, now()))) {
    return {.error = Errc::unreachable, .unconfirmed = member->ni};
  }
  auto& routes = views_.routes_to(member->ni->nid.net());
  const NidList& preferred = member->preferred_gateways;
  const PathNeeds first_hop{needs.source, Reach::same_net, true, needs.on_device, needs.size_bytes};

  const auto& sightings = view.id.pid == lustre_pid ? view.sightings : views_.sightings(view);

  std::int64_t fastest = never;
  for (const RouteView& entry : routes) {
    if (entry.route->alive.get()) fastest = std::min(fastest, fastest_pace(*entry.gateway));
  }
  RouteView* best = nullptr;
  const PeerView::Path* best_hop = nullptr;
  Rank best_rank{};
  for (RouteView& entry : routes) {
    PeerView& gateway = *entry.gateway;
    if (!is_open(entry, needs) || !views_.make_current(gateway)) continue;
    const auto* hop = gateway.ni != nullptr ? best_path(gateway, first_hop, nullptr) : nullptr;
    if (hop == nullptr) continue;
    const Link& link = *hop->link;
    const auto& config = entry.route->config;
    const Rank rank{
        is_failing(link) || !link.local.link_up.get(),
        silence_through(gateway, sightings),
        entry.doubt(member->ni->nid),
        link.unproven.get(),
        std::find(preferred.begin(), preferred.end(), config.gateway) == preferred.end(),
        config.priority,
        std::max(config.hops, 1),
        -link.remote->health.get(),
        (link.load.unfinished_bytes() + needs.size_bytes + 1) * link.load.slowness(fastest, now()),
        link.backlog().first,
        link.backlog().second,
        entry.last_use.by(needs.size_bytes)};
    if (trace != nullptr) trace->add(link, member->ni->nid, rank, route_criteria);
    if (best == nullptr || rank < best_rank) {
      best = &entry;
      best_hop = hop;
      best_rank = rank;
    }
  }
  if (best == nullptr) return {.error = Errc::unreachable};
  if (trace == nullptr) {
    mark_used(*best->gateway, *best_hop, first_hop);
    if (needs.steering == nullptr) best->last_use.set(needs.size_bytes, uses_);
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

PeerNi* PathChooser::unconfirmed_rail(PeerView& view) {
  views_.paths(view);
  for (const auto& path : view.paths) {
    const Link& link = *path.link;
    if (view.members[path.member].hopeful && !link.suspect.get() && link.local.link_up.get()) {
      return link.remote;
    }
  }
  return nullptr;
}

bool PathChooser::has_alternative(const Link& link) {
  PeerView* peer = views_.view(link.next_hop);
  if (peer == nullptr || peer->ni == nullptr) return false;
  views_.paths(*peer);
  const auto is_sound_other = [&](const PeerView::Path& path) {
    const auto& member = peer->members[path.member];
    return path.link != &link && (member.usable || member.hopeful) && !is_failing(*path.link) &&
           path.link->local.link_up.get();
  };
  if (peer->multi_rail && std::any_of(peer->paths.begin(), peer->paths.end(), is_sound_other)) {
    return true;
  }
  const std::lock_guard lock{network_.mutex};
  return link.remote->peer &&
         with_reserve([&] { return network_.routes.has_stand_in(*link.remote->peer); });
}

bool PathChooser::is_dead_end(const Link& link, Net net) {
  bool other_is_up = false;
  for (const RouteView& entry : views_.routes_to(net)) {
    if (!entry.route->alive.get()) continue;
    PeerView& gateway = *entry.gateway;
    if (!views_.make_current(gateway)) continue;
    if (std::any_of(gateway.members.begin(), gateway.members.end(),
                    [&](const auto& member) { return member.ni == link.remote; })) {
      return false;
    }
    other_is_up = true;
  }
  return other_is_up;
}

bool PathChooser::is_trial_due(const Choice& choice) {
  for (RouteView& entry : views_.routes_to(choice.destination->net())) {
    if (entry.gateway->id.nid != *choice.gateway) continue;
    if (now() - entry.last_trial < std::chrono::seconds{1}) return false;
    entry.last_trial = now();
    return true;
  }
  return false;
}

bool PathChooser::is_gateway_to(const PeerView& last_hop, Net net) {
  const auto& routes = views_.routes_to(net);
  return std::any_of(routes.begin(), routes.end(), [&](const RouteView& entry) {
    return std::find(last_hop.nids->begin(), last_hop.nids->end(), entry.gateway->id.nid) !=
           last_hop.nids->end();
  });
}

Result<std::vector<control::PathState>> PathChooser::trace(const Nid& destination) {
  PeerView* peer = views_.view({destination});
  if (peer == nullptr) return views_.shortage();
  if (peer->ni == nullptr) {
    return std::vector<control::PathState>{
        {Nid::loopback(), destination, destination, true, "it is this node's own NID"}};
  }
  Trace trace;
  const Choice choice = choose_among(*peer, {}, &trace);
  if (choice.link != nullptr) return trace.explain();
  return network_.explain_no_path(destination, choice.error);
}

}  // namespace ulnet::core
