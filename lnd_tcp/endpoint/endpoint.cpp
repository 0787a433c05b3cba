// The calls of the core.
#include "lnd_tcp/endpoint/endpoint.hpp"

#include "lnd_tcp/protocol/memory_check.hpp"

namespace ulnet::tcp {

Endpoint::Endpoint(const Local& local, lnd::Host& host, std::unique_ptr<Engine> engine,
                   Connector& connector, WorkerCounters& counters)
    : local_(local),
      settings_(local.settings),
      host_(host),
      engine_(std::move(engine)),
      connector_(connector),
      counters_(counters),
      pump_(*engine_, host, *this, counters, local.settings.bulk_slice_bytes) {}

Link* Endpoint::find_link(const ProcessId& peer) {
  const auto found = links_.find(peer);
  return found == links_.end() ? nullptr : &found->second;
}

Link& Endpoint::look_up(const ProcessId& peer) {
  latest_link_ = &links_.try_emplace(peer, settings_, local_.nid, peer).first->second;
  return *latest_link_;
}

void Endpoint::send(lnd::Send& send) { enqueue(link_to(send.next_hop), send); }

void Endpoint::enqueue(Link& link, lnd::Send& send) {
  const bool large =
      headers_bytes(link.state.version()) + send.header.payload_bytes >= settings_.min_bulk_bytes;
  Connection* connection = large ? link.connection_for(true) : link.small_messages;
  if (connection == nullptr) [[unlikely]] {
    send.scratch[0] = 0;
    link.waiting.push_back(send);
    return visit_by(link, TimePoint::min());
  }
  if (!connection->writer.can_carry(send)) [[unlikely]] {
    local_.node.log(LogLevel::warning,
                    "a message with an IPv6 NID cannot cross a connection of socklnd version 2 or "
                    "3; set protocol=4 on both of its ends, unless one is a Lustre 2.17.0 kernel, "
                    "which that can crash");
    return host_.sent(
        send,
        {.status = Errc::not_supported, .health = lnd::Health::local_error, .never_left = true});
  }
  // Without signals a frame cannot be taken back once it has begun, so it must not begin.
  if (send.header.payload_bytes > max_bare_payload_bytes && !connection->writer.has_signals() &&
      has_bad_source(send)) [[unlikely]] {
    return host_.sent(send, {.status = Errc::bad_address, .never_left = true});
  }
  if (!large && send.header.payload_bytes != 0) pump_.has_small_payload();
  send.scratch[0] = connection->tag();
  connection->writer.push(send);
  pump_.has_output(*connection);
}

// A message that we only forward is in the router's own buffer.
bool Endpoint::has_bad_source(const lnd::Send& send) const {
  return send.header.source.nid.net() == local_.nid.net() && !is_readable(send.payload);
}

void Endpoint::flush(TimePoint now) {
  now_ = now;
  pump_.write(now);
  run_timers();
}

bool Endpoint::poll(TimePoint now) {
  now_ = now;
  // Reading comes first: a peer's new connection may follow the end of its old ones.
  bool progress = pump_.poll(now);
  progress |= run_timers();
  if (connector_.has_events()) [[unlikely]] {
    handle_events();
    progress = true;
  }
  return progress || pump_.has_work();
}

void Endpoint::resume(lnd::Receive& receive) {
  pump_.resume(*Connection::from_tag(receive.scratch[0]));
}

void Endpoint::abort(lnd::Send& send, bool expired) {
  Connection* connection = Connection::from_tag(send.scratch[0]);
  if (connection == nullptr) {
    link_to(send.next_hop).waiting.remove(send);
  } else if (!connection->writer.withdraw(send)) {
    if (!connection->writer.detach(send, !expired, host_) && expired) {
      condemn(connection->link, Errc::timed_out, lnd::Health::network_timeout,
              "a message was still half sent at its deadline");
    }
    return;
  }
  host_.sent(send, {.status = Errc::cancelled,
                    .health = expired ? lnd::Health::network_timeout : lnd::Health::local_aborted,
                    .never_left = true});
}

void Endpoint::abort_receive(lnd::Receive& receive) {
  FrameReader& reader = Connection::from_tag(receive.scratch[0])->reader;
  if (reader.is_placing(receive)) reader.discard_rest(Errc::cancelled);
}

void Endpoint::probe(const ProcessId& peer) {
  Link* link = find_link(peer);
  if (link == nullptr) return;
  link->probe_wanted = true;
  visit_by(*link, TimePoint::min());
}

void Endpoint::send_keepalive(Link& link) {
  Connection* connection = link.connection_for_noop();
  link.last_keepalive = now_;
  if (connection == nullptr || connection->writer.urgent_bytes() != 0) return;
  connection->writer.push_keepalive();
  pump_.has_output(*connection);
  ++counters_.keepalives_sent;
}

void Endpoint::disconnect(const ProcessId& peer) {
  Link& link = link_to(peer);
  condemn(link, Errc::timed_out, lnd::Health::network_timeout, "the path to it stopped working");
  close_link(link);
}

lnd::Wait Endpoint::prepare_wait(TimePoint now) {
  const TimePoint deadline = timers_.empty() ? TimePoint::max() : timers_.begin()->due;
  if (deadline <= now || connector_.has_events() || !pump_.prepare_wait()) return {.busy = true};
  return {.deadline = deadline};
}

void Endpoint::close() {
  for (auto& [peer, link] : links_) {
    end_messages(link, {Errc::network_down, lnd::Health::local_aborted, {}});
  }
  latest_link_ = nullptr;
  links_.clear();
}

}  // namespace ulnet::tcp
