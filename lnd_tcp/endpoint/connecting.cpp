// How links get their connections: dialling, and answering those who dial us.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnd_tcp/endpoint/endpoint.hpp"
#include "lnd_tcp/protocol/handshake.hpp"

namespace ulnet::tcp {
namespace {

// After a failed dial, messages wait for the next if it is this near, and otherwise fail at once.
constexpr Duration max_wait_for_redial = std::chrono::milliseconds{250};

}  // namespace

Hello Endpoint::hello_to(const ProcessId& peer, std::uint32_t version, ConnectionType type) const {
  return {.version = version,
          .source = {local_.nid},
          .destination = {peer.nid, 0},
          .source_incarnation = local_.incarnation,
          .destination_incarnation = offers_signals,
          .type = type};
}

// Returns when to ask again.
TimePoint Endpoint::dial_if_due(Link& link) {
  const bool has_messages = !link.waiting.empty();
  if (has_messages && is_user_process(link.peer)) {
    link.failure = {
        Errc::unreachable, lnd::Health::remote_error,
        fmt::format("{} has no connection, and a user process cannot be dialled", link.peer)};
    return now_;
  }
  const auto type = link.state.missing(has_messages, local_.bulk_connections);
  // Until the peer has retired a connection too, it would refuse the one that replaces it.
  const bool too_soon = std::ranges::any_of(
      link.connections, [](const auto& each) { return each->retiring && !each->farewell_heard; });
  if (!type || too_soon) return TimePoint::max();
  if (now_ < link.state.dial_time()) {
    if (!link.last_dial_failure || link.state.dial_time() - now_ <= max_wait_for_redial) {
      return link.state.dial_time();
    }
    link.failure = link.last_dial_failure;
    return now_;
  }
  link.dial = ++dials_;
  link.state.dial_started(now_);
  ++counters_.dials;
  connector_.dial(link.dial, link.peer, hello_to(link.peer, link.state.version(), *type));
  return TimePoint::max();
}

void Endpoint::handle_events() {
  const auto events = connector_.take_events();
  for (auto event = events.begin(); event != events.end(); ++event) {
    in_hand_ = event->stream;
    try {
      handle(*event);
    } catch (const std::bad_alloc&) {
      close_in_hand(true);
      while (++event != events.end()) {
        in_hand_ = event->stream;
        close_in_hand(true);
      }
      throw;
    }
  }
}

void Endpoint::close_in_hand(bool reset) {
  if (in_hand_ >= 0) engine_->close(std::exchange(in_hand_, -1), reset);
}

void Endpoint::handle(const Connector::Event& event) {
  if (event.tls) engine_->secure(event.stream, event.tls);
  if (event.kind == Connector::Event::offered) return answer_offer(event);
  if (event.kind == Connector::Event::distrusted || event.kind == Connector::Event::worn) {
    return review(event);
  }
  Link* link = find_link(event.peer);
  if (link == nullptr || link->dial != event.dial || link->failure) {
    close_in_hand(true);
  } else if (event.kind != Connector::Event::stalled) {
    link->dial = 0;
    finish_dial(*link, event);
    visit_by(*link, now_);
  } else if (!link->state.is_connected()) {
    ++counters_.stalls;
    host_.peer_stalled(event.peer);
  }
}

void Endpoint::finish_dial(Link& link, const Connector::Event& event) {
  if (event.kind == Connector::Event::failed) {
    link.state.dial_failed(now_);
    return fail_dial(link, event.failure);
  }
  if (link.state.shows_restart(event.hello)) {
    close_in_hand(false);
    return broke(link, Errc::connection_lost, "it has restarted");
  }
  if (event.hello.type != ConnectionType::none) {
    link.state.dial_accepted(event.anonymous);
    return add_connection(link, event);
  }
  close_in_hand(false);
  ++counters_.dials_refused;
  link.last_dial_failure.reset();
  if (!link.state.dial_refused(event.hello, now_)) {
    fail_dial(link, {Errc::connection_refused, lnd::Health::remote_dropped,
                     fmt::format("cannot connect to {}: it keeps declining our HELLO, as it does "
                                 "while it believes that it has connections from {}",
                                 link.peer.nid, local_.nid)});
  }
}

void Endpoint::fail_dial(Link& link, const Failure& failure) {
  ++counters_.dials_failed;
  if (link.state.is_connected()) {
    local_.node.log(LogLevel::info, failure.why + "; going on with the connections there are");
  } else {
    link.failure = link.last_dial_failure = failure;
  }
}

void Endpoint::answer_offer(const Connector::Event& event) {
  if (counters_.connections.get() >= settings_.max_connections) {
    local_.node.log(LogLevel::warning,
                    fmt::format("{} turned {} away: max_connections ({}) is reached", local_.nid,
                                event.peer, settings_.max_connections));
    ++counters_.offers_refused;
    return close_in_hand(true);
  }
  Link& link = link_to(event.peer);
  if (link.failure) close_link(link);
  visit_by(link, now_);
  switch (link.state.judge_offer(event.hello, local_.bulk_connections)) {
    case LinkState::Admission::accept:
      return add_connection(link, event);
    case LinkState::Admission::restarted:
      broke(link, Errc::connection_lost, "it has restarted");
      break;
    case LinkState::Admission::enough:
      // It may have dropped those that we have while the network was down. This finds out.
      send_keepalive(link);
      break;
    case LinkState::Admission::lost_race:
      break;
  }
  refuse(event);
}

void Endpoint::refuse(const Connector::Event& event) {
  ++counters_.offers_refused;
  Bytes bytes;
  append(bytes, hello_to(event.peer, event.hello.version, ConnectionType::none));
  iovec entry{bytes.data(), bytes.size()};
  Engine::Transfer transfer{event.stream, {&entry, 1}, 0};
  engine_->write({&transfer, 1});
  close_in_hand(false);
}

void Endpoint::add_connection(Link& link, const Connector::Event& event) {
  link.connections.reserve(link.connections.size() + 1);
  const bool peer_called = event.kind == Connector::Event::offered;
  const bool signals = has_signals(event.hello, peer_called);
  auto owner = std::make_unique<Connection>(link, event.stream, event.hello, host_,
                                            settings_.checksums, signals);
  Connection* const connection = owner.get();
  connection->lease = event.lease;
  const auto added = pump_.add(*connection);
  in_hand_ = -1;
  if (!added) return condemn(link, added.code(), lnd::Health::local_error, added.error().message());
  link.connections.push_back(std::move(owner));
  if (peer_called) {
    Hello answer = hello_to(link.peer, event.hello.version, connection->type);
    answer.destination_incarnation = signals ? accepts_signals : 0;
    connection->writer.push_hello(answer);
    pump_.has_output(*connection);
  }
  link.small_messages = link.connection_for(false);
  link.state.connected(event.hello);
  link.last_dial_failure.reset();
  link.last_heard = now_;
  for (auto waiting = std::move(link.waiting); !waiting.empty();) {
    enqueue(link, *waiting.pop_front());
  }
}

}  // namespace ulnet::tcp
