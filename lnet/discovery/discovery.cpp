#include "lnet/discovery/discovery.hpp"

#include <algorithm>

#include "lnet/discovery/announcer.hpp"
#include "lnet/discovery/gateway_checks.hpp"
#include "lnet/discovery/membership.hpp"
#include "lnet/discovery/recovery.hpp"
#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

// For a ping that nothing waits for, or for which a wait ends in another choice.
constexpr std::chrono::seconds rail_check_timeout{10}, stand_in_check_timeout{2};
constexpr std::chrono::seconds former_name_period{1};
constexpr std::chrono::milliseconds former_name_check_timeout{1500};  // With room for one repeat.
constexpr std::chrono::milliseconds roll_call_time{50}, question_time{300};

// A kernel pings a NID before it first sends a request there, and fails the request if nobody
// answers. It does not ping a node that has pushed its NIDs and said that it has discovery off.
// If it knew that NID with discovery on, it only forgets the NID then, in a thread of its own. So
// a client introduces itself twice, with time for that thread in between.
constexpr std::uint8_t introductions = 2;
constexpr std::chrono::milliseconds introduction_pause{20};

using NidHolder = lnd::Interface::NidHolder;

// Who has the NID by which the sender of this buffer sees us. Only a kernel confuses a user process
// with the node at its NID, and one without Multi-Rail has no discovery.
NidHolder holder_of_source(const PeerNi& ni, const wire::PingBuffer& buffer) {
  const LocalNi* local = ni.fixed_source.load();
  const bool matters = buffer.instance == 0 && buffer.has(wire::ping_feature::multi_rail);
  return matters && local != nullptr && local->driver ? local->driver->nid_holder()
                                                      : NidHolder::this_node;
}

// An NI whose answer is current, and so proves the peer's.
const PeerNi* witness_of(const Peer& peer) {
  const auto found = std::find_if(peer.nis.begin(), peer.nis.end(),
                                  [](const PeerNi* ni) { return ni->confirmed; });
  return found != peer.nis.end() ? *found : nullptr;
}

std::vector<PeerNi*> names_of(const Peer& peer) {
  return with_reserve([&] {
    std::vector<PeerNi*> names = peer.nis;
    names.insert(names.end(), peer.former_nis.begin(), peer.former_nis.end());
    return names;
  });
}

bool is_awaited(const Peer& peer) {
  const auto has_waiters = [](const PeerNi* ni) { return !ni->waiters.empty(); };
  return std::any_of(peer.nis.begin(), peer.nis.end(), has_waiters) ||
         std::any_of(peer.former_nis.begin(), peer.former_nis.end(), has_waiters);
}

}  // namespace

bool Discovery::takes_pushes(const Peer& peer) const {
  return peer.multi_rail && peer.has_answered && peer.answer.offers_discovery() &&
         network_.settings.discovery != 0;
}

bool Discovery::owes_push(const Peer& peer) const {
  return peer.must_push || (takes_pushes(peer) && (peer.acked_sequence != announcer_.sequence() ||
                                                   peer.acked_additions != announcer_.additions()));
}

// A push that is owed for any other change than a new NID does not hold traffic.
bool Discovery::is_ready(const PeerNi& name) const {
  const Peer& peer = *name.peer;
  // A configured NID that belongs to another node can still be named, and is then alone.
  if (peer.configured && !name.rival.is_any()) return true;
  const bool is_known =
      name.confirmed || (peer.multi_rail && !name.in_question && witness_of(peer) != nullptr &&
                         membership_.may_name_peer(name));
  return is_known && peer.introductions_owed == 0 &&
         (!takes_pushes(peer) || peer.acked_additions == announcer_.additions());
}

void Discovery::request(PeerNi& name, bool force, Callback<void(Errc)> waiter) {
  const auto peer = with_reserve([&] { return network_.peers.find_or_add(name.nid); })->peer;
  if (!force && is_ready(name)) return waiter(Errc::ok);
  if (force) {
    for (PeerNi* ni : peer->nis) doubt(*ni);
  }
  // An NI that has failed before is waited for only if there is no better hope.
  const bool all_failed = std::all_of(peer->nis.begin(), peer->nis.end(), [&](const PeerNi* ni) {
    return ni->check_failed || !network_.has_way_to(ni->nid.net());
  });
  for (PeerNi* ni : peer->nis) {
    if (all_failed) ni->check_failed = false;
  }
  if (!peer->multi_rail || !membership_.may_name_peer(name)) name.check_failed = false;
  with_reserve([&] { name.waiters.push_back(waiter.release()); });
  step(peer);
}

void Discovery::request_evidence(PeerNi& ni, Callback<void(Errc)> waiter) {
  with_reserve([&] { ni.evidence_waiters.push_back(waiter.release()); });
  check(ni);
}

void Discovery::confirm_rails(const Peer& peer) {
  const PeerNi* witness = witness_of(peer);
  if (!peer.multi_rail || witness == nullptr || !is_ready(*witness)) return;
  for (PeerNi* ni : peer.nis) {
    // Recovery pings an NI whose links have all failed.
    const bool has_sound_link =
        std::any_of(ni->links.begin(), ni->links.end(), [](const auto& link) {
          return link->local.active && !link->suspect.get() && link->next_hop.pid == lustre_pid;
        });
    if (!ni->confirmed && !ni->check_failed && has_sound_link) check(*ni);
  }
}

void Discovery::step(const PeerRef& peer, const Event* answer) {
  if (const PeerNi* witness = witness_of(*peer); witness != nullptr && !peer->pushing) {
    if (peer->introductions_owed != 0) {
      introduce(peer, *witness);
    } else if (owes_push(*peer)) {
      send_push(peer, *witness, answer);
    }
  } else if (witness == nullptr && peer->must_push) {
    find_witness(*peer);
  }
  for (PeerNi* name : names_of(*peer)) {
    if (!name->waiters.empty()) serve(*name);
  }
}

void Discovery::serve(PeerNi& name) {
  const Peer& peer = *name.peer;
  if (is_ready(name)) {
    if (!awaits_rails(name.peer)) finish(name.waiters, Errc::ok);
    return;
  }
  if (!peer.multi_rail || !membership_.may_name_peer(name)) {
    if (name.confirmed) return;  // Only the push is missing.
    return name.check_failed ? finish(name.waiters, peer.last_error) : check(name);
  }
  if (name.in_question && !name.confirmed) check(name);
  if (witness_of(peer) == nullptr && !find_witness(peer)) finish(name.waiters, peer.last_error);
}

bool Discovery::awaits_rails(const PeerRef& peer) {
  if (peer->roll == Peer::Roll::not_called && peer->multi_rail) {
    peer->roll = Peer::Roll::calling;
    for (PeerNi* ni : peer->nis) {
      if (!ni->confirmed && ni->up.get() && network_.is_local(ni->nid.net())) check(*ni);
    }
    network_.schedule(roll_call_time, [this, weak = std::weak_ptr{peer}] {
      const auto peer = weak.lock();
      if (!peer) return;
      peer->roll = Peer::Roll::called;
      step(peer);
    });
  }
  return peer->roll == Peer::Roll::calling &&
         std::any_of(peer->nis.begin(), peer->nis.end(),
                     [](const PeerNi* ni) { return ni->asking; });
}

// Returns whether an answer is worth waiting for.
bool Discovery::find_witness(const Peer& peer) {
  bool hopeful = false;
  for (PeerNi* ni : peer.nis) {
    if (ni->check_failed) continue;
    if (peer.nis.size() > 1 && !network_.has_way_to(ni->nid.net())) continue;
    check(*ni);
    hopeful = true;
  }
  return hopeful;
}

void Discovery::finish(std::vector<PeerNi::Waiter>& waiters, Errc status) {
  for (const auto& waiter : std::exchange(waiters, {})) waiter(status);
}

void Discovery::check(PeerNi& ni) {
  if (std::exchange(ni.asking, true)) return;
  Duration timeout = rail_check_timeout;
  if (ni.former) {
    timeout = former_name_check_timeout;
  } else if (!ni.evidence_waiters.empty()) {
    timeout = stand_in_check_timeout;
  } else if (ni.peer && is_awaited(*ni.peer)) {
    timeout = std::chrono::seconds{network_.settings.transaction_timeout};
  }
  send_check(ni, timeout, true);
}

// A reset may only show that the connection was an old one, so a new one gets a try.
void Discovery::send_check(PeerNi& ni, Duration timeout, bool is_first) {
  ni.check_deadline = network_.runtime.loops.front()->now() + timeout;
  pinger_.ask({.target = {ni.nid}, .reach = Reach::same_nid, .timeout = timeout, .repeat = true},
              [this, held = ni.shared_from_this(), round = ++ni.check_round, timeout, is_first](
                  const auto& answer, const Event& event) {
                if (held->check_round != round) return;
                if (is_first && answer.code() == Errc::connection_lost)
                  return send_check(*held, timeout, false);
                checked(*held, answer, event);
              });
}

// This node may have taken the NID itself while the buffer was on its way.
bool Discovery::is_evidence(const PeerNi& ni, const wire::PingBuffer& buffer) const {
  return ni.peer && buffer.lists(ni.nid) && !network_.names_this_node(ni.nid);
}

void Discovery::checked(PeerNi& ni, const Result<wire::PingBuffer>& answer, const Event& event) {
  if (answer && is_evidence(ni, *answer)) return take(ni, *answer, &event);
  ni.asking = ni.in_question = false;
  ni.checked_at.set(network_.runtime.now());
  // An answer that does not list the NID came from a node that a router took for its owner.
  Errc status = answer ? Errc::unreachable : answer.code();
  if (status == Errc::timed_out && network_.runtime.now() >= ni.check_deadline) status = unanswered;
  finish(ni.evidence_waiters, status);
  const auto peer = ni.peer;
  if (!peer) return;
  ni.confirmed = false;
  if (ni.former) {
    watch_former_name(ni);
  } else {
    ni.check_failed = true;
    peer->last_error = status;
  }
  PeerTable::touch(*peer);
  step(peer);
}

void Discovery::learn(PeerNi& ni, const wire::PingBuffer& buffer) {
  if (is_evidence(ni, buffer)) take(ni, buffer, nullptr);
}

void Discovery::take(PeerNi& ni, wire::PingBuffer buffer, const Event* answer) {
  const auto before = ni.peer;
  const NidHolder holder = holder_of_source(ni, buffer);
  // A kernel would take a user process's NIDs for those of the node that holds its NID. So it gets
  // none, and sees one rail.
  if (holder != NidHolder::this_node) buffer.features &= ~wire::ping_feature::discovery;
  const bool is_first_answer = !ni.confirmed;
  const auto contested = membership_.take_evidence(ni, buffer);
  const auto peer = ni.peer;
  if (is_first_answer) {
    peer->introductions_owed = holder == NidHolder::nobody ? introductions : 0;
  }
  ni.asking = ni.in_question = false;
  ++ni.check_round;
  ni.check_failed = !ni.confirmed;
  ni.checked_at.set(network_.runtime.now());
  for (const auto& entry : peer->answer.entries) {
    PeerNi* listed = network_.peers.find(entry.nid);
    if (listed != nullptr && listed->peer == peer) {
      recovery_.reported(*listed, entry.status != wire::NiStatus::down, ni.nid);
    }
  }
  for (PeerNi* other : contested) {
    if (!other->peer || other->peer == peer || !network_.has_way_to(other->nid.net())) continue;
    doubt(*other);
    check(*other);
  }
  // Who a message is from must not rest on a claim for long where the sender is certified.
  // And a router can replace a rail that fails only if that rail has answered before.
  if (network_.is_protected(ni.nid.net()) || network_.settings.routing != 0) {
    for (PeerNi* each : peer->nis) {
      if (!each->vouched && !each->check_failed && network_.is_local(each->nid.net())) {
        check(*each);
      }
    }
  }
  PeerTable::touch(*peer);
  gateway_checks_.review(*peer);
  finish(ni.evidence_waiters, Errc::ok);
  step(peer, answer);
  if (before == peer || before->nis.empty()) return;
  gateway_checks_.review(*before);
  step(before);
}

void Discovery::send_push(const PeerRef& peer, const PeerNi& to, const Event* answer) {
  peer->pushing = true;
  peer->must_push = false;
  // The pair of NIDs that has just worked is one that the peer knows.
  const bool pinned = answer != nullptr;
  const Question question{.target = pinned ? answer->target : ProcessId{to.nid},
                          .source = pinned ? answer->source.nid : Nid{},
                          .repeat = true};
  pinger_.push(question, announcer_.bytes(peer->answer.instance != 0),
               [this, weak = std::weak_ptr{peer}, pinned, instance = peer->answer.instance,
                sequence = announcer_.sequence(), additions = announcer_.additions()](Errc status) {
                 const auto peer = weak.lock();
                 if (!peer) return;
                 peer->pushing = false;
                 PeerTable::touch(*peer);
                 if (status == Errc::ok && instance == peer->answer.instance) {
                   peer->acked_sequence = sequence;
                   peer->acked_additions = additions;
                 } else if (status != Errc::ok && !pinned) {
                   fail_names(*peer, status);
                 }
                 step(peer);
               });
}

void Discovery::introduce(const PeerRef& peer, const PeerNi& to) {
  const LocalNi* source = to.fixed_source.load();
  peer->pushing = true;
  pinger_.push({.target = {to.nid},
                .source = source != nullptr && source->active ? source->nid : Nid{},
                .repeat = true},
               announcer_.bytes_without_discovery(),
               [this, weak = std::weak_ptr{peer}](Errc status) {
                 const auto peer = weak.lock();
                 if (!peer) return;
                 if (status != Errc::ok) {
                   fail_names(*peer, status);
                 } else if (peer->introductions_owed != 0) {
                   --peer->introductions_owed;
                 }
                 const bool pauses = status == Errc::ok && peer->introductions_owed != 0;
                 network_.schedule(pauses ? introduction_pause : Duration{}, [this, weak] {
                   const auto peer = weak.lock();
                   if (!peer) return;
                   peer->pushing = false;
                   PeerTable::touch(*peer);
                   step(peer);
                 });
               });
}

void Discovery::fail_names(const Peer& peer, Errc status) {
  for (PeerNi* name : names_of(peer)) {
    doubt(*name);
    finish(name->waiters, status);
  }
}

void Discovery::pushed(const ProcessId& source, std::span<const std::byte> bytes) {
  PeerNi* ni = source.pid == lustre_pid ? network_.peers.find(source.nid) : nullptr;
  if (ni == nullptr) return;
  const auto buffer = wire::decode_ping_buffer(bytes, network_.settings.max_interfaces);
  if (!buffer) return doubt(*ni);
  if (!buffer->has(wire::ping_feature::multi_rail)) return;
  // From a kernel, a lower number is a restart or a buffer that was overtaken. A ping settles
  // which.
  const bool went_back = buffer->instance == 0 && buffer->sequence < ni->peer->answer.sequence &&
                         ni->peer->has_answered;
  learn(*ni, *buffer);
  if (!went_back) return;
  doubt(*ni);
  check(*ni);
}

void Discovery::heard(PeerNi& ni) {
  if (ni.confirmed || !ni.peer->has_answered || !ni.rival.is_any()) return;
  ni.check_failed = false;
  PeerTable::touch(*ni.peer);
  // What came from a NID that was only claimed may be a stranger's.
  if (!ni.vouched) check(ni);
}

void Discovery::push_to_all() {
  network_.peers.for_each_peer([&](const PeerRef& peer) {
    if (witness_of(*peer) != nullptr) return step(peer);
    // A node that only answers or forwards has no other occasion to rediscover a peer in doubt.
    if (takes_pushes(*peer) && PeerTable::is_in_touch(*peer)) find_witness(*peer);
  });
}

void Discovery::doubt(PeerNi& ni) {
  if (!ni.peer || !std::exchange(ni.confirmed, false)) return;
  Peer& peer = *ni.peer;
  // A node that has restarted needs our NIDs again, and only a ulnet node shows that it has.
  if (witness_of(peer) == nullptr || peer.answer.instance == 0) peer.acked_sequence = 0;
  if (witness_of(peer) == nullptr) peer.acked_additions = 0;
  PeerTable::touch(peer);
}

// Whatever reset the connection is alive, so it gets a moment to say who it is before the other
// rails carry messages in this name.
void Discovery::question(PeerNi& name) {
  if (name.peer->nis.size() < 2 || std::exchange(name.in_question, true)) return;
  PeerTable::touch(*name.peer);
  network_.schedule(question_time, [this, weak = name.weak_from_this()] {
    const auto name = weak.lock();
    if (!name || !std::exchange(name->in_question, false) || !name->peer) return;
    PeerTable::touch(*name->peer);
    step(PeerRef{name->peer});
  });
}

void Discovery::watch_former_name(PeerNi& name) {
  name.name_is_vacant = true;
  name.addressed = false;
  ++name.version;  // A worker that uses the name sets `addressed` again.
  network_.schedule(former_name_period,
                    [this, weak = name.weak_from_this(), round = ++name.watch_round] {
                      const auto name = weak.lock();
                      if (!name || !name->former || name->watch_round != round) return;
                      if (name->addressed || name->routes != 0) return check(*name);
                      name->name_is_vacant = false;
                      ++name->version;
                    });
}

void Discovery::switched() {
  network_.peers.for_each_peer([&](const PeerRef& peer) {
    // One more push tells those who would otherwise go on expecting them, or not.
    const bool tell =
        witness_of(*peer) != nullptr && peer->answer.has(wire::ping_feature::multi_rail);
    for (PeerNi* ni : peer->nis) doubt(*ni);
    peer->must_push = tell;
    if (tell) step(peer);
  });
}

std::uint32_t Discovery::state_bits(const Peer& peer) const {
  const auto bit = [](bool set, unsigned place) { return set ? 1U << place : 0U; };
  const auto says = [&](std::uint32_t feature) { return peer.answer.has(feature); };
  const bool current = witness_of(peer) != nullptr;
  const bool pinging = !current && std::any_of(peer.nis.begin(), peer.nis.end(),
                                               [](const PeerNi* ni) { return ni->asking; });
  return bit(peer.multi_rail, 0) |
         bit(peer.has_answered && !says(wire::ping_feature::discovery), 1) |
         bit(peer.has_answered && !says(wire::ping_feature::routing_disabled), 2) |
         bit(peer.configured, 3) | bit(current, 4) | bit(peer.has_answered && !current, 5) |
         bit(pinging || peer.pushing, 6) | bit(current, 8) | bit(pinging, 9) |
         bit(peer.pushing, 10) | bit(peer.lock_primary, 20);
}

}  // namespace ulnet::core
