// An incoming message: from its header, through its place and its event, to its response.
#include <ulnet/rpc.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

constexpr std::uint32_t rpc_answer_portal = portal_count - 1;

bool is_request(MessageType type) { return type == MessageType::put || type == MessageType::get; }

}  // namespace

Message* Worker::take_message() {
  Message* message = messages_.take();
  if (message == nullptr) return nullptr;
  count_new_message();
  message->home = static_cast<std::uint8_t>(index_);
  message->resends = 0;
  message->held = message->abandoned = message->direct_get = message->stands_in = false;
  message->stream = nullptr;
  message->arrival = nullptr;
  message->forward_to = nullptr;
  return message;
}

Message* Worker::admit(const wire::Header& header, Link& arrival) {
  Message* message = take_message();
  if (message == nullptr) return nullptr;
  ++arrival.arrivals_in_progress;
  message->arrival = &arrival;
  message->header = header;
  message->role = Role::request;
  message->drop_cause = DropCause::no_match;
  return message;
}

void Worker::recycle(Message& message) {
  if (Link* arrival = message.arrival) {
    --arrival->arrivals_in_progress;
    const bool made_room = message.role != Role::discarded && message.role != Role::response;
    if ((arrival->held_back_count != 0 || arrival->overruns) && made_room) [[unlikely]] {
      relieve(*arrival);
    }
  }
  --counters_.messages;
  messages_.give(message);
}

void Worker::count_drop(const wire::Header& header, Link& arrival, DropCause cause) {
  const auto type = static_cast<std::size_t>(header.type);
  ++counters_.dropped;
  counters_.dropped_bytes += header.payload_bytes;
  ++arrival.traffic.dropped[type];
  ++arrival.local.ports[index_]->traffic.dropped[type];
  drop_log_.add(header, cause, now());
}

lnd::Verdict Worker::drop(const wire::Header& header, Link& arrival, DropCause cause) {
  count_drop(header, arrival, cause);
  return {lnd::Verdict::drop};
}

void Worker::discard(Message& message, DropCause cause) {
  message.role = Role::discarded;
  message.drop_cause = cause;
  message.incoming() = {};
}

void Worker::note_arrival(Link& arrival, MessageType type) {
  ++arrival.traffic.received[static_cast<std::size_t>(type)];
  ++arrival.local.ports[index_]->traffic.received[static_cast<std::size_t>(type)];
  if (arrival.remote == nullptr) return;
  if (!arrival.local.health.is_best() || !arrival.remote->health.is_best()) [[unlikely]] {
    arrival.local.health.change(static_cast<int>(settings_.health_sensitivity));
    arrival.remote->health.change(static_cast<int>(settings_.health_sensitivity));
  }
  if (arrival.report_next_arrival.get()) [[unlikely]] {
    const std::lock_guard lock{node_.network.mutex};
    node_.recovery.heard(arrival);
  }
}

// A node that has not discovered its gateway sends through it to reach the gateway's own far side.
// The kernel calls that a protocol error, which costs the sender its route.
bool Worker::is_addressed_here(const wire::Header& header, const LocalNi& receiver) const {
  const Nid& nid = header.destination.nid;
  return nid == receiver.nid ||
         (nid.net() != receiver.nid.net() &&
          std::any_of(interfaces_.begin() + 1, interfaces_.end(),
                      [&](const LocalNi* local) { return local->nid == nid; }));
}

lnd::Verdict Worker::arrived(Port& port, const wire::Header& header, const ProcessId& last_hop,
                             bool direct_get) {
  PeerView* source = paths_.view(last_hop);
  const bool loopback = port.loopback != nullptr;
  if (source == nullptr || (source->ni == nullptr && !loopback)) [[unlikely]] {
    ++counters_.dropped;
    drop_log_.add(header, source == nullptr ? DropCause::no_room : DropCause::bad_source, now());
    return {lnd::Verdict::drop};
  }
  Link& arrival = loopback ? *port.loopback : paths_.arrival(*source, port.local);
  if (faults_.has_rules() && faults_.drops_arrival(header, port.local.nid, now())) [[unlikely]] {
    return drop(header, arrival, DropCause::fault_rule);
  }
  note_arrival(arrival, header.type);
  if (!loopback && !is_addressed_here(header, port.local)) [[unlikely]] {
    return arrived_for_another(header, arrival, direct_get);
  }
  if (header.source != last_hop) [[unlikely]] {
    if (const auto cause = check_routed_source(header, *source, arrival)) {
      return drop(header, arrival, *cause);
    }
    source = paths_.view(header.source);
    if (source == nullptr) return drop(header, arrival, DropCause::no_room);
    if (source->ni == nullptr) return drop(header, arrival, DropCause::bad_source);
    source->ni->reached(port.local);
  }

  Message* message = admit(header, arrival);
  if (message == nullptr) return drop(header, arrival, DropCause::no_room);
  if (!is_request(header.type)) return take_response(*message, *source);
  message->direct_get = direct_get;
  // The driver's own credits limit the GETs that it answers itself.
  const bool has_turn = direct_get || (arrival.held_back_count == 0 && has_room_for_more(arrival));
  const auto kind = has_turn ? take_request(*message, *source) : hold_back(*message);
  if (kind != lnd::Verdict::drop) [[likely]] {
    return {kind, message};
  }
  if (message->role == Role::answered) {
    message->outcome.status = Errc::ok;
    enqueue(*message, Stage::received);
  } else {
    message->role = Role::discarded;
    recycle(*message);
  }
  return {lnd::Verdict::drop};
}

std::optional<DropCause> Worker::check_routed_source(const wire::Header& header,
                                                     const PeerView& last_hop,
                                                     const Link& arrival) {
  const Net net = header.source.nid.net();
  if (header.source.nid.is_any()) return DropCause::bad_source;
  if (settings_.drop_asym_route != 0 && !paths_.is_gateway_to(last_hop, net)) {
    return DropCause::asymmetric_route;
  }
  if (is_forged(header, arrival)) return DropCause::unprotected;
  return std::nullopt;
}

// No honest node sends in clear what has its source on a net that this node reaches by TLS.
bool Worker::is_forged(const wire::Header& header, const Link& arrival) const {
  if (!has_protected_interface_ || arrival.local.is_protected.get() || arrival.remote == nullptr) {
    return false;
  }
  return std::any_of(interfaces_.begin(), interfaces_.end(), [&](const LocalNi* local) {
    return local->is_protected.get() && local->nid.net() == header.source.nid.net();
  });
}

// A request that is dropped has been counted when this returns.
lnd::Verdict::Kind Worker::take_request(Message& request, const PeerView& source) {
  const wire::Header& header = request.header;
  request.role = Role::request;
  request.initiator = source.primary;
  request.requested_bytes = header.payload_bytes + header.length_bytes;
  if (header.portal == wire::ping_portal) [[unlikely]] {
    if_memory_allows([&] { node_.announcer.expect(index_, header, request.arrival->local); });
    if (wire::is_route_trial(header)) report_last_hop(request);
  } else if (wire::has_any(header.handle,
                           wire::handle_bit::numbered | wire::handle_bit::addressee)) {
    if (const auto kind = screen(request)) return *kind;
  }
  if (node_.portals.match(request, source.nids) == Match::matched) [[likely]] {
    if (request.stream != nullptr && header.type == MessageType::get) review_numbered_get(request);
    return lnd::Verdict::place;
  }
  if (request.held) return lnd::Verdict::hold;
  leave_ledger(request, std::nullopt);
  // RPC answers each copy of a request, and only the first answer finds its buffer.
  const bool is_late = header.portal == rpc_answer_portal && header.type == MessageType::put;
  count_drop(header, *request.arrival, is_late ? DropCause::late_response : DropCause::no_match);
  const bool doubted = doubts_sender(request, source);
  // The buffer may be for the other node that lists the source, which has other NIDs to send from.
  if (source.is_disputed && may_refuse(request)) {
    return answer_only(request, static_cast<std::uint32_t>(wire::Refusal::disputed_source));
  }
  if (doubted && may_refuse(request)) {
    return answer_only(request, static_cast<std::uint32_t>(wire::Refusal::busy));
  }
  return lnd::Verdict::drop;
}

lnd::Verdict Worker::take_response(Message& response, const PeerView& source) {
  const wire::Header& header = response.header;
  Link& arrival = *response.arrival;
  response.role = Role::response;
  const bool is_notice = wire::refusal_in(header) && take_notice(header, arrival);
  Operation* operation = is_notice ? nullptr : claim_response(header, source, arrival);
  if (operation == nullptr) [[unlikely]] {
    // On a slow path the answers to repeated pings come late as a matter of course.
    if (!is_notice && !wire::is_of_portal_zero(header.handle)) {
      count_drop(header, arrival, DropCause::late_response);
    }
    recycle(response);
    return {lnd::Verdict::drop};
  }
  const FragmentList& sink = operation->fragments;
  const bool fits = header.payload_bytes <= sink.size_bytes();
  response.operation = operation;
  response.incoming() = fits ? sink.range(0, header.payload_bytes) : lnd::Payload{};
  if (!sink.on_device() || arrival.local.carries_device_memory.get()) [[likely]] {
    return {lnd::Verdict::place, &response};
  }
  driver_received(response, Errc::not_supported);
  return {lnd::Verdict::drop};
}

// Acts on what a refusal says of the network. Returns whether no operation waits for it.
bool Worker::take_notice(const wire::Header& header, const Link& arrival) {
  if (arrival.remote == nullptr) return false;
  const auto refusal = wire::refusal_in(header);
  if (refusal == wire::Refusal::receipt) {
    take_receipt(header.handle);
    return true;
  }
  if (refusal == wire::Refusal::wrong_node) doubt(header.source.nid);
  if (refusal >= wire::Refusal::recent_loss) {
    const std::lock_guard lock{node_.network.mutex};
    node_.route_trials.take_report(*arrival.remote, header);
    return true;
  }
  if (SlotId::tag(header.handle.object_cookie) % 2 != 0 || wire::wants_ack(header.handle)) {
    return false;
  }
  // The PUT has long had its result, so only the log can tell.
  node_.log(LogLevel::warning, "a PUT without ACK to {} was lost: {}", header.source,
            refusal == wire::Refusal::wrong_node ? "another node has that NID now"
            : refusal == wire::Refusal::disputed_source
                ? "another node lists the NID that it was sent from"
                : "a router could not pass it on");
  return true;
}

lnd::Verdict Worker::arrived_for_another(const wire::Header& header, Link& arrival,
                                         bool direct_get) {
  const Nid& nid = header.destination.nid;
  if (direct_get || nid.is_any() || nid.net() == arrival.local.nid.net() ||
      nid.net().type == NetType::lo) {
    ++counters_.errors;
    node_.log(LogLevel::warning,
              "{}: {} sent it a message that is addressed to {}; closing the connection",
              arrival.local.nid, arrival.next_hop, nid);
    return {lnd::Verdict::protocol_error};
  }
  if (now() >= forward_until_) return drop(header, arrival, DropCause::not_a_router);
  if (is_forged(header, arrival)) return drop(header, arrival, DropCause::unprotected);
  PeerView* destination = paths_.view(header.destination);
  Message* message = destination != nullptr ? admit(header, arrival) : nullptr;
  if (message == nullptr) return drop(header, arrival, DropCause::no_room);
  const auto kind = router_.admit(*message, *destination);
  if (kind != lnd::Verdict::drop) return {kind, message};
  message->role = Role::discarded;
  recycle(*message);
  return {kind};
}

void Worker::driver_received(Message& message, Errc status) {
  message.outcome.status = status;
  if (message.forward_to != nullptr) router_.stop_timer(message);
  if (message.held) [[unlikely]] {
    // Until its wait is known to be over, another thread may be giving it a buffer.
    if (!stop_waiting(message)) {
      message.abandoned = true;
      return;
    }
    discard(message, DropCause::broken_off);
  } else if (faults_.has_rules() && message.arrival->remote != nullptr) [[unlikely]] {
    message.stage = Stage::received;
    if (faults_.delays(message, message.arrival->local.nid, now())) return;
  }
  enqueue(message, Stage::received);
}

void Worker::resume_receive(Message& message) {
  message.held = false;
  if (message.role == Role::held_back || message.role == Role::copy) {
    wait_deadlines_.disarm(message);
    PeerView* source = message.abandoned ? nullptr : paths_.view(message.header.source);
    if (source == nullptr) {
      discard(message, DropCause::broken_off);
    } else if (const auto kind = take_request(message, *source); kind == lnd::Verdict::hold) {
      return;
    } else if (kind == lnd::Verdict::drop) {
      answer_only(message, Message::no_answer);
    }
  }
  if (message.abandoned) return receive_completed(message);
  Port& port = *message.arrival->local.ports[index_];
  port.needs_flush = true;
  call_driver(port, [&](lnd::Endpoint& driver) { driver.resume(message); });
}

void Worker::receive_completed(Message& message) {
  if (message.role == Role::forwarded) return router_.forward(message);
  if (message.role == Role::discarded || message.role == Role::answered) [[unlikely]] {
    return receive_ended_early(message);
  }
  const bool ok = message.outcome.status == Errc::ok;
  const bool get = message.header.type == MessageType::get;
  if (ok) [[likely]] {
    ++counters_.received;
    if (!get) counters_.received_bytes += message.incoming().size();
  } else {
    count_drop(message.header, *message.arrival, DropCause::broken_off);
    if (parks(message)) return;
  }
  if (message.role == Role::response) {
    return pass_to<Stage::event>(message.operation->home, message);
  }
  if (get && ok) {
    if (!message.direct_get) return respond(message, MessageType::reply);
    ++counters_.sent;
    counters_.sent_bytes += message.incoming().size();
  }
  pass_to<Stage::event>(SlotId::worker(message.buffer->id), message);
}

void Worker::receive_ended_early(Message& message) {
  if (message.role == Role::discarded) {
    leave_ledger(message, std::nullopt);
    count_drop(message.header, *message.arrival, message.drop_cause);
  } else if (message.outcome.status == Errc::ok && message.answer != Message::no_answer) {
    return respond(message, MessageType::ack);
  }
  recycle(message);
}

bool Worker::may_refuse(const Message& request) const {
  const wire::Header& header = request.header;
  const Link& arrival = *request.arrival;
  // A router takes it for a protocol error if it is to pass a message on within one net.
  const bool has_way_back = header.source.nid == arrival.next_hop.nid ||
                            header.source.nid.net() != arrival.local.nid.net();
  return is_request(header.type) && wire::is_from_ulnet(header.handle) && has_way_back &&
         has_room_for_more(arrival);
}

void Worker::refuse(Message& request, wire::Refusal refusal) {
  answer_only(request, static_cast<std::uint32_t>(refusal));
  request.resends = 0;
  request.outcome.status = Errc::ok;
  enqueue(request, Stage::received);
}

void Worker::notify_sender(const wire::Header& request, Link& arrival, wire::Refusal refusal,
                           Duration time) {
  Message* notice = has_room_for_more(arrival) ? admit(request, arrival) : nullptr;
  if (notice == nullptr) return;
  wire::set_time_in_refusal(notice->header, time);
  refuse(*notice, refusal);
}

// A response goes back the way that its request came, with the two ends swapped.
void Worker::respond(Message& request, MessageType type) {
  wire::Header& header = request.header;
  const bool reply = type == MessageType::reply;
  std::swap(header.source, header.destination);
  if (request.forward_to == nullptr) header.source.pid = lustre_pid;
  request.stands_in = false;
  header.type = type;
  header.payload_bytes = reply ? request.incoming().size() : 0;
  header.length_bytes = reply                            ? 0
                        : request.role == Role::answered ? request.answer
                                                         : request.incoming().size();
  request.outgoing() = reply ? request.incoming() : lnd::Payload{};
  send_by(request, *request.arrival);
}

void Worker::response_left(Message& message) {
  const wire::Header& header = message.header;
  const bool routed = header.destination.nid != message.next_hop.nid;
  if (routed && message.outcome.never_left && is_path_failure(message.outcome) &&
      may_resend(message)) [[unlikely]] {
    PeerView* view = paths_.view(header.destination);
    const Wish wish{&message.arrival->local, Operation::Reach::same_nid, true,
                    message.outgoing().on_device()};
    const Choice choice =
        view != nullptr && view->ni != nullptr ? paths_.choose(*view, wish) : Choice{};
    // Only a gateway's links outlast every message.
    if (choice.is_sound() && choice.link->next_hop.nid != *choice.destination) {
      count_resend(message);
      return send_by(message, *choice.link);
    }
  }
  if (message.outcome.status != Errc::ok && message.outcome.status != Errc::cancelled)
      [[unlikely]] {
    drop_log_.add(header, DropCause::response_failed, now());
  }
  if (header.type == MessageType::ack) return recycle(message);
  if (message.stream != nullptr && parks(message)) return;
  pass_to<Stage::event>(SlotId::worker(message.buffer->id), message);
}

void Worker::deliver(Message& request) {
  const auto ending = node_.portals.table(index_).end_use(*request.buffer);
  if (request.role == Role::unlink) {
    recycle(request);
    return ending.handler->on_event({.released = true, .user_data = ending.user_data});
  }
  const wire::Header& header = request.header;
  const bool put = header.type == MessageType::put;
  const bool swapped = header.type == MessageType::reply;
  const Errc status = request.outcome.status;
  const ProcessId& source = swapped ? header.destination : header.source;
  ending.handler->on_event({.type = put ? EventType::put : EventType::get,
                            .released = ending.released,
                            .status = status,
                            .user_data = ending.user_data,
                            .portal = header.portal,
                            .requested_bytes = request.requested_bytes,
                            .size_bytes = request.incoming().size(),
                            .offset = request.buffer_offset,
                            .match_bits = header.match_bits,
                            .header_data = header.header_data,
                            .target = swapped ? header.source : header.destination,
                            .source = source,
                            .initiator = {request.initiator, source.pid},
                            .sender = request.arrival->next_hop.nid});
  const bool placed = put && status == Errc::ok;
  if (request.stream != nullptr) {
    const bool whole = request.incoming().size() == header.payload_bytes;
    const std::uint32_t kept = ending.never_ack ? PutLedger::kept_without_ack
                               : whole          ? PutLedger::kept_whole
                                                : request.incoming().size();
    leave_ledger(request, placed ? std::optional{kept} : std::nullopt);
  }
  if (placed && wire::wants_ack(header.handle) && !ending.never_ack) {
    return respond(request, MessageType::ack);
  }
  pass_to<Stage::recycle>(request.home, request);
}

void Worker::announce_unlink(Buffer& buffer) {
  Message* message = is_own_thread() ? take_message() : nullptr;
  if (message == nullptr) return post_task([this, &buffer] { announce_unlink(buffer); });
  message->role = Role::unlink;
  message->buffer = &buffer;
  enqueue(*message, Stage::event);
  if (!in_turn_) wake_self();
}

}  // namespace ulnet::core
