#include "lnd_rdma/data/peers.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

constexpr std::chrono::seconds spread_interval{10};

// A node's connections serve every PID on it.
ProcessId owner_of(const ProcessId& id) { return is_user_process(id) ? id : ProcessId{id.nid}; }

}  // namespace

Connection* Peer::next_open() {
  for (std::size_t left = connections.size(); left != 0; --left) {
    if (++turn >= connections.size()) turn = 0;
    if (connections[turn]->state() != Connection::State::open) continue;
    if (lead == nullptr || lead->state() != Connection::State::open) lead = connections[turn];
    return connections[turn];
  }
  return nullptr;
}

bool Peer::expects_connection() const {
  return dials != 0 || std::ranges::any_of(connections, [](const Connection* each) {
           return each->state() != Connection::State::closing;
         });
}

Peer* Peers::find(const ProcessId& id) {
  const auto found = peers_.find(owner_of(id));
  return found == peers_.end() ? nullptr : &found->second;
}

Peer& Peers::find_or_add(const ProcessId& id) {
  const bool at_home = worker_.shared.host.worker_of(id) == worker_.index;
  return with_reserve([&] { return peers_.try_emplace(id, id, at_home); }).first->second;
}

void Peers::look_up_and_send(lnd::Send& send) {
  if (!wire::fits_header4(send.header) || send.next_hop.nid.is_large()) {
    return worker_.host.sent(send, {Errc::not_supported, lnd::Health::local_error, true});
  }
  Peer* peer = last_ = find(send.next_hop);
  if (Connection* connection = peer != nullptr ? peer->connection_for(send) : nullptr) {
    if (send.payload.size() >= lnd::min_spread_bytes) spread(*peer);
    return connection->enqueue(send);
  }
  if (worker_.shared.host.worker_of(send.next_hop) != worker_.index) {
    worker_.host.offer_bulk(send.next_hop, false);
    return worker_.host.sent(send, {Errc::connection_lost, lnd::Health::ok, true});
  }
  // A user process cannot be dialled.
  if (is_user_process(send.next_hop) && (peer == nullptr || !peer->expects_connection())) {
    return worker_.host.sent(send, {Errc::unreachable, lnd::Health::remote_error, true});
  }
  if (peer == nullptr) peer = &find_or_add(owner_of(send.next_hop));
  if (peer->waiting.empty()) peer->stall.reset();
  peer->waiting.push(send);
  worker_.tick_soon();
  if (!peer->expects_connection()) dial(*peer);
}

void Peers::dial(Peer& peer) {
  for (; peer.dials < worker_.shared.connections_per_peer; ++peer.dials) {
    worker_.shared.ask(request::Dial{peer.id.nid.nid4()});
  }
}

// A server that dialled back would hold a queue pair for each of its workers and each client.
void Peers::spread(Peer& peer) {
  if (worker_.shared.workers.size() == 1 || worker_.now < peer.spread_after) return;
  peer.spread_after = worker_.now + spread_interval;
  const auto is_dialled = [](const Connection* each) { return each->terms().initiator; };
  if (peer.at_home && std::ranges::any_of(peer.connections, is_dialled)) {
    worker_.shared.ask(request::Dial{peer.id.nid.nid4(), true});
  }
}

// The connector closes the peer's connections on other workers when the last one at home stops.
void Peers::disconnect(const ProcessId& id) {
  const Cause cause{Errc::timed_out, lnd::Health::network_timeout, "it has stopped answering"};
  if (Peer* peer = find(id)) {
    peer->waiting.fail_all(cause.status, cause.health, worker_.host);
    for (Connection* connection : peer->connections) connection->close(cause);
    if (!peer->connections.empty()) return;  // The last one to go reports the loss.
  }
  const Why why{[&] { return fmt::format("{} has stopped answering", id.nid); }};
  worker_.host.peer_lost(id, cause.status, why.text());
}

bool Peers::tick() {
  bool any_waits = false;
  for (auto& [id, peer] : peers_) {
    if (peer.waiting.empty()) continue;
    any_waits = true;
    if (peer.stall.check()) worker_.host.peer_stalled(id);
  }
  return any_waits;
}

void Peers::close(const Cause& cause) {
  closed_ = true;
  for (auto& [id, peer] : peers_) peer.waiting.fail_all(cause.status, cause.health, worker_.host);
}

void Peers::add(Peer& peer, Connection& connection) {
  // Now, before a send can use the new connection: the old ones may take a while to drain.
  const auto is_older = [&](const Connection* other) {
    return other->terms().outgoing.destination_stamp !=
           connection.terms().outgoing.destination_stamp;
  };
  if (peer.at_home && !peer.connections.empty() &&
      std::ranges::all_of(peer.connections, is_older)) {
    const Why why{[&] { return fmt::format("{} has restarted", peer.id.nid); }};
    worker_.host.peer_lost(peer.id, Errc::connection_lost, why.text());
  }
  with_reserve([&] { peer.connections.push_back(&connection); });
  if (peer.at_home && connection.terms().initiator) --peer.dials;
}

void Peers::open(Connection& connection) {
  if (connection.state() != Connection::State::pending) return;
  connection.open();
  Peer& peer = peers_.at(connection.peer());
  peer.next_open();
  if (!peer.at_home) worker_.host.offer_bulk(peer.id, true);
  peer.waiting.release([this](lnd::Send& each) { send(each); });
}

void Peers::remove(Connection& connection) {
  const Cause& cause = connection.cause();
  Peer& peer = peers_.at(connection.peer());
  const bool routine = closed_ || cause.status == Errc::connection_lost;
  worker_.shared.log(routine ? LogLevel::debug : LogLevel::warning, cause.why);

  std::erase(peer.connections, &connection);
  if (peer.lead == &connection) peer.lead = nullptr;
  peer.spread_after = {};
  if (peer.next_open() == nullptr && !peer.at_home) worker_.host.offer_bulk(peer.id, false);
  connection.tear_down();
  settle(peer, cause, true);
}

void Peers::end_dial(const notice::DialEnded& ended) {
  Peer& peer = peers_.at({Nid::from_nid4(ended.peer_nid)});
  --peer.dials;
  // The connection that made the dial needless may be gone already.
  const bool failed = ended.cause.status != Errc::ok;
  if (!failed && !peer.waiting.empty() && !peer.expects_connection()) dial(peer);
  settle(peer, ended.cause, failed && peer.dials == 0);
}

// After a connection or a dial has ended.
void Peers::settle(Peer& peer, const Cause& cause, bool failed) {
  if (!peer.expects_connection()) peer.waiting.fail_all(cause.status, cause.health, worker_.host);
  if (!peer.connections.empty()) return;
  if (failed && peer.at_home && !closed_) {
    worker_.host.peer_lost(peer.id, cause.status, cause.why.text());
  }
  if (peer.dials != 0) return;
  last_ = nullptr;
  peers_.erase(ProcessId{peer.id});
}

}  // namespace ulnet::rdma
