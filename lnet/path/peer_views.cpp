#include "lnet/path/peer_views.hpp"

#include <numeric>

namespace ulnet::core {

namespace {

template <class Record>
void keep(std::vector<std::shared_ptr<Record>>& kept, Record& record) {
  auto held = record.shared_from_this();
  if (std::ranges::count(kept, held) == 0) kept.push_back(std::move(held));
}

bool points_at(const PeerView& view, const Link& link) {
  return std::ranges::count(view.paths, &link, &PeerView::Path::link) != 0 ||
         std::ranges::any_of(view.arrivals,
                             [&](const WorkerLink* part) { return &part->link == &link; });
}

bool is_forwarding_to(const PeerView& view) {
  return view.forward_share && std::ranges::any_of(view.forward_share->buffers, &Credits::demand);
}

// Whether the one path ranks above the other when both are healthy and idle.
bool outranks(const PeerView& view, const PeerView::Path& one, const PeerView::Path& other,
              unsigned worker) {
  const auto net_rank = [&](const PeerView::Path& path) {
    return std::pair{view.members[path.member].priorities.net, path.local_priorities.net};
  };
  const auto rank_within_net = [&](const PeerView::Path& path) {
    return std::tuple{path.local_priorities.nid, path.link->local.ports[worker]->numa_distance,
                      view.members[path.member].priorities.nid, !path.preferred};
  };
  if (view.members[one.member].net != view.members[other.member].net)
    return net_rank(one) < net_rank(other);
  return rank_within_net(one) < rank_within_net(other);
}

// The nets take turns, and within each net its paths do.
void find_equal_paths(PeerView& view, unsigned worker) {
  constexpr std::size_t most_paths = 64, most_rounds = 64;  // Beyond these, each message is ranked.
  if (view.paths.size() > most_paths) return;
  const auto is_usable = [&](const PeerView::Path& path) {
    return view.members[path.member].usable && !view.members[path.member].former;
  };
  std::map<std::uint32_t, std::vector<const PeerView::Path*>> by_net;
  for (const auto& path : view.paths) {
    const auto is_better = [&](const auto& other) {
      return is_usable(other) && outranks(view, other, path, worker);
    };
    if (is_usable(path) && std::ranges::none_of(view.paths, is_better))
      by_net[view.members[path.member].net].push_back(&path);
  }
  std::size_t rounds = 1;
  for (const auto& [net, paths] : by_net) rounds = std::lcm(rounds, paths.size());
  for (std::size_t round = 0; round < rounds && rounds <= most_rounds; ++round) {
    for (const auto& [net, paths] : by_net) view.equal_paths.push_back(paths[round % paths.size()]);
  }
}

}  // namespace

void PeerViews::invalidate() {
  generation_ = network_.peers_generation();
  routes_.clear();
}

bool PeerViews::find_other(const ProcessId& id) {
  const auto found = views_.find(id);
  if (found == views_.end()) return false;
  recent_ = found->second.get();
  recent_->used = true;
  return true;
}

// Anyone can make this node meet new peers, so a new one does not get the reserve of memory.
PeerView* PeerViews::add_or_refresh(const ProcessId& id) {
  shortage_ = Errc::limit_reached;
  if (recent_ != nullptr && recent_->id == id && recent_->generation != 0)
    return refresh(*recent_) ? recent_ : nullptr;
  PeerView* view = nullptr;
  const bool had_memory = if_memory_allows([&] {
    PeerView* added = find_or_add(id);
    if (added != nullptr && read_peer(*added)) view = added;
  });
  if (!had_memory) shortage_ = Errc::no_memory;
  if (view != nullptr) view->used = true;
  return view;
}

PeerView* PeerViews::find_or_add(const ProcessId& id) {
  if (const auto found = views_.find(id); found != views_.end()) return found->second.get();
  if (views_.size() == max_views) return nullptr;
  auto view = std::make_unique<PeerView>();
  view->id = id;
  view->addressee_tag = wire::addressee_tag(id.nid);
  view->salt = loop_.runtime.draw_secret() >> wire::sequence_shift;
  view->next_get_number = view->next_put_number =
      loop_.runtime.draw_secret() >> wire::sequence_shift;
  return views_.emplace(id, std::move(view)).first->second.get();
}

bool PeerViews::refresh(PeerView& view) {
  return with_reserve([&] { return read_peer(view); });
}

bool PeerViews::read_peer(PeerView& view) {
  const std::lock_guard lock{network_.mutex};
  auto nids = std::make_shared<NidList>();
  std::vector<std::uint64_t> cookies;
  if (view.generation == 0) sweeper_.note_growth();
  view.has_paths = view.has_one_path = view.takes_straight = view.is_former_name = false;
  view.instance = 0;
  view.paths.clear();
  view.equal_paths.clear();
  if (view.id.pid == lustre_pid && network_.names_this_node(view.id.nid)) {
    for (const LocalNi* local : network_.interfaces) nids->push_back(local->nid);
    view.ni = nullptr;
    view.primary = view.id.nid == Nid::loopback() ? view.id.nid : nids->at(1);
    view.discovered = true;
  } else {
    PeerNi* ni = network_.peers.find_or_add(view.id.nid);
    if (ni == nullptr) return false;
    // Any other PID is one process at one address: it has no other NIDs, and answers no ping.
    const bool full_node = view.id.pid == lustre_pid;
    const Peer& peer = *ni->peer;
    keep(view.kept_nis, *ni);
    view.ni = ni;
    view.version = ni->version.get();
    view.primary = ni->nid;
    view.multi_rail = full_node && peer.multi_rail;
    view.discovered = !full_node || discovery_.is_ready(*ni);
    if (full_node) {
      read_identity(view, *ni, *nids);
      for (const auto* nis : {&peer.nis, &peer.former_nis}) {
        for (const PeerNi* each : *nis) cookies.push_back(each->cookie);
      }
    }
  }
  view.nids = std::move(nids);
  view.cookies = std::move(cookies);
  view.generation = generation_;
  return true;
}

// Who the messages from this NID are from, and who those for it are for.
void PeerViews::read_identity(PeerView& view, const PeerNi& ni, NidList& nids) {
  const Peer& peer = *ni.peer;
  const bool is_disowned = peer.configured && !ni.rival.is_any();
  if (!is_disowned && membership_.may_name_peer(ni)) view.instance = peer.answer.instance;
  view.is_former_name = ni.former;
  view.is_disputed = !ni.rival.is_any();
  if (is_disowned) {
    // It speaks for the node that answers there, if that node lists it.
    const PeerNi* owner = network_.peers.find(ni.rival);
    if (owner != nullptr && !owner->peer->configured && owner->vouched &&
        owner->peer->answer.lists(ni.nid) &&
        network_.is_protected(owner->nid.net()) == network_.is_protected(ni.nid.net())) {
      view.primary = owner->peer->primary;
      for (const PeerNi* each : owner->peer->nis) nids.push_back(each->nid);
    }
  }
  if (is_disowned || !membership_.is_attributed(ni)) return nids.push_back(ni.nid);
  const bool is_protected = network_.is_protected(ni.nid.net());
  const auto belongs = [&](const PeerNi* each) {
    return membership_.is_attributed(*each) && !(peer.configured && !each->rival.is_any()) &&
           network_.is_protected(each->nid.net()) == is_protected;
  };
  for (const auto* nis : {&peer.nis, &peer.former_nis}) {
    for (const PeerNi* each : *nis) {
      if (belongs(each)) nids.push_back(each->nid);
    }
  }
  // A NID that is down and has never answered could not be used as a name.
  const auto first = std::find_if(peer.nis.begin(), peer.nis.end(), [&](const PeerNi* each) {
    return belongs(each) &&
           (peer.configured ? each->nid == peer.primary : each->vouched || each->up.get());
  });
  if (first != peer.nis.end()) view.primary = (*first)->nid;
}

WorkerLink& PeerViews::add_arrival(PeerView& view, LocalNi& local) {
  return with_reserve([&]() -> WorkerLink& {
    const std::lock_guard lock{network_.mutex};
    Link& link = network_.peers.link(local, *view.ni, view.id.pid);
    keep(view.kept_links, link);
    WorkerLink& part = *view.arrivals.emplace_back(&link.part_of(loop_.index));
    part.view = &view;
    return part;
  });
}

void PeerViews::build_paths(PeerView& view) {
  with_reserve([&] { read_paths(view); });
  view.has_paths = true;
  view.batch = 0;
  Link* only = view.has_one_path ? view.paths.front().link : nullptr;
  view.batch_link = only != nullptr && only->worker == loop_.index ? &only->home : nullptr;
  // On several rails, only a ulnet node can know the copy of a PUT that has had to change its rail.
  view.takes_straight = view.discovered &&
                        (view.has_one_path ||
                         (view.instance != 0 && !view.is_former_name && !view.equal_paths.empty()));
}

void PeerViews::read_paths(PeerView& view) {
  const std::lock_guard lock{network_.mutex};
  view.paths.clear();
  view.equal_paths.clear();
  view.members.clear();
  view.nets.clear();
  view.ni->addressed = true;

  const Peer* peer = view.ni->peer.get();
  if (!view.multi_rail || peer == nullptr || !membership_.may_name_peer(*view.ni) ||
      (peer->configured && !view.ni->rival.is_any())) {
    add_member(view, *view.ni, false);
    if (view.multi_rail || view.paths.size() != 1) return;
    LocalNi& only_source = view.paths.front().link->local;
    view.ni->reached(only_source);
    view.has_one_path = view.ni->fixed_source == &only_source;
    return;
  }
  for (PeerNi* ni : peer->nis) add_member(view, *ni, false);
  if (std::ranges::count(peer->nis, view.ni) == 0) add_member(view, *view.ni, true);
  view.has_one_path = view.paths.size() == 1 && view.members.size() == 1;
  if (!view.has_one_path) find_equal_paths(view, loop_.index);
  discovery_.confirm_rails(*peer);
}

void PeerViews::add_member(PeerView& view, PeerNi& ni, bool former) {
  const bool is_protected = network_.is_protected(view.ni->nid.net());
  const Net net = ni.nid.net();
  if (network_.is_protected(net) != is_protected) return;
  keep(view.kept_nis, ni);
  PeerView::Member member{&ni, peer_priorities(network_.policies, ni.nid), former};
  member.usable = &ni == view.ni || (ni.confirmed && !membership_.is_disputed(ni));
  member.hopeful = !member.usable && !ni.confirmed && !ni.check_failed;
  while (member.net < view.nets.size() && view.nets[member.net].net != net) ++member.net;
  if (member.net == view.nets.size()) view.nets.push_back({net});
  for (const auto& route : network_.routes.to(net)) {
    if (prefers_gateway(network_.policies, ni.nid, route->config.gateway)) {
      member.preferred_gateways.push_back(route->config.gateway);
    }
  }
  for (LocalNi* local : network_.interfaces) {
    if (local->nid.net() != net || local->nid.is_large() != ni.nid.is_large() ||
        local->is_protected.get() != is_protected) {
      continue;
    }
    Link& link = network_.peers.link(*local, ni, view.id.pid);
    keep(view.kept_links, link);
    view.paths.push_back({&link, static_cast<std::uint32_t>(view.members.size()),
                          local_priorities(network_.policies, local->nid),
                          prefers_source(network_.policies, ni.nid, local->nid)});
  }
  view.members.push_back(std::move(member));
}

std::vector<RouteView>& PeerViews::routes_to(Net net) {
  if (const auto found = routes_.find(net); found != routes_.end()) return found->second;
  return with_reserve([&]() -> std::vector<RouteView>& {
    const std::lock_guard lock{network_.mutex};
    std::vector<RouteView> entries;
    for (const auto& route : network_.routes.to(net)) {
      PeerView* gateway = find_or_add({route->config.gateway});
      if (gateway == nullptr) continue;
      gateway->is_gateway = true;
      entries.push_back({route, gateway, route->unreached, loop_.now()});
    }
    return routes_[net] = std::move(entries);
  });
}

void PeerViews::note_sighting(const PeerView& client, const Link& router) {
  const TimePoint now = loop_.now();
  const auto is_known = [&](const ClientRoutes::Sighting& each) {
    return each.router == router.next_hop.nid && now - each.time < sighting_interval;
  };
  if (std::ranges::any_of(client.sightings, is_known)) return;
  network_.client_routes.add(client.id, {router.next_hop.nid, &router.local, now});
  client.sightings.clear();
  sightings(client);
}

const ClientRoutes::Sightings& PeerViews::sightings(const PeerView& client) {
  if (client.sightings.empty() || loop_.now() - client.sightings_read >= sighting_interval) {
    client.sightings = network_.client_routes.find(client.id);
    client.sightings_read = loop_.now();
  }
  return client.sightings;
}

void PeerViews::for_each_next_hop(PeerView& view, const std::function<void(Link&)>& visit) {
  const auto visit_paths = [&](const PeerView& hop) {
    for (const auto& path : hop.paths) visit(*path.link);
  };
  if (!paths(view).empty()) return visit_paths(view);
  for (const RouteView& entry : routes_to(view.id.nid.net())) visit_paths(*entry.gateway);
}

std::size_t PeerViews::forget_idle() {
  recent_ = nullptr;
  const auto is_in_use = [&](Link& link) {
    bool in_use = false;
    link.for_each_part([&](unsigned worker, const WorkerLink& part) {
      in_use |= worker == loop_.index &&
                (part.arrivals_in_progress != 0 || !part.operations.empty() || part.offers_bulk);
    });
    return in_use;
  };
  boost::unordered::erase_if(views_, [&](const auto& entry) {
    PeerView& view = *entry.second;
    if (view.is_gateway || is_forwarding_to(view)) return false;
    if (std::exchange(view.used, false) || view.discovery_asked || view.unanswered != 0 ||
        std::ranges::any_of(view.kept_links, [&](const auto& link) { return is_in_use(*link); })) {
      if (!view.has_paths) view.members.clear();
      std::erase_if(view.kept_links,
                    [&](const auto& link) { return !points_at(view, *link) && !is_in_use(*link); });
      std::erase_if(view.kept_nis, [&](const auto& ni) {
        return ni.get() != view.ni &&
               std::ranges::count(view.members, ni.get(), &PeerView::Member::ni) == 0;
      });
      return false;
    }
    for (WorkerLink* part : view.arrivals) {
      part->attach(nullptr);
      part->view = nullptr;
    }
    return true;
  });
  return views_.size();
}

}  // namespace ulnet::core
