#include "lnet/peer/peer_table.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {
namespace {

void forget_evidence(PeerNi& ni) {
  ++ni.version;
  ni.vouched = ni.confirmed = ni.former = ni.name_is_vacant = ni.check_failed = false;
}

// Success makes a waiter look again, and ask for the discovery that it now needs.
void send_waiters_back(PeerNi& ni) {
  for (const auto& waiter : std::exchange(ni.waiters, {})) waiter(Errc::ok);
}

void leave_peer(PeerNi& ni) {
  const auto peer = std::move(ni.peer);
  forget_evidence(ni);
  if (!peer) return;
  PeerTable::touch(*peer);
  std::erase(peer->nis, &ni);
  std::erase(peer->former_nis, &ni);
  if (!peer->nis.empty()) {
    if (peer->primary == ni.nid) peer->primary = peer->nis.front()->nid;
    for (PeerNi* other : peer->nis) send_waiters_back(*other);
    for (PeerNi* other : peer->former_nis) send_waiters_back(*other);
    return;
  }
  for (PeerNi* former : std::exchange(peer->former_nis, {})) {
    former->peer.reset();
    forget_evidence(*former);
    send_waiters_back(*former);
  }
}

}  // namespace

PeerNi* PeerTable::find(const Nid& nid) const {
  const auto found = by_nid_.find(nid);
  return found != by_nid_.end() && records_[found->second]->peer ? records_[found->second].get()
                                                                 : nullptr;
}

PeerNi* PeerTable::find_or_add(const Nid& nid) {
  auto found = by_nid_.find(nid);
  if (found == by_nid_.end()) {
    if (nid_count() == max_nids) return nullptr;
    auto record = std::make_shared<PeerNi>(nid, runtime_.draw_cookie());
    if (free_slots_.empty()) {
      records_.emplace_back();
      free_slots_.push_back(records_.size() - 1);
    }
    found = by_nid_.emplace(nid, free_slots_.back()).first;
    free_slots_.pop_back();
    records_[found->second] = std::move(record);
  }
  PeerNi& ni = *records_[found->second];
  if (!ni.peer) {
    auto peer = std::make_shared<Peer>();
    peer->primary = nid;
    peer->nis = {&ni};
    ni.peer = std::move(peer);
  }
  return &ni;
}

void PeerTable::erase(PeerNi& ni) {
  const auto found = by_nid_.find(ni.nid);
  with_reserve([&] { free_slots_.push_back(found->second); });
  by_nid_.erase(found);
  records_[free_slots_.back()].reset();
}

Link& PeerTable::link(LocalNi& local, PeerNi& remote, std::uint32_t pid) {
  for (const auto& link : remote.links) {
    if (&link->local == &local && link->next_hop.pid == pid) return *link;
  }
  const ProcessId next_hop{remote.nid, pid};
  Link& link = *remote.links.emplace_back(
      std::make_shared<Link>(local, &remote, next_hop, local.worker_of(next_hop),
                             pid == lustre_pid ? remote.cookie : runtime_.draw_cookie()));
  local.links.push_back(link);
  return link;
}

void PeerTable::move_to(const std::shared_ptr<Peer>& peer, PeerNi& ni) {
  if (ni.peer == peer) {
    if (std::erase(peer->former_nis, &ni) == 0) return;
    ni.former = false;
  } else {
    leave_peer(ni);
    ni.peer = peer;
  }
  if (peer->nis.empty()) peer->primary = ni.nid;
  with_reserve([&] { peer->nis.push_back(&ni); });
  touch(*peer);
}

void PeerTable::detach(PeerNi& ni) {
  leave_peer(ni);
  send_waiters_back(ni);
  ni.rival = {};
  ni.health.set(HealthValue::best);
  ni.up.set(true);
  ni.fixed_source = nullptr;
  ni.addressed = false;
}

void PeerTable::dissolve(Peer& peer) {
  for (PeerNi* ni : with_reserve([&] { return peer.nis; })) detach(*ni);
}

void PeerTable::touch(const Peer& peer) {
  for (PeerNi* ni : peer.nis) ++ni->version;
  for (PeerNi* ni : peer.former_nis) ++ni->version;
}

bool PeerTable::is_gateway(const Peer& peer) {
  const auto has_routes = [](const PeerNi* ni) { return ni->routes != 0; };
  return std::any_of(peer.nis.begin(), peer.nis.end(), has_routes) ||
         std::any_of(peer.former_nis.begin(), peer.former_nis.end(), has_routes);
}

bool PeerTable::is_in_touch(const Peer& peer) {
  return std::any_of(peer.nis.begin(), peer.nis.end(), [](const PeerNi* ni) {
    return std::any_of(ni->links.begin(), ni->links.end(),
                       [](const auto& link) { return !link->report_next_arrival.get(); });
  });
}

Result<void> PeerTable::configure(const control::PeerConfig& config) {
  const PeerNi* known = find(config.primary_nid);
  const bool extends = known != nullptr && known->peer->configured;
  NidList nids{config.primary_nid};
  const auto include = [&](const Nid& nid) {
    if (std::find(nids.begin(), nids.end(), nid) == nids.end()) nids.push_back(nid);
  };
  if (extends) {
    for (const PeerNi* ni : known->peer->nis) include(ni->nid);
  }
  for (const Nid& nid : config.nids) {
    include(nid);
    if (nids.size() > max_configured_nids_per_peer) {
      return fail(Errc::too_large, "peer {} has more than {} NIDs", config.primary_nid,
                  max_configured_nids_per_peer);
    }
  }
  for (const Nid& nid : nids) {
    if (nid.is_any() || nid.net().type == NetType::lo) {
      return fail(Errc::invalid_argument, "{} cannot be a peer's NID", nid);
    }
    const PeerNi* ni = find(nid);
    if (ni != nullptr && ni->peer->configured && ni->peer->primary != config.primary_nid) {
      return fail(Errc::exists, "{} already belongs to peer {}", nid, ni->peer->primary);
    }
  }
  if (nid_count() + nids.size() > max_nids) {
    return fail(Errc::limit_reached, "a node knows at most {} peer NIDs", max_nids);
  }

  const auto peer = find_or_add(config.primary_nid)->peer;
  for (const Nid& nid : nids) {
    PeerNi& ni = *find_or_add(nid);
    move_to(peer, ni);
    ni.rival = {};
    ni.check_failed = false;
  }
  for (const auto& discovered : {peer->nis, peer->former_nis}) {
    for (PeerNi* ni : discovered) {
      if (std::find(nids.begin(), nids.end(), ni->nid) == nids.end()) detach(*ni);
    }
  }
  peer->primary = config.primary_nid;
  peer->configured = true;
  peer->multi_rail = config.multi_rail;
  peer->lock_primary = peer->lock_primary || config.lock_primary;
  touch(*peer);
  return {};
}

Result<void> PeerTable::remove(const Nid& primary_nid, const std::vector<Nid>& nids, bool force) {
  const PeerNi* primary = find(primary_nid);
  if (primary == nullptr) return fail(Errc::not_found, "there is no peer {}", primary_nid);
  const auto peer = primary->peer;
  if (peer->primary != primary_nid) {
    return fail(Errc::not_found, "{} is not a primary NID; its peer is {}", primary_nid,
                peer->primary);
  }
  if (is_gateway(*peer)) {
    return fail(Errc::busy, "peer {} is a gateway; delete its routes first", primary_nid);
  }
  for (const Nid& nid : nids) {
    const PeerNi* ni = find(nid);
    if (ni == nullptr || ni->peer != peer) {
      return fail(Errc::not_found, "{} is no NID of peer {}", nid, primary_nid);
    }
  }
  if (nids.empty() || std::find(nids.begin(), nids.end(), primary_nid) != nids.end()) {
    if (peer->lock_primary && !force) {
      return fail(Errc::busy, "the primary NID {} is locked; use --force", primary_nid);
    }
    dissolve(*peer);
    return {};
  }
  for (const Nid& nid : nids) {
    if (PeerNi* ni = find(nid)) detach(*ni);
  }
  return {};
}

}  // namespace ulnet::core
