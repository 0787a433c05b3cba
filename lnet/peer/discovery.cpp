#include "lnet/peer/discovery.hpp"

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

bool offers_discovery(const wire::PingBuffer& buffer) {
  return buffer.has(wire::ping_feature::multi_rail) && buffer.has(wire::ping_feature::discovery);
}

bool lists_nid(const wire::PingBuffer& buffer, const Nid& nid) {
  return std::any_of(buffer.entries.begin(), buffer.entries.end(),
                     [&](const auto& entry) { return entry.nid == nid; });
}

}  // namespace

bool Discovery::takes_pushes(const Peer& peer) const {
  return peer.multi_rail && peer.has_answered && offers_discovery(peer.answer) &&
         node_.network.settings.discovery != 0;
}

// A push that is owed for any other change than a new NID does not hold traffic.
bool Discovery::is_ready(const Peer& peer) const {
  return peer.discovered && !peer.must_ping &&
         (!takes_pushes(peer) || peer.acked_additions == node_.announcer.additions());
}

void Discovery::request(PeerNi& ni, bool force, Callback<void(Errc)> waiter) {
  const auto peer = await_memory([&] { return node_.network.peers.find_or_add(ni.nid); })->peer;
  if (!force && is_ready(*peer)) return waiter(Errc::ok);
  if (force) {
    peer->must_ping = true;
    peer->acked_sequence = 0;
  }
  await_memory([&] { peer->waiters.push_back(waiter.release()); });
  step(peer);
}

void Discovery::step(const PeerRef& peer, const Event* answer) {
  if (peer->exchange != Peer::Exchange::none || peer->nis.empty()) return;
  if (peer->must_ping) return send_ping(peer);
  if (peer->must_push ||
      (takes_pushes(*peer) && (peer->acked_sequence != node_.announcer.sequence() ||
                               peer->acked_additions != node_.announcer.additions()))) {
    return send_push(peer, answer);
  }
  finish(*peer, Errc::ok);
}

void Discovery::finish(Peer& peer, Errc status) {
  peer.discovered = status == Errc::ok;
  peer.must_ping = !peer.discovered;
  PeerTable::touch(peer);
  for (const auto& waiter : std::exchange(peer.waiters, {})) waiter(status);
}

void Discovery::send_ping(const PeerRef& peer) {
  peer->exchange = Peer::Exchange::ping;
  ask(node_, {.target = {peer->primary}},
      [this, weak = std::weak_ptr{peer}, round = ++peer->round](
          const Result<wire::PingBuffer>& answer, const Event& event) {
        const auto peer = weak.lock();
        if (!peer || peer->round != round || peer->nis.empty()) return;
        peer->exchange = Peer::Exchange::none;
        if (!answer) return finish(*peer, answer.code());
        PeerNi* asked = node_.network.peers.find(event.target.nid);
        const auto merged =
            merge(asked != nullptr && asked->peer == peer ? *asked : *peer->nis.front(), *answer,
                  event.target.nid);
        merged->must_ping = false;
        step(merged, &event);
        if (merged != peer) step(peer);
      });
}

void Discovery::send_push(const PeerRef& peer, const Event* answer) {
  const Announcer& announcer = node_.announcer;
  peer->exchange = Peer::Exchange::push;
  peer->must_push = false;
  // The pair of NIDs that has just worked is one that the peer knows.
  const Question question =
      answer != nullptr ? Question{answer->target, answer->source.nid} : Question{{peer->primary}};
  push(node_, question, announcer.bytes(),
       [this, weak = std::weak_ptr{peer}, round = ++peer->round, pinned = answer != nullptr,
        sequence = announcer.sequence(), additions = announcer.additions()](Errc status) {
         const auto peer = weak.lock();
         if (!peer || peer->round != round) return;
         peer->exchange = Peer::Exchange::none;
         if (status != Errc::ok) return pinned ? step(peer) : finish(*peer, status);
         peer->acked_sequence = sequence;
         peer->acked_additions = additions;
         step(peer);
       });
}

void Discovery::learn(PeerNi& ni, const wire::PingBuffer& buffer, const Nid& messenger) {
  // A lower number is a restart, or a buffer that another has overtaken. A ping settles which.
  const bool went_back = ni.peer->has_answered && buffer.sequence < ni.peer->answer.sequence;
  const auto peer = merge(ni, buffer, messenger);
  if (peer->exchange == Peer::Exchange::ping) {
    peer->exchange = Peer::Exchange::none;
    ++peer->round;
  }
  peer->must_ping = went_back;
  if (went_back) peer->acked_sequence = 0;
  step(peer);
}

void Discovery::pushed(const ProcessId& source, std::span<const std::byte> bytes) {
  PeerNi* ni = source.pid == lustre_pid ? node_.network.peers.find(source.nid) : nullptr;
  if (ni == nullptr) return;
  const auto buffer = wire::decode_ping_buffer(bytes, node_.network.settings.max_interfaces);
  if (!buffer) return doubt(*ni->peer);
  // A node speaks only for itself.
  if (buffer->has(wire::ping_feature::multi_rail) && lists_nid(*buffer, source.nid)) {
    learn(*ni, *buffer, source.nid);
  }
}

Discovery::PeerRef Discovery::merge(PeerNi& ni, const wire::PingBuffer& buffer,
                                    const Nid& messenger) {
  Network& network = node_.network;
  const bool multi_rail = offers_discovery(buffer) && network.settings.discovery != 0;
  auto peer = ni.peer;
  if (!peer->configured) {
    if (multi_rail && lists_nid(buffer, ni.nid)) {
      adopt_nids(peer, buffer);
    } else if (!multi_rail) {
      // Without discovery at both ends, each of its NIDs is a peer of its own again.
      PeerTable::move_to(peer, ni);
      for (const auto& others : {peer->nis, peer->former_nis}) {
        for (PeerNi* other : others) {
          if (other != &ni) PeerTable::detach(*other);
        }
      }
    }
    peer->multi_rail = multi_rail;
  }
  peer->has_answered = true;
  peer->answer = buffer;
  for (const auto& entry : buffer.entries) {
    PeerNi* listed = network.peers.find(entry.nid);
    if (listed != nullptr && listed->peer == peer) {
      node_.recovery.reported(*listed, entry.status != wire::NiStatus::down, messenger);
    }
  }
  PeerTable::touch(*peer);
  node_.gateway_checks.review(*peer);
  return peer;
}

void Discovery::adopt_nids(const PeerRef& peer, const wire::PingBuffer& buffer) {
  Network& network = node_.network;
  std::vector<PeerNi*> listed;
  for (const auto& entry : buffer.entries) {
    if (entry.nid.is_any() || entry.nid.net().type == NetType::lo ||
        network.names_this_node(entry.nid)) {
      continue;
    }
    if (network.peers.find(entry.nid) == nullptr) node_.forgetting.note_growth();
    PeerNi* ni = network.peers.find_or_add(entry.nid);
    if (ni == nullptr || ni->peer->configured) continue;
    // What it leaves behind may be a node that has lost this NID, or part of this same node.
    if (ni->peer != peer) doubt(*ni->peer);
    PeerTable::move_to(peer, *ni);
    if (std::find(listed.begin(), listed.end(), ni) == listed.end()) listed.push_back(ni);
  }
  if (listed.empty()) return;
  for (PeerNi* ni : std::vector{peer->nis}) {
    if (std::find(listed.begin(), listed.end(), ni) != listed.end()) continue;
    // Applications and routes go on naming the peer as they did, until another node has the NID.
    if (ni->addressed || ni->routes != 0 || ni->nid == peer->primary) {
      await_memory([&] { peer->former_nis.push_back(ni); });
    } else {
      PeerTable::detach(*ni);
    }
  }
  peer->nis = std::move(listed);
  peer->primary = peer->nis.front()->nid;
  for (PeerNi* oldest : std::vector{peer->former_nis}) {
    if (peer->former_nis.size() <= PeerTable::max_former_nids_per_peer) break;
    if (oldest->routes == 0) PeerTable::detach(*oldest);
  }
}

void Discovery::take_over_waiters(const PeerRef& peer) {
  if (!peer->waiters.empty()) step(peer);
}

void Discovery::push_to_all() {
  node_.network.peers.for_each_peer([&](const PeerRef& peer) {
    // A node that only answers or forwards has no other occasion to rediscover a peer in doubt.
    if (peer->must_ping ? takes_pushes(*peer) && PeerTable::is_in_touch(*peer) : peer->discovered)
      step(peer);
  });
}

void Discovery::doubt(Peer& peer) {
  peer.must_ping = true;
  peer.acked_sequence = 0;
  PeerTable::touch(peer);
}

void Discovery::switched() {
  node_.network.peers.for_each_peer([&](const PeerRef& peer) {
    // One more push tells those who would otherwise go on expecting them, or not.
    const bool tell = peer->discovered && peer->answer.has(wire::ping_feature::multi_rail);
    doubt(*peer);
    peer->must_push = tell;
    if (tell) step(peer);
  });
}

std::uint32_t Discovery::state_bits(const Peer& peer) const {
  const auto bit = [](bool set, unsigned place) { return set ? 1U << place : 0U; };
  const auto says = [&](std::uint32_t feature) { return peer.answer.has(feature); };
  return bit(peer.multi_rail, 0) |
         bit(peer.has_answered && !says(wire::ping_feature::discovery), 1) |
         bit(peer.has_answered && !says(wire::ping_feature::routing_disabled), 2) |
         bit(peer.configured, 3) | bit(peer.discovered, 4) |
         bit(peer.has_answered && peer.must_ping, 5) |
         bit(peer.exchange != Peer::Exchange::none, 6) |
         bit(peer.has_answered && !peer.must_ping, 8) |
         bit(peer.exchange == Peer::Exchange::ping, 9) |
         bit(peer.exchange == Peer::Exchange::push, 10) | bit(peer.lock_primary, 20);
}

}  // namespace ulnet::core
