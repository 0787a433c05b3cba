#include "lnd_tcp/endpoint/connection_manager.hpp"

#include <algorithm>

namespace ulnet::tcp {
namespace {

// After a failed dial, messages wait for the next if it is this near, and otherwise fail at once.
constexpr Duration max_wait_for_redial = std::chrono::milliseconds{250};
// If both ends retire a connection at once, one is still left.
constexpr std::size_t least_connections_to_retire = 3;

Hello hello_to(const Local& local, const Peer& peer, std::uint32_t version, ConnectionType type) {
  return {version, {local.nid}, {peer.id.nid, 0}, local.incarnation, offers_signals, type};
}

}  // namespace

TimePoint ConnectionManager::dial_if_due(Peer& peer, TimePoint now) {
  if (peer.failure) return TimePoint::max();
  if (!peer.waiting.empty() && is_user_process(peer.id)) {
    peer.fail({Errc::unreachable, lnd::Health::remote_error,
               fmt::format("{} has no connection, and a user process cannot be dialled", peer.id)});
    return now;
  }
  const bool busy = peer.bulk_bytes >= Peer::busy_bulk_bytes;
  const auto type =
      peer.state.missing(!peer.waiting.empty() || peer.call_back,
                         busy ? local_.busy_bulk_connections : local_.bulk_connections);
  // Until the peer has retired a connection too, it would refuse the one that replaces it.
  const bool too_soon = std::ranges::any_of(
      peer.connections, [](const auto& each) { return each->retiring && !each->farewell_heard; });
  if (!type || too_soon) return TimePoint::max();
  if (now < peer.state.dial_time()) {
    if (!peer.last_dial_failure || peer.state.dial_time() - now <= max_wait_for_redial) {
      return peer.state.dial_time();
    }
    peer.failure = peer.last_dial_failure;
    return now;
  }
  peer.dial = ++local_.dials;
  ++counters_.dials;
  Hello offer = hello_to(local_, peer, peer.state.version(), *type);
  peer.state.dial_started(offer, now);
  connector_.dial(peer.dial, peer.id, offer);
  return TimePoint::max();
}

void ConnectionManager::cancel_dial(Peer& peer) {
  peer.call_back.reset();
  if (peer.dial != 0) connector_.cancel(std::exchange(peer.dial, 0));
}

void ConnectionManager::handle(std::span<Event> events, TimePoint now) {
  try {
    for (Event& event : events) {
      handle(event, now);
      close_stream(event, true);
    }
  } catch (const std::bad_alloc&) {
    for (Event& event : events) close_stream(event, true);
    throw;
  }
}

void ConnectionManager::close_stream(Event& event, bool reset) {
  if (event.stream >= 0) engine_.close(std::exchange(event.stream, -1), reset);
}

void ConnectionManager::handle(Event& event, TimePoint now) {
  const bool may_be_new = event.kind == Event::offered || event.placement;
  Peer* peer = may_be_new ? &peers_.find_or_add(event.peer) : peers_.find(event.peer);
  if (peer == nullptr) return;
  peers_.visit_by(*peer, now);
  if (event.placement) {
    if (event.placement->closing() == nullptr && !peer->failure) adopt(*peer, event);
  } else if (event.kind == Event::offered) {
    answer_offer(*peer, event, now);
  } else if (event.kind == Event::distrusted || event.kind == Event::worn) {
    review(*peer, event);
  } else if (peer->dial == event.dial && !peer->failure) {
    if (event.kind != Event::stalled) return finish_dial(*peer, event, now);
    if (peer->state.is_connected()) return;
    ++counters_.stalls;
    host_.peer_stalled(event.peer);
  }
}

void ConnectionManager::finish_dial(Peer& peer, Event& event, TimePoint now) {
  peer.dial = 0;
  if (event.kind == Event::failed) {
    peer.state.dial_failed(now);
    return fail_dial(peer, event.failure);
  }
  if (peer.state.shows_restart(event.hello)) {
    return peers_.broke(peer, Errc::connection_lost, "it has restarted");
  }
  if (event.hello.type != ConnectionType::none) {
    peer.state.dial_accepted(event.hello, event.secret);
    return place(peer, event, now);
  }
  ++counters_.dials_refused;
  peer.last_dial_failure.reset();
  if (peer.state.dial_refused(event.hello, now)) return;
  fail_dial(peer, {Errc::connection_refused, lnd::Health::remote_dropped,
                   fmt::format("cannot connect to {}: it keeps declining our HELLO, as it does "
                               "while it believes that it has connections from {}",
                               peer.id.nid, local_.nid)});
}

void ConnectionManager::fail_dial(Peer& peer, const lnd::Failure& failure) {
  ++counters_.dials_failed;
  if (peer.state.is_connected()) {
    return local_.node.log(LogLevel::info,
                           failure.why + "; going on with the connections there are");
  }
  peer.fail(failure);
  peer.last_dial_failure = peer.failure;
}

void ConnectionManager::answer_offer(Peer& peer, Event& event, TimePoint now) {
  using enum PeerState::Verdict;
  const auto verdict = peer.failure     ? not_now
                       : event.unproven ? spare
                                        : peer.state.judge_offer(event.hello);
  // The peer may have dropped the connections that we have while the network was down.
  if (verdict == spare || event.hello.type == ConnectionType::any) pump_.send_keepalive(peer, now);
  if (verdict == accept) return place(peer, event, now);
  if (verdict == restarted) peers_.broke(peer, Errc::connection_lost, "it has restarted");
  // To the caller the refusal is a lost race, so its messages wait for the connection that we dial.
  if (event.unproven && !peer.state.is_connected()) peer.call_back = event.permit;

  ++counters_.offers_refused;
  const bool keeps_version = verdict != restarted && peer.state.is_connected();
  Bytes bytes =
      encode(hello_to(local_, peer, keeps_version ? peer.state.version() : event.hello.version,
                      ConnectionType::none));
  iovec entry{bytes.data(), bytes.size()};
  Engine::Transfer transfer{event.stream, {&entry, 1}, 0};
  if (event.tls) engine_.secure(event.stream, event.tls);
  engine_.write({&transfer, 1});
  close_stream(event, false);
}

void ConnectionManager::place(Peer& peer, Event& event, TimePoint now) {
  const ConnectionType type = inverse(event.hello.type);
  const bool bulk = type == ConnectionType::bulk_in || type == ConnectionType::bulk_out;
  if (local_.events.size() > 1)
    event.placement = local_.spread.place(peer.id, static_cast<unsigned>(type), !bulk);
  event.signs = peer.signs;
  peer.signs->heard.set(now);
  peer.state.connected(event.hello);
  peer.last_dial_failure.reset();
  peer.call_back.reset();
  const unsigned home = local_.node.worker_of(peer.id),
                 worker = event.placement ? event.placement->worker() : home;
  worker == home ? adopt(peer, event) : local_.post(worker, std::exchange(event, {}));
}

void ConnectionManager::adopt(Peer& peer, Event& event) {
  const Hello& hello = event.hello;
  const bool peer_called = event.kind == Event::offered, signals = has_signals(hello, peer_called);
  peer.connections.reserve(peer.connections.size() + 1);
  std::unique_ptr<Connection> owner{
      new Connection{peer,
                     event.stream,
                     inverse(hello.type),
                     {hello.version, local_.settings.checksums, signals},
                     {host_, peer.id, hello, signals},
                     event.permit,
                     event.placement}};
  Connection& connection = *owner;
  connection.reader.attach(connection.tag(), peer.at_home ? &peer.small : nullptr,
                           local_.recipient);
  if (event.tls) engine_.secure(event.stream, event.tls);
  const auto added = pump_.add(connection);
  event.stream = -1;
  if (!added)
    return peers_.condemn(peer, added.code(), lnd::Health::local_error, added.error().message());
  peer.connections.push_back(std::move(owner));
  peer.signs = event.signs;
  if (event.may_share_memory && signals && peer.at_home && peer.connections.size() == 1) {
    peer.shortcut_role = peer_called ? Peer::joins : Peer::offers;
  }
  if (peer_called) {
    Hello answer = hello_to(local_, peer, hello.version, connection.type);
    answer.destination_incarnation = signals ? accepts_signals : 0;
    if (is_user_process(peer.id) && asks_for_name(hello)) answer.destination.pid = peer.id.pid;
    connection.writer.push_hello(answer);
    pump_.has_output(connection);
  }
  choose_connections(peer);
}

void ConnectionManager::choose_connections(Peer& peer) {
  if (peer.at_home) {
    peer.small.connection =
        peer.failure || !peer.waiting.empty() ? nullptr : peer.connection_for(false);
    const std::size_t headers = headers_bytes(peer.state.version());
    peer.small.max_copy_bytes =
        std::min(std::max(local_.settings.min_bulk_bytes, headers + 1) - headers - 1,
                 FrameWriter::copy_limit_bytes);
    return;
  }
  const Connection* best = peer.connection_for(true);
  const bool can_send = best != nullptr && best->is_bulk_out();
  if (std::exchange(peer.offers_bulk, can_send) != can_send) host_.offer_bulk(peer.id, can_send);
}

void ConnectionManager::review(Peer& peer, const Event& event) {
  for (const auto& connection : peer.connections) {
    const Engine::Health health = engine_.health(connection->stream);
    connection->worn |= health.worn;
    if (health.distrusted && event.kind == Event::distrusted && !peer.failure) {
      local_.log(LogLevel::warning, "closes its connections to {}: {}", peer.id, event.failure.why);
      peers_.condemn(peer, event.failure.status, event.failure.health, event.failure.why);
    }
  }
}

// A connection whose TLS key or certificate is due for renewal is replaced while the others go on.
// Each end stops giving it messages, sends what it has queued there, and then a farewell. It closes
// when both farewells have passed, so nothing is lost. The end that dials opens the new one.
TimePoint ConnectionManager::renew(Peer& peer, TimePoint now) {
  auto& all = peer.connections;
  for (const auto& each : all) {
    if (each->farewell_heard && !each->retiring) retire(*each);
  }
  std::erase_if(all, [&](const auto& each) {
    if (!each->farewell_heard || !each->writer.empty() || each->unconfirmed) return false;
    pump_.remove(*each, false);
    each->reader.abandon(Errc::connection_lost);
    ++counters_.connections_renewed;
    return true;
  });
  const auto worn = std::ranges::find_if(
      all, [](const auto& each) { return each->worn && each->writer.has_signals(); });
  if (std::ranges::none_of(all, [](const auto& each) { return each->retiring; })) {
    const bool too_few = peer.at_home && all.size() < least_connections_to_retire;
    if (worn == all.end() || too_few) return TimePoint::max();
    retire(**worn);
  }
  return now + lnd::check_interval;
}

void ConnectionManager::retire(Connection& connection) {
  Peer& peer = connection.peer;
  connection.retiring = true;
  if (connection.placement) connection.placement->retire();
  choose_connections(peer);
  connection.writer.finish();
  pump_.has_output(connection);
  if (!peer.at_home) return;  // The home worker hears of it when the placement is dropped.
  peer.state.retired(connection.type);
  if (peer.connection_for(false) == nullptr) {
    peers_.broke(peer, Errc::connection_lost, "it has retired its last connection");
  }
}

}  // namespace ulnet::tcp
