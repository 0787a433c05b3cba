#include "lnet/discovery/membership.hpp"

#include <algorithm>

#include "lnet/discovery/discovery.hpp"
#include "lnet/discovery/table_sweeper.hpp"
#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

bool is_same_instance(const Peer& peer, const wire::PingBuffer& buffer) {
  return buffer.instance != 0 && buffer.instance == peer.answer.instance;
}

// A node that restarts under the same primary NID is the same peer.
bool is_same_node(const Peer& peer, const wire::PingBuffer& buffer) {
  return peer.has_answered &&
         (is_same_instance(peer, buffer) || peer.answer.primary() == buffer.primary());
}

const PeerNi* first_vouched(const Peer& peer) {
  const auto found =
      std::find_if(peer.nis.begin(), peer.nis.end(), [](const PeerNi* ni) { return ni->vouched; });
  return found != peer.nis.end() ? *found : nullptr;
}

bool contains_ni(const std::vector<PeerNi*>& nis, const PeerNi* ni) {
  return std::find(nis.begin(), nis.end(), ni) != nis.end();
}

}  // namespace

// Then nothing that is said in clear can change where protected traffic goes.
bool Membership::has_same_protection(const Nid& one, const Nid& other) const {
  return network_.is_protected(one.net()) == network_.is_protected(other.net());
}

bool Membership::may_name_peer(const PeerNi& ni) const {
  if (ni.former) return ni.name_is_vacant;
  if (ni.vouched || ni.peer->configured) return true;
  // A NID that this node cannot reach can give no evidence, and can mean no other node.
  return !network_.has_way_to(ni.nid.net()) && ni.rival.is_any() && ni.peer->has_answered;
}

bool Membership::is_attributed(const PeerNi& ni) const {
  if (ni.vouched || ni.peer->configured) return true;
  return ni.rival.is_any() && !(ni.check_failed && network_.is_local(ni.nid.net()));
}

// Each must list the other: the NI alone cannot make itself a rail of some peer.
Membership::PeerRef Membership::find_owner(const PeerNi& ni, const wire::PingBuffer& buffer) const {
  if (is_same_node(*ni.peer, buffer)) return ni.peer;
  for (const auto& entry : buffer.entries) {
    const PeerNi* other = network_.peers.find(entry.nid);
    if (other != nullptr && other->vouched && !other->peer->configured && other->peer->multi_rail &&
        is_same_node(*other->peer, buffer) && other->peer->answer.lists(ni.nid) &&
        has_same_protection(ni.nid, other->nid)) {
      return other->peer;
    }
  }
  return nullptr;
}

std::vector<PeerNi*> Membership::take_evidence(PeerNi& ni, const wire::PingBuffer& buffer) {
  std::vector<PeerNi*> contested;
  if (ni.peer->configured) {
    check_configured(ni, buffer);
    return contested;
  }
  const bool multi_rail = buffer.offers_discovery() && network_.settings.discovery != 0;
  const PeerRef before = ni.peer;
  PeerRef peer = find_owner(ni, buffer);
  if (peer != before) {
    if (!peer) peer = std::make_shared<Peer>();
    contested = before->nis;  // The addresses of the others may have changed hands too.
    PeerTable::move_to(peer, ni);
    if (first_vouched(*before) == nullptr) {
      PeerTable::dissolve(*before);  // Only claims are left, and nobody who made them.
    }
  }
  const bool same_instance = is_same_instance(*peer, buffer);
  ni.vouched = true;
  ni.confirmed = true;  // So that a conflict over another NID that it lists counts as current.
  if (peer->has_answered && peer->answer.instance != buffer.instance) {
    for (PeerNi* each : peer->nis) each->confirmed = each == &ni;
    peer->acked_sequence = peer->acked_additions = 0;
  }
  // Otherwise a later buffer has overtaken this one.
  if (!same_instance || buffer.sequence >= peer->answer.sequence) {
    PeerTable::move_to(peer, ni);
    if (multi_rail) {
      claim_nids(ni, buffer, contested);
    } else {
      stand_alone(ni);
    }
    peer->multi_rail = multi_rail;
    peer->has_answered = true;
    peer->answer = buffer;
  }
  ni.confirmed = !ni.former;
  if (ni.confirmed) report_conflict(ni);
  // The peer that it has left may still have the address too, until that peer says otherwise.
  if (const PeerNi* left = first_vouched(*before);
      peer != before && left != nullptr && before->answer.lists(ni.nid)) {
    ni.rival = left->nid;
    ni.conflict_reported = false;
  }
  return contested;
}

// The admin's word makes the NIDs one peer, but a NID that disowns the rest carries nothing for it.
void Membership::check_configured(PeerNi& ni, const wire::PingBuffer& buffer) {
  Peer& peer = *ni.peer;
  ni.vouched = true;
  ni.confirmed = ni.nid == peer.primary || buffer.lists(peer.primary) ||
                 std::any_of(peer.nis.begin(), peer.nis.end(), [&](const PeerNi* other) {
                   return other != &ni && buffer.lists(other->nid);
                 });
  if (!ni.confirmed) {
    if (std::exchange(ni.rival, buffer.primary()) != ni.rival) ni.conflict_reported = false;
    return report_conflict(ni);
  }
  ni.rival = {};
  if (peer.answer.instance != buffer.instance) peer.acked_sequence = peer.acked_additions = 0;
  peer.has_answered = true;
  peer.answer = buffer;
}

// Without discovery at both ends, each NID of a node is a peer of its own.
void Membership::stand_alone(PeerNi& ni) {
  Peer& peer = *ni.peer;
  for (const auto& others : {peer.nis, peer.former_nis}) {
    for (PeerNi* other : others) {
      if (other != &ni) PeerTable::detach(*other);
    }
  }
  peer.primary = ni.nid;
}

void Membership::claim_nids(PeerNi& speaker, const wire::PingBuffer& buffer,
                            std::vector<PeerNi*>& contested) {
  const PeerRef peer = speaker.peer;
  const bool is_news = !(peer->answer == buffer);
  std::vector<PeerNi*> listed;
  for (const auto& entry : buffer.entries) {
    if (entry.nid.is_any() || entry.nid.net().type == NetType::lo ||
        network_.names_this_node(entry.nid) || !has_same_protection(entry.nid, speaker.nid)) {
      continue;
    }
    if (network_.peers.find(entry.nid) == nullptr) sweeper_.note_growth();
    PeerNi* ni = network_.peers.find_or_add(entry.nid);
    if (ni == nullptr || contains_ni(listed, ni)) continue;
    if (ni->peer->configured) {
      // The configuration may be out of date, and messages from the NID may be this node's.
      if (is_news) contested.push_back(ni);
      ++ni->version;
      continue;
    }
    // A name that its peer has dropped and another node lists has probably moved there.
    if (ni->former && ni->routes == 0 && !is_same_node(*ni->peer, buffer)) {
      PeerTable::detach(*ni);
      ni = network_.peers.find_or_add(entry.nid);
    }
    const Peer& owner = *ni->peer;
    // Two records of one node, each of which lists the other, are joined with their evidence.
    const bool is_twin = is_same_node(owner, buffer) && owner.answer.lists(speaker.nid);
    if (&owner != peer.get() && owner.has_answered && !is_twin) {
      // Only the NID itself can settle whose it is.
      if (std::exchange(ni->rival, speaker.nid) == speaker.nid && !is_news) {
        report_conflict(*ni);
        continue;
      }
      PeerTable::touch(owner);
      ni->conflict_reported = false;
      contested.push_back(ni);
      continue;
    }
    const bool vouched = ni->vouched,
               confirmed = ni->confirmed && owner.answer.instance == buffer.instance;
    PeerTable::move_to(peer, *ni);
    ni->vouched = vouched;
    ni->confirmed = confirmed;
    if (is_news) ni->check_failed = false;
    listed.push_back(ni);
  }
  for (PeerNi* ni : listed) {
    const PeerNi* rival = network_.peers.find(ni->rival);
    if (rival == nullptr || rival->peer == peer || !rival->peer->answer.lists(ni->nid)) {
      ni->rival = {};
    }
  }
  // A NID that it no longer claims may carry traffic for its owner again.
  for (const auto& entry :
       is_news ? std::span{peer->answer.entries} : std::span<wire::PingBuffer::Entry>{}) {
    const PeerNi* given_up = buffer.lists(entry.nid) ? nullptr : network_.peers.find(entry.nid);
    if (given_up != nullptr) PeerTable::touch(*given_up->peer);
  }
  if (!listed.empty()) drop_unlisted(speaker, listed, is_same_instance(*peer, buffer));
}

void Membership::drop_unlisted(PeerNi& speaker, const std::vector<PeerNi*>& listed,
                               bool same_instance) {
  Peer& peer = *speaker.peer;
  if (!same_instance) {
    for (PeerNi* former : std::vector{peer.former_nis}) PeerTable::detach(*former);
  }
  for (PeerNi* ni : std::vector{peer.nis}) {
    if (contains_ni(listed, ni)) continue;
    // Applications and routes go on naming a running peer as they did, until another node has the
    // NID. Only an instance proves that it is the same peer.
    const bool is_in_use = ni->addressed || ni->routes != 0 || ni->nid == peer.primary;
    if (same_instance && is_in_use && ni->vouched && has_same_protection(ni->nid, speaker.nid)) {
      with_reserve([&] { peer.former_nis.push_back(ni); });
      std::erase(peer.nis, ni);
      ni->former = true;
      ni->confirmed = false;
      discovery_.watch_former_name(*ni);
    } else {
      PeerTable::detach(*ni);
    }
  }
  peer.nis = listed;
  peer.primary = listed.front()->nid;
  for (PeerNi* oldest : std::vector{peer.former_nis}) {
    if (peer.former_nis.size() <= PeerTable::max_former_nids_per_peer) break;
    if (oldest->routes == 0) PeerTable::detach(*oldest);
  }
}

std::string Membership::conflict_over(const PeerNi& ni) const {
  if (ni.rival.is_any() || !ni.peer) return {};
  if (ni.peer->configured) {
    return fmt::format("{} is configured as a NID of peer {}, but it answers as node {}", ni.nid,
                       ni.peer->primary, ni.rival);
  }
  const PeerNi* rival = rival_of(ni);
  if (rival == nullptr || !rival->confirmed) return {};
  return fmt::format("node {} lists {} as its own, but node {} answers there", ni.rival, ni.nid,
                     ni.peer->answer.primary());
}

// A NID of another node whose latest answer lists this NI, which has answered for itself.
const PeerNi* Membership::rival_of(const PeerNi& ni) const {
  const PeerNi* rival = ni.confirmed ? network_.peers.find(ni.rival) : nullptr;
  const bool lists_it = rival != nullptr && rival->peer != ni.peer && rival->peer->multi_rail &&
                        rival->peer->answer.lists(ni.nid) &&
                        !is_same_instance(*rival->peer, ni.peer->answer);
  return lists_it ? rival : nullptr;
}

bool Membership::is_disputed(const PeerNi& ni) const {
  const PeerNi* rival = rival_of(ni);
  return rival != nullptr && (rival->confirmed || rival->asking);
}

void Membership::report_conflict(PeerNi& ni) {
  const std::string conflict = conflict_over(ni);
  if (conflict.empty() || std::exchange(ni.conflict_reported, true)) return;
  network_.runtime.log(LogLevel::warning, "address conflict: {}", conflict);
}

std::vector<std::string> Membership::conflicts() const {
  std::vector<std::string> all;
  network_.peers.for_each_record([&](const PeerNi& ni) {
    if (auto conflict = conflict_over(ni); !conflict.empty()) all.push_back(std::move(conflict));
  });
  return all;
}

}  // namespace ulnet::core
