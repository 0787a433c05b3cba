// The endpoint's peers: waiting for connections, taking them from the connector, and losing them.
#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/data/endpoint.hpp"

namespace ulnet::rdma {
namespace {

// A node's connections serve every PID on it.
ProcessId owner_of(const ProcessId& id) { return is_user_process(id) ? id : ProcessId{id.nid}; }

}  // namespace

bool RdmaEndpoint::Peer::expects_connection() const {
  return dials != 0 || std::any_of(connections.begin(), connections.end(), [](const auto* each) {
           return each->state() < Connection::State::closing;
         });
}

RdmaEndpoint::Peer& RdmaEndpoint::peer_for(const ProcessId& id) {
  return with_reserve([&] { return peers_.try_emplace(id, Peer{id}); }).first->second;
}

RdmaEndpoint::Peer* RdmaEndpoint::find_peer(const ProcessId& id) {
  const auto found = peers_.find(owner_of(id));
  return found == peers_.end() ? nullptr : &found->second;
}

Connection* RdmaEndpoint::find_link(std::uint32_t link_id) {
  const auto found = connections_.find(link_id);
  return found == connections_.end() ? nullptr : found->second.get();
}

void RdmaEndpoint::send_to_other(lnd::Send& send) {
  if (!wire::fits_header4(send.header) || send.next_hop.nid.is_large()) {
    return state_.host.sent(send, {Errc::not_supported, lnd::Health::local_error, true});
  }
  if (is_user_process(send.next_hop)) {  // It cannot be dialled.
    const Peer* known = find_peer(send.next_hop);
    if (known == nullptr || !known->expects_connection()) {
      return state_.host.sent(send, {Errc::unreachable, lnd::Health::remote_error, true});
    }
  }
  Peer& peer = *(last_peer_ = &peer_for(owner_of(send.next_hop)));
  if (Connection* connection = peer.next_open()) return connection->enqueue(send);

  send.scratch[0] = 0;
  if (peer.waiting.empty()) peer.waited_ticks = 0;
  peer.waiting.push_back(send);
  state_.tick_soon();
  if (!peer.expects_connection()) dial(peer);
}

void RdmaEndpoint::dial(Peer& peer) {
  for (; peer.dials < state_.shared.connections_per_peer; ++peer.dials) {
    state_.shared.ask(request::Dial{state_.index, peer.id.nid.nid4()});
  }
}

void RdmaEndpoint::abort(lnd::Send& send, bool expired) {
  if (auto* connection = reinterpret_cast<Connection*>(send.scratch[0])) {
    return connection->abort(send, expired);
  }
  peers_.at(owner_of(send.next_hop)).waiting.remove(send);
  state_.host.sent(send, {Errc::cancelled, lnd::Health::local_aborted, true});
}

void RdmaEndpoint::probe(const ProcessId& peer) {
  if (const Peer* known = find_peer(peer)) {
    for (Connection* connection : known->connections) connection->probe();
  }
}

void RdmaEndpoint::disconnect(const ProcessId& peer) {
  const Cause cause{Errc::timed_out, lnd::Health::network_timeout, "it has stopped answering"};
  if (Peer* known = find_peer(peer)) {
    fail_waiting(*known, cause);
    for (Connection* connection : known->connections) connection->close(cause);
    if (!known->connections.empty()) return;  // The last one to go reports the loss.
  }
  const Why why{[&] { return fmt::format("{} has stopped answering", peer.nid); }};
  state_.host.peer_lost(peer, cause.status, why.text());
}

void RdmaEndpoint::close() {
  const Cause cause{Errc::network_down, lnd::Health::local_aborted, "the interface is closing"};
  closed_ = true;
  leave_device(cause);
  for (auto& [id, peer] : peers_) fail_waiting(peer, cause);
}

// In the middle of a poll nothing may go away, so the other notices wait. Links of a device that
// has been opened again cannot be among these: the connector waits until we have left the old one.
void RdmaEndpoint::adopt_links() {
  for (Notice& each : notices_.take()) {
    if (auto* opened = std::get_if<notice::Opened>(&each)) {
      take(*opened);
    } else {
      postpone(std::move(each));
    }
  }
}

void RdmaEndpoint::postpone(Notice notice) {
  with_reserve([&] { postponed_.push_back(std::move(notice)); });
}

void RdmaEndpoint::take_notices() {
  adopt_links();
  for (Notice& each : std::exchange(postponed_, {})) {
    std::visit([this](auto& notice) { take(notice); }, each);
  }
}

void RdmaEndpoint::take(notice::Opened& opened) {
  Link& link = *opened.link;
  int watch_error = 0;
  if (!state_.device) {
    with_reserve([&] { state_.device.emplace(link.queues(), state_.shared, state_.tally); });
    epoll_event readable{EPOLLIN, {}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, link.queues()->channel().fd, &readable) != 0) {
      watch_error = errno;
    }
  }
  auto& queues = state_.device->completion_queues;
  if (std::find(queues.begin(), queues.end(), &link.completions()) == queues.end()) {
    with_reserve([&] { queues.push_back(&link.completions()); });
  }

  Connection* const connection = with_reserve([&] {
    auto& owner = connections_[link.id()];
    Connection*& by_number = by_queue_pair_[link.queue_pair().number()];
    owner = std::make_unique<Connection>(state_, std::move(opened.link), opened.terms);
    return by_number = owner.get();
  });
  Peer& peer = peer_for(connection->peer());
  // Now, before a send can use the new connection: the old ones may take a while to drain.
  const auto is_older = [&](const Connection* other) {
    return other->peer_incarnation() != connection->peer_incarnation();
  };
  if (!peer.connections.empty() &&
      std::all_of(peer.connections.begin(), peer.connections.end(), is_older)) {
    const Why why{[&] { return fmt::format("{} has restarted", peer.id.nid); }};
    state_.host.peer_lost(peer.id, Errc::connection_lost, why.text());
  }
  with_reserve([&] { peer.connections.push_back(connection); });
  if (opened.terms.initiator) --peer.dials;

  // Without the channel this worker could sleep through completions.
  if (watch_error == 0) return;
  postpone(notice::DeviceLost{
      {Errc::no_memory, lnd::Health::local_dropped,
       [&] { return fail_errno(watch_error, "cannot watch a completion channel").detail; }}});
}

void RdmaEndpoint::take(const notice::Established& established) {
  Connection* connection = find_link(established.link_id);
  if (connection != nullptr && connection->state() == Connection::State::pending) {
    open_connection(*connection);
  }
}

void RdmaEndpoint::take(const notice::Broken& broken) {
  if (Connection* connection = find_link(broken.link_id)) connection->close(broken.cause);
}

void RdmaEndpoint::take(const notice::LastReceive& reached) {
  if (Connection* connection = find_link(reached.link_id)) connection->last_receive_reached();
}

void RdmaEndpoint::take(const notice::DialEnded& ended) {
  Peer& peer = peers_.at({Nid::from_nid4(ended.peer_nid)});
  --peer.dials;
  // The connection that made the dial needless may be gone already.
  const bool failed = ended.cause.status != Errc::ok;
  if (!failed && !peer.waiting.empty() && !peer.expects_connection()) dial(peer);
  settle(peer, ended.cause, failed && peer.dials == 0);
}

void RdmaEndpoint::take(const notice::Stopped& stopped) {
  if (Connection* connection = find_link(stopped.link_id)) connection->stopped(stopped.flushes);
}

void RdmaEndpoint::take(const notice::Released& released) {
  if (Connection* connection = find_link(released.link_id)) connection->released();
}

void RdmaEndpoint::take(notice::MadeWindows& made) {
  if (!state_.device || state_.device->queues != made.queues) return;
  state_.device->bulk.windows().refill(std::move(made.windows));
  state_.wake_starved();
}

void RdmaEndpoint::take(const notice::DeviceLost& lost) { leave_device(lost.cause); }

void RdmaEndpoint::open_connection(Connection& connection) {
  connection.open();
  Peer& peer = peers_.at(connection.peer());
  while (lnd::Send* send = peer.waiting.pop_front()) peer.next_open()->enqueue(*send);
}

bool RdmaEndpoint::reap() {
  auto& closing = state_.closing;
  for (Connection* connection : closing) {
    if (!connection->may_release()) continue;
    forget_queue_pair(*connection);
    connection->release();
  }
  const auto ready = std::partition(closing.begin(), closing.end(), [](Connection* each) {
    return each->state() != Connection::State::released;
  });
  if (ready == closing.end()) return false;
  std::for_each(ready, closing.end(), [this](Connection* each) { remove(*each); });
  closing.erase(ready, closing.end());
  return true;
}

// A new queue pair may have its number as soon as it is destroyed.
void RdmaEndpoint::forget_queue_pair(Connection& connection) {
  by_queue_pair_.erase(connection.link().queue_pair().number());
  last_connection_ = nullptr;
}

void RdmaEndpoint::remove(Connection& connection) {
  const Cause cause = connection.cause();
  const std::uint32_t link_id = connection.link().id();
  Peer& peer = peers_.at(connection.peer());
  const bool routine = closed_ || cause.status == Errc::connection_lost;
  state_.shared.log(routine ? LogLevel::debug : LogLevel::warning, cause.why);

  std::erase(peer.connections, &connection);
  connection.tear_down();
  connections_.erase(link_id);

  if (cause.status == Errc::protocol_error) {
    for (Connection* other : peer.connections) {
      postpone(notice::Broken{other->link().id(),
                              {cause.status, cause.health, "it broke the protocol on another"}});
    }
  }
  settle(peer, cause, true);
}

// After a connection or a dial has ended.
void RdmaEndpoint::settle(Peer& peer, const Cause& cause, bool failed) {
  if (!peer.expects_connection()) fail_waiting(peer, cause);
  if (!peer.connections.empty()) return;
  if (failed && !closed_) state_.host.peer_lost(peer.id, cause.status, cause.why.text());
  if (peer.dials != 0) return;
  last_peer_ = nullptr;
  peers_.erase(ProcessId{peer.id});
}

void RdmaEndpoint::fail_waiting(Peer& peer, const Cause& cause) {
  while (lnd::Send* send = peer.waiting.pop_front()) {
    state_.host.sent(*send, {cause.status, cause.health, true});
  }
}

void RdmaEndpoint::leave_device(const Cause& cause) {
  if (!state_.device) return;
  for (const auto& [link_id, connection] : connections_) connection->abandon(cause);
  by_queue_pair_.clear();
  last_connection_ = nullptr;
  reap();
  polled_ = 0;
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, state_.device->queues->channel().fd, nullptr);
  state_.device.reset();
}

}  // namespace ulnet::rdma
