#include "lnd_tcp/endpoint/endpoint.hpp"

#include <algorithm>

#include <ulnet/lnd/payload_check.hpp>

#include "lnd_tcp/endpoint/progress.hpp"

namespace ulnet::tcp {
namespace {

// A peer that was heard this recently needs no probe.
constexpr Duration probe_quiet_time = std::chrono::milliseconds{250};
constexpr unsigned max_visits_per_turn = 256;
// While we hold a peer's message, it hears from us at least this often.
constexpr Duration longest_silence_in_hold = std::chrono::seconds{5};
// The core takes a copied message back for a minute. An older one is lost like a socket's bytes.
constexpr Duration longest_wait_of_copies = std::chrono::seconds{59};
// A look at the sockets is a system call, which takes as long as a message through shared memory.
constexpr Duration socket_poll_interval = std::chrono::microseconds{5};

}  // namespace

Endpoint::Endpoint(Local& local, unsigned worker, lnd::Host& host, std::unique_ptr<Engine> engine,
                   Connector& connector)
    : local_(local),
      settings_(local.settings),
      host_(host),
      engine_(std::move(engine)),
      counters_(local.counters[worker]),
      events_(local.events[worker]),
      news_(local.spread.news(worker)),
      peers_(local, worker, counters_),
      pump_(*engine_, host, peers_, counters_, settings_.bulk_slice_bytes),
      manager_(local, connector, host, *engine_, peers_, pump_, counters_),
      shortcuts_(local, worker, host, *engine_, peers_, pump_) {}

void Endpoint::enqueue(Peer& peer, lnd::Send& send) {
  if (peer.small.link != nullptr) return peer.small.poller->send(*peer.small.link, send);
  const bool large =
      headers_bytes(peer.state.version()) + send.header.payload_bytes >= settings_.min_bulk_bytes;
  Connection* connection =
      large || !peer.at_home ? peer.connection_for(true) : peer.small.connection;
  if (connection == nullptr) [[unlikely]] {
    peer.waiting.push(send);
    return peers_.visit_by(peer, TimePoint::min());
  }
  if (!connection->writer.can_carry(send)) [[unlikely]] {
    local_.node.log(LogLevel::warning,
                    "a message with an IPv6 NID cannot cross a connection of socklnd version 2 or "
                    "3; set protocol=4 on both of its ends, unless one is a Lustre 2.17.0 kernel, "
                    "which that can crash");
    return host_.sent(send, {Errc::not_supported, lnd::Health::local_error, true});
  }
  // Without signals a frame cannot be taken back once it has begun, so it must not begin. A message
  // that we only forward is in the router's own buffer.
  if (send.header.payload_bytes > max_bare_payload_bytes && !connection->writer.has_signals() &&
      send.header.source.nid.net() == local_.nid.net() && !is_readable(send.payload)) [[unlikely]] {
    return host_.sent(send, {.status = Errc::bad_address, .never_left = true});
  }
  if (!large && is_urgent(send.header)) pump_.has_small_payload();
  send.scratch[0] = connection->tag();
  connection->writer.push(send);
  pump_.has_output(*connection);
}

lnd::Channel* Endpoint::channel_to(const ProcessId& id) {
  Peer* peer = peers_.find(id);
  return peer != nullptr && peer->small.connection != nullptr ? &peer->small : nullptr;
}

void Endpoint::flush(TimePoint now) {
  now_ = now;
  pump_.write(now);
  run_timers();
  if (shm::Poller* poller = shortcuts_.poller()) poller->flush(now);
}

bool Endpoint::poll(TimePoint now) {
  now_ = now;
  // Reading comes first: a peer's new connection may follow the end of its old ones.
  bool progress = shortcuts_.poller() != nullptr ? poll_both(now) : pump_.poll(now);
  progress |= run_timers();
  if (has_mail()) [[unlikely]] {
    read_mail();
    progress = true;
  }
  return progress || pump_.has_work();
}

bool Endpoint::poll_both(TimePoint now) {
  bool progress = false;
  if (now >= next_socket_poll_ || pump_.has_work() || !shortcuts_.poller()->is_any_awake()) {
    progress = pump_.poll(now);
    next_socket_poll_ = progress ? now : now + socket_poll_interval;
  }
  return shortcuts_.poll(now) || progress;
}

void Endpoint::read_mail() {
  for (const auto& each : news_.take()) take(each);
  run_timers();
  auto events = events_.take();
  manager_.handle(events, now_);
  run_timers();
}

void Endpoint::take(const lnd::Spread::News& news) {
  using News = lnd::Spread::News;
  Peer* peer = peers_.find(news.peer);
  if (peer == nullptr) return;
  peers_.visit_by(*peer, now_);
  if (news.kind == News::probe) peer->probe_wanted = true;
  if (news.kind == News::stalled && peer->state.is_connected()) host_.peer_stalled(news.peer);
  if (news.kind == News::left) peer->state.retired(ConnectionType{news.connection_kind});
  for (const auto& connection : peer->connections) {
    const lnd::Failure* failure =
        connection->placement ? connection->placement->closing() : nullptr;
    if (failure != nullptr) peer->fail(*failure);
  }
}

void Endpoint::resume(lnd::Receive& receive) {
  shm::Link* link = shm::Link::from_tag(receive.scratch[0]);
  link != nullptr ? shortcuts_.poller()->resume(*link, receive)
                  : pump_.resume(Connection::of(receive));
}

void Endpoint::abort(lnd::Send& send, bool expired) {
  if (shm::Link* link = shm::Link::from_tag(send.scratch[0])) {
    return shortcuts_.poller()->abort(*link, send, expired);
  }
  Connection* connection = Connection::from_tag(send.scratch[0]);
  if (connection == nullptr) {
    peers_.find_or_add(send.next_hop).waiting.abort(send, expired, host_);
  } else if (connection->writer.withdraw(send)) {
    host_.sent(send, {Errc::cancelled,
                      expired ? lnd::Health::network_timeout : lnd::Health::local_aborted, true});
  } else if (!connection->writer.detach(send, !expired, host_) && expired) {
    peers_.condemn(connection->peer, Errc::timed_out, lnd::Health::network_timeout,
                   "a message was still half sent at its deadline");
  }
}

void Endpoint::abort_receive(lnd::Receive& receive) {
  if (shm::Link* link = shm::Link::from_tag(receive.scratch[0])) {
    return shortcuts_.poller()->abort_receive(*link, receive);
  }
  FrameReader& reader = Connection::of(receive).reader;
  if (reader.is_placing(receive)) reader.discard_rest(Errc::cancelled);
}

void Endpoint::probe(const ProcessId& id) {
  take({lnd::Spread::News::probe, id});
  local_.spread.probe(id);
}

void Endpoint::disconnect(const ProcessId& id) {
  Peer& peer = peers_.find_or_add(id);
  peers_.condemn(peer, Errc::timed_out, lnd::Health::network_timeout,
                 "the path to it stopped working");
  peer.closing = false;  // Messages that have waited since an earlier failure fail too.
  close_peer(peer);
}

lnd::Wait Endpoint::prepare_wait(TimePoint now) {
  next_socket_poll_ = {};
  if (peers_.first_due(now) != nullptr || has_mail() || !pump_.prepare_wait())
    return {.busy = true};
  if (shortcuts_.poller() == nullptr) return {.deadline = peers_.next_visit()};
  const lnd::Wait wait = shortcuts_.poller()->prepare_wait(now);
  return {wait.busy, std::min(wait.deadline, peers_.next_visit())};
}

void Endpoint::close() {
  for (auto& [id, peer] : peers_.take_all()) {
    for (const auto& each : peer.connections)
      if_memory_allows([&] { pump_.write_copies(*each, now_); });
    end_messages(peer, Errc::network_down, lnd::Health::local_aborted);
  }
  shortcuts_.close();
}

bool Endpoint::visit_due_peers() {
  for (unsigned visits = 0; visits < max_visits_per_turn; ++visits) {
    Peer* peer = peers_.first_due(now_);
    if (peer == nullptr) return visits != 0;
    visit(*peer);
  }
  return true;
}

void Endpoint::visit(Peer& peer) {
  if (peer.failure) close_peer(peer);
  PeerTable::cancel_visit(peer);
  if (peer.closing) return;  // News from the other workers brings the next visit.
  peers_.visit_by(peer, manager_.renew(peer, now_));
  if (!peer.connections.empty()) {
    lnd::WaitingSends waiting = std::move(peer.waiting);
    manager_.choose_connections(peer);
    waiting.release([&](lnd::Send& send) { enqueue(peer, send); });
    peers_.visit_by(peer, shortcuts_.advance(peer, now_));
    if (ProgressCheck{settings_, *engine_, peers_, pump_, peer, now_}.run()) {
      ++counters_.stalls;
      peer.at_home ? host_.peer_stalled(peer.id) : local_.spread.report_stall(peer.id);
    }
    peers_.visit_by(peer, keep_alive(peer));
  }
  if (peer.at_home) {
    peers_.visit_by(peer, manager_.dial_if_due(peer, now_));
  } else {
    peer.waiting.fail_all(Errc::connection_lost, lnd::Health::local_interrupt, host_);
  }
  if (!peer.connections.empty() || peer.dial != 0 || !peer.waiting.empty() || peer.failure) return;
  // An unused peer is kept for as long as its back-off may matter.
  const TimePoint expiry = peer.state.dial_time() + settings_.max_reconnect;
  now_ < expiry ? peers_.visit_by(peer, expiry) : peers_.erase(peer);
}

TimePoint Endpoint::keep_alive(Peer& peer) {
  const TimePoint heard = peer.signs->heard.get();
  if (std::exchange(peer.probe_wanted, false) && now_ - heard >= probe_quiet_time) {
    pump_.send_keepalive(peer, now_);
  }
  const bool holding =
      std::ranges::any_of(peer.connections, [](const auto& each) { return each->reader.held(); });
  const auto due = [&] {
    // A peer that we hold back could not otherwise tell us from a frozen process.
    const Duration pause = std::min(settings_.sock_timeout / 4, longest_silence_in_hold);
    const TimePoint for_hold = holding ? peer.last_keepalive + pause : TimePoint::max();
    if (settings_.keepalive == Duration{}) return for_hold;
    return std::min(for_hold, std::max(heard, peer.last_keepalive) + settings_.keepalive);
  };
  if (due() <= now_) pump_.send_keepalive(peer, now_);
  return due();
}

// A peer's connections live and die together, on all workers, as a kernel's do. The core hears of
// the loss once every worker has delivered what had arrived.
void Endpoint::close_peer(Peer& peer) {
  if (!std::exchange(peer.closing, true)) {
    local_.spread.close(peer.id, *peer.failure);
    if (peer.failure->status != Errc::protocol_error) {
      for (const auto& connection : peer.connections) pump_.drain(*connection, now_);
      shortcuts_.drain(peer);
    }
    if (peer.state.is_connected()) ++counters_.links_lost;
    end_messages(peer, peer.failure->status, peer.failure->health);
    peer.state.disconnected();
  }
  if (peer.at_home && local_.spread.is_spread(peer.id)) return;
  peer.closing = false;
  const auto failure = std::move(peer.failure);
  if (peer.at_home) host_.peer_lost(peer.id, failure->status, failure->why);
}

void Endpoint::end_messages(Peer& peer, Errc status, lnd::Health health) {
  manager_.cancel_dial(peer);
  shortcuts_.end(peer, status, health);
  const auto connections = std::exchange(peer.connections, {});
  manager_.choose_connections(peer);
  // After a timeout the core may send again elsewhere, so TCP must not deliver this late. And a
  // socket that lingered would keep a client from dialling from its own port again.
  const bool reset = status == Errc::timed_out || (peer.failure && peer.state.is_anonymous());
  for (const auto& each : connections) {
    pump_.remove(*each, reset);
    each->reader.abandon(status);
    each->writer.return_copies(host_, now_ - longest_wait_of_copies);
    each->writer.fail_all(host_, status, health);
  }
  peer.waiting.fail_all(status, health, host_);
  peer.bulk_bytes = 0;
}

}  // namespace ulnet::tcp
