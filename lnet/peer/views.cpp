// Keeps a worker's views of peers and routes up to date.
#include "lnet/node/node.hpp"
#include "lnet/peer/paths.hpp"

namespace ulnet::core {

void Paths::invalidate() {
  ++generation_;
  routes_.clear();
}

PeerView* Paths::find_or_add(const ProcessId& id) {
  if (const auto found = views_.find(id); found != views_.end()) return found->second.get();
  if (views_.size() == max_views) return nullptr;
  auto view = std::make_unique<PeerView>();
  view->id = id;
  view->addressee_tag = wire::addressee_tag(id.nid);
  view->salt = node_.draw_secret() >> wire::sequence_shift;
  view->next_get_number = view->next_put_number = node_.draw_secret() >> wire::sequence_shift;
  return views_.emplace(id, std::move(view)).first->second.get();
}

bool Paths::refresh(PeerView& view) {
  return with_reserve([&] { return read_peer(view); });
}

bool Paths::read_peer(PeerView& view) {
  Network& network = node_.network;
  const std::lock_guard lock{network.mutex};
  auto nids = std::make_shared<NidList>();
  std::vector<std::uint64_t> cookies;
  if (view.generation == 0) node_.forgetting.note_growth();
  view.has_paths = view.has_one_path = view.is_former_name = false;
  view.instance = 0;
  view.paths.clear();
  if (view.id.pid == lustre_pid && network.names_this_node(view.id.nid)) {
    for (const LocalNi* local : network.interfaces) nids->push_back(local->nid);
    view.ni = nullptr;
    view.primary = view.id.nid == Nid::loopback() ? view.id.nid : nids->at(1);
    view.discovered = true;
  } else {
    PeerNi* ni = network.peers.find_or_add(view.id.nid);
    if (ni == nullptr) return false;
    // Any other PID is one process at one address: it has no other NIDs, and answers no ping.
    const bool full_node = view.id.pid == lustre_pid;
    const Peer& peer = *ni->peer;
    if (view.ni != ni) view.kept.push_back(ni->shared_from_this());
    view.ni = ni;
    view.version = ni->version.get();
    view.primary = ni->nid;
    view.multi_rail = full_node && peer.multi_rail;
    view.discovered = !full_node || node_.discovery.is_ready(*ni);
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
void Paths::read_identity(PeerView& view, const PeerNi& ni, NidList& nids) {
  const Network& network = node_.network;
  const Peer& peer = *ni.peer;
  const bool is_disowned = peer.configured && !ni.rival.is_any();
  if (!is_disowned && node_.membership.may_name_peer(ni)) view.instance = peer.answer.instance;
  view.is_former_name = ni.former;
  view.is_disputed = !ni.rival.is_any();
  if (is_disowned) {
    // It speaks for the node that answers there, if that node lists it.
    const PeerNi* owner = network.peers.find(ni.rival);
    if (owner != nullptr && !owner->peer->configured && owner->vouched &&
        owner->peer->answer.lists(ni.nid) &&
        network.is_protected(owner->nid.net()) == network.is_protected(ni.nid.net())) {
      view.primary = owner->peer->primary;
      for (const PeerNi* each : owner->peer->nis) nids.push_back(each->nid);
    }
  }
  if (is_disowned || !node_.membership.is_attributed(ni)) return nids.push_back(ni.nid);
  const bool is_protected = network.is_protected(ni.nid.net());
  const auto belongs = [&](const PeerNi* each) {
    return node_.membership.is_attributed(*each) && !(peer.configured && !each->rival.is_any()) &&
           network.is_protected(each->nid.net()) == is_protected;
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

TimePoint Paths::now() const { return node_.workers[worker_]->now(); }

Link& Paths::add_arrival(PeerView& view, LocalNi& local) {
  const std::lock_guard lock{node_.network.mutex};
  Link& link = node_.network.peers.link(local, *view.ni, view.id.pid);
  view.kept.push_back(link.shared_from_this());
  return *view.arrivals.emplace_back(&link);
}

void Paths::build_paths(PeerView& view) {
  Network& network = node_.network;
  const std::lock_guard lock{network.mutex};
  view.paths.clear();
  view.members.clear();
  view.nets.clear();
  view.has_paths = true;
  view.ni->addressed = true;

  const auto keep = [&](std::shared_ptr<const void> record) {
    if (std::find(view.kept.begin(), view.kept.end(), record) == view.kept.end()) {
      view.kept.push_back(std::move(record));
    }
  };
  const bool is_protected = network.is_protected(view.ni->nid.net());
  const auto add_member = [&](PeerNi& ni, bool former) {
    if (network.is_protected(ni.nid.net()) != is_protected) return;
    keep(ni.shared_from_this());
    PeerView::Member member{&ni, peer_priorities(network.policies, ni.nid), former};
    member.usable = &ni == view.ni || (ni.confirmed && !node_.membership.is_disputed(ni));
    member.hopeful = !member.usable && !ni.confirmed && !ni.check_failed;
    const Net net = ni.nid.net();
    while (member.net < view.nets.size() && view.nets[member.net].net != net) ++member.net;
    if (member.net == view.nets.size()) view.nets.push_back({net});
    for (const auto& route : network.routes.to(net)) {
      if (prefers_gateway(network.policies, ni.nid, route->config.gateway)) {
        member.preferred_gateways.push_back(route->config.gateway);
      }
    }
    for (LocalNi* local : network.interfaces) {
      if (local->nid.net() != net || local->nid.is_large() != ni.nid.is_large() ||
          local->is_protected.get() != is_protected) {
        continue;
      }
      Link& link = network.peers.link(*local, ni, view.id.pid);
      keep(link.shared_from_this());
      view.paths.push_back({&link, static_cast<std::uint32_t>(view.members.size()),
                            local_priorities(network.policies, local->nid),
                            prefers_source(network.policies, ni.nid, local->nid)});
    }
    view.members.push_back(std::move(member));
  };

  const Peer* peer = view.ni->peer.get();
  if (!view.multi_rail || peer == nullptr || !node_.membership.may_name_peer(*view.ni) ||
      (peer->configured && !view.ni->rival.is_any())) {
    return add_member(*view.ni, false);
  }
  for (PeerNi* ni : peer->nis) add_member(*ni, false);
  if (std::find(peer->nis.begin(), peer->nis.end(), view.ni) == peer->nis.end()) {
    add_member(*view.ni, true);
  }
  view.has_one_path = view.paths.size() == 1 && view.members.size() == 1;
  node_.discovery.confirm_rails(*peer);
}

std::vector<Paths::RouteEntry>& Paths::routes_to(Net net) {
  if (const auto found = routes_.find(net); found != routes_.end()) return found->second;
  return with_reserve([&]() -> std::vector<RouteEntry>& {
    const std::lock_guard lock{node_.network.mutex};
    std::vector<RouteEntry> entries;
    for (const auto& route : node_.network.routes.to(net)) {
      PeerView* gateway = find_or_add({route->config.gateway});
      if (gateway == nullptr) continue;
      gateway->is_gateway = true;
      entries.push_back({route, gateway, route->unreached, now()});
    }
    return routes_[net] = std::move(entries);
  });
}

bool Paths::is_trial_due(const Choice& choice) {
  for (RouteEntry& entry : routes_to(choice.destination->net())) {
    if (entry.gateway->id.nid != *choice.gateway) continue;
    if (now() - entry.last_trial < std::chrono::seconds{1}) return false;
    entry.last_trial = now();
    return true;
  }
  return false;
}

void Paths::for_each_next_hop(PeerView& view, const std::function<void(Link&)>& visit) {
  const auto visit_paths = [&](const PeerView& hop) {
    for (const auto& path : hop.paths) visit(*path.link);
  };
  if (is_neighbour(view)) return visit_paths(view);
  for (const RouteEntry& entry : routes_to(view.id.nid.net())) visit_paths(*entry.gateway);
}

bool Paths::is_gateway_to(const PeerView& last_hop, Net net) {
  const auto& routes = routes_to(net);
  return std::any_of(routes.begin(), routes.end(), [&](const RouteEntry& entry) {
    return std::find(last_hop.nids->begin(), last_hop.nids->end(), entry.gateway->id.nid) !=
           last_hop.nids->end();
  });
}

}  // namespace ulnet::core
