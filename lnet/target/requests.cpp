#include "lnet/target/requests.hpp"

namespace ulnet::core {

lnd::Verdict::Kind Requests::take(Message& request, const PeerView& source) {
  const wire::Header& header = request.header;
  request.role = Role::request;
  request.initiator = source.primary;
  request.requested_bytes = header.payload_bytes + header.length_bytes;
  if (header.portal == wire::ping_portal) [[unlikely]] {
    expect_on_portal_zero(request);
  } else if (wire::has_any(header.handle,
                           wire::handle_bit::numbered | wire::handle_bit::addressee)) {
    if (const auto kind = guard_.screen(request)) return *kind;
  }
  if (portals_.match(request, source.nids) == Match::matched) [[likely]] {
    if (request.stream != nullptr && header.type == MessageType::get)
      guard_.review_numbered_get(request);
    return lnd::Verdict::place;
  }
  return request.held ? lnd::Verdict::hold : turn_down(request, source);
}

void Requests::expect_on_portal_zero(const Message& request) {
  const wire::Header& header = request.header;
  const Link& link = request.arrival->link;
  if_memory_allows([&] { announcer_.expect(loop_.index, header, link.local); });
  // A kernel router tells nobody what died with a connection, and no router need notice that a
  // response did. So the destination of a route trial reports on its side of the last hop.
  if (!wire::is_route_trial(header) || link.next_hop == header.source || link.remote == nullptr)
    return;
  PeerView* router = views_.view(link.next_hop);
  if (router != nullptr && router->ni != nullptr) monitor_.report_losses(request, *router);
}

lnd::Verdict::Kind Requests::turn_down(Message& request, const PeerView& source) {
  constexpr std::uint32_t rpc_answer_portal = portal_count - 1;
  const wire::Header& header = request.header;
  guard_.leave_ledger(request, std::nullopt);
  // RPC answers each copy of a request, and only the first answer finds its buffer.
  const bool is_late = header.portal == rpc_answer_portal && header.type == MessageType::put;
  intake_.drop(header, *request.arrival, is_late ? DropCause::late_response : DropCause::no_match);
  const bool doubted = doubts_sender(request, source);
  if (!responder_.may_refuse(request)) return lnd::Verdict::drop;
  if (wire::has_any(header.handle, wire::handle_bit::needs_service) &&
      !portals_.is_reserved(header.portal)) {
    return request.answer_only(wire::Refusal::no_service);
  }
  // The buffer may be for the other node that lists the source, which has other NIDs to send from.
  if (source.is_disputed) return request.answer_only(wire::Refusal::disputed_source);
  return doubted ? request.answer_only(wire::Refusal::busy) : lnd::Verdict::drop;
}

// Behind a router nothing shows that an address has changed hands. So if a buffer would have taken
// the request from another node, its source is asked who it is now.
bool Requests::doubts_sender(const Message& request, const PeerView& source) {
  const wire::Header& header = request.header;
  if (header.source == request.arrival->link.next_hop || header.source.pid != lustre_pid ||
      source.ni == nullptr) {
    return false;
  }
  for (unsigned worker = 0; worker < loop_.runtime.options.workers; ++worker) {
    if (!portals_.table(worker).awaits_other_sender(header, *source.nids)) continue;
    const std::lock_guard lock{network_.mutex};
    if (source.ni->peer && source.ni->evidence_waiters.empty()) {
      discovery_.request_evidence(*source.ni, [](Errc /*status*/) {});
    }
    return true;
  }
  return false;
}

bool Requests::take_again(Message& request) {
  request.disarm_deadline();
  PeerView* source = request.abandoned ? nullptr : views_.view(request.header.source);
  if (source == nullptr) {
    request.discard(DropCause::broken_off);
    return true;
  }
  const auto kind = take(request, *source);
  if (kind == lnd::Verdict::drop) request.answer_only(Message::no_answer);
  return kind != lnd::Verdict::hold;
}

void Requests::received(Message& request) {
  const bool get = request.header.type == MessageType::get;
  if (request.outcome.status != Errc::ok) [[unlikely]] {
    intake_.drop(request.header, *request.arrival, DropCause::broken_off);
    if (!guard_.parks(request)) pass_to_buffer(request);
    return;
  }
  intake_.count_received(get ? 0 : request.incoming().size());
  if (get) {
    if (!request.direct_get) return responder_.respond(request, MessageType::reply);
    ++loop_.counters.sent;
    loop_.counters.sent_bytes += request.incoming().size();
  }
  pass_to_buffer(request);
}

void Requests::ended_early(Message& message) {
  if (message.role == Role::discarded) {
    guard_.leave_ledger(message, std::nullopt);
    intake_.drop(message.header, *message.arrival, message.drop_cause);
  } else if (message.outcome.status == Errc::ok && message.answer != Message::no_answer) {
    return responder_.respond(message, MessageType::ack);
  }
  intake_.recycle(message);
}

void Requests::response_left(Message& request) {
  if (request.outcome.status != Errc::ok && responder_.resends(request)) return;
  if (request.header.type == MessageType::ack) return intake_.recycle(request);
  if (request.stream == nullptr || !guard_.parks(request)) pass_to_buffer(request);
}

void Requests::deliver(Message& request) {
  const auto ending = portals_.table(loop_.index).end_use(*request.buffer);
  if (request.role == Role::unlink) {
    intake_.recycle(request);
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
                            .sender = request.arrival->link.next_hop.nid});
  const bool placed = put && status == Errc::ok;
  if (request.stream != nullptr) {
    const bool whole = request.incoming().size() == header.payload_bytes;
    const std::uint32_t kept = ending.never_ack ? PutLedger::kept_without_ack
                               : whole          ? PutLedger::kept_whole
                                                : request.incoming().size();
    guard_.leave_ledger(request, placed ? std::optional{kept} : std::nullopt);
  }
  if (placed && wire::wants_ack(header.handle) && !ending.never_ack) {
    return responder_.respond(request, MessageType::ack);
  }
  if (loop_.keeps(request.home, request, Stage::recycle)) intake_.recycle(request);
}

void Requests::announce_unlink(Buffer& buffer) {
  Message* message = loop_.is_own_thread() ? intake_.take_record() : nullptr;
  if (message == nullptr) {
    return loop_.post_task([this, &buffer] {
      const auto ending = portals_.table(loop_.index).end_use(buffer);
      ending.handler->on_event({.released = true, .user_data = ending.user_data});
    });
  }
  message->role = Role::unlink;
  message->buffer = &buffer;
  loop_.enqueue(*message, Stage::event);
  loop_.note_work();
}

}  // namespace ulnet::core
