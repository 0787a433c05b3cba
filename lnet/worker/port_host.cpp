#include "lnet/worker/port_host.hpp"

namespace ulnet::core {

bool PortHost::arrived_whole(lnd::Channel& channel, const wire::Header& header,
                             const std::byte* payload) {
  auto* arrival = static_cast<WorkerLink*>(channel.user);
  if (arrival == nullptr || !has_current_view(*arrival)) [[unlikely]] {
    return arrived_whole_anew(channel, header, payload);
  }
  if (header.type != MessageType::put) return take_whole_response(*arrival, header, payload);
  return take_whole(*arrival, header, MessageType::put, [&](EventQueue::Entry& entry) {
    return parts_.straight_receiver.take(*arrival, header, payload, entry);
  });
}

bool PortHost::arrived_whole_anew(lnd::Channel& channel, const wire::Header& header,
                                  const std::byte* payload) {
  WorkerLink* arrival = link_to(header.source);
  if (arrival == nullptr) return false;
  arrival->attach(&channel);
  return has_current_view(*arrival) && arrived_whole(channel, header, payload);
}

bool PortHost::take_whole_response(WorkerLink& arrival, const wire::Header& header,
                                   const std::byte* payload) {
  return header.type != MessageType::get &&
         take_whole(arrival, header, header.type, [&](EventQueue::Entry& entry) {
           return parts_.responses.take_whole(arrival, header, payload, entry);
         });
}

template <class Take>
bool PortHost::take_whole(WorkerLink& arrival, const wire::Header& header, MessageType type,
                          Take take) {
  WorkerParts& parts = parts_;
  // A message that has a record may be ahead of this one, and its event must come first.
  if (arrival.arrivals_in_progress != 0 || !parts.copy.allows_straight_path() ||
      !parts.arrivals.has_room()) {
    return false;
  }
  EventQueue::Entry& entry = parts.arrivals.next();
  entry.ack_by = nullptr;
  if (!take(entry)) return false;
  parts.arrivals.push();
  arrival.view->used = true;
  parts.intake.count_received(header.payload_bytes);
  parts.intake.note_arrival(arrival, type);
  return true;
}

lnd::Verdict PortHost::arrived(const wire::Header& header, const ProcessId& last_hop,
                               bool direct_get) {
  PeerView* view = parts_.views.view(last_hop);
  if (view == nullptr || (view->ni == nullptr && port_.loopback == nullptr)) [[unlikely]] {
    ++parts_.loop.counters.dropped;
    parts_.intake.drop_log.add(header, view == nullptr ? DropCause::no_room : DropCause::bad_source,
                               parts_.loop.now());
    return {lnd::Verdict::drop};
  }
  WorkerLink& arrival =
      port_.loopback ? port_.loopback->home : parts_.views.arrival(*view, port_.local);
  const lnd::Verdict verdict = classify(header, *view, arrival, direct_get);
  if (verdict.receive != nullptr) static_cast<Message*>(verdict.receive)->receiving = true;
  return verdict;
}

lnd::Verdict PortHost::classify(const wire::Header& header, PeerView& last_hop, WorkerLink& arrival,
                                bool direct_get) {
  Intake& intake = parts_.intake;
  if (parts_.faults.has_rules() && parts_.faults.drops_arrival(header, port_.local.nid))
      [[unlikely]] {
    return intake.drop(header, arrival, DropCause::fault_rule);
  }
  intake.note_arrival(arrival, header.type);
  if (!port_.loopback && !is_addressed_here(header)) [[unlikely]] {
    return arrived_for_another(header, arrival, direct_get);
  }
  PeerView* source = &last_hop;
  if (header.source != last_hop.id) [[unlikely]] {
    if (const auto cause = check_routed_source(header, last_hop))
      return intake.drop(header, arrival, *cause);
    source = parts_.views.view(header.source);
    if (source == nullptr) return intake.drop(header, arrival, DropCause::no_room);
    if (source->ni == nullptr) return intake.drop(header, arrival, DropCause::bad_source);
    source->ni->reached(port_.local);
    // A refusal may be the router's own, and shows no way to the client.
    if (header.source.pid != lustre_pid && !wire::refusal_in(header)) {
      parts_.views.note_sighting(*source, arrival.link);
    }
  }
  if (wire::refusal_in(header) == wire::Refusal::receipt) [[unlikely]] {
    parts_.guard.take_receipt(header.handle);
    return {lnd::Verdict::drop};
  }
  Message* message = intake.admit(header, arrival);
  if (message == nullptr) return intake.drop(header, arrival, DropCause::no_room);
  message->direct_get = direct_get;
  return is_request(header.type) ? take_request(*message, *source)
                                 : parts_.responses.take(*message, *source);
}

lnd::Verdict PortHost::take_request(Message& request, const PeerView& source) {
  const WorkerLink& arrival = *request.arrival;
  // The driver's own credits limit the GETs that it answers itself.
  const bool has_turn = request.direct_get ||
                        (arrival.held_back_count == 0 && parts_.intake.has_room_for_more(arrival));
  const auto kind =
      has_turn ? parts_.requests.take(request, source) : parts_.intake.hold_back(request);
  if (kind != lnd::Verdict::drop) [[likely]] {
    return {kind, &request};
  }
  if (request.role == Role::answered) {
    request.outcome.status = Errc::ok;
    parts_.loop.enqueue(request, Stage::received);
  } else {
    request.role = Role::discarded;
    parts_.intake.recycle(request);
  }
  return {lnd::Verdict::drop};
}

// A node that has not discovered its gateway sends through it to reach the gateway's own far side.
// The kernel calls that a protocol error, which costs the sender its route.
bool PortHost::is_addressed_here(const wire::Header& header) const {
  const Nid& nid = header.destination.nid;
  return nid == port_.local.nid ||
         (nid.net() != port_.local.nid.net() && nid.net().type != NetType::lo &&
          parts_.copy.any_interface([&](const LocalNi& local) { return local.nid == nid; }));
}

// No honest node sends in clear what has its source on a net that this node reaches by TLS.
bool PortHost::is_forged(const wire::Header& header) const {
  return parts_.copy.has_protected_interface && !port_.local.is_protected.get() &&
         !port_.loopback && parts_.copy.any_interface([&](const LocalNi& local) {
           return local.is_protected.get() && local.nid.net() == header.source.nid.net();
         });
}

std::optional<DropCause> PortHost::check_routed_source(const wire::Header& header,
                                                       const PeerView& last_hop) {
  if (header.source.nid.is_any()) return DropCause::bad_source;
  if (parts_.copy.settings.drop_asym_route != 0 &&
      !parts_.chooser.is_gateway_to(last_hop, header.source.nid.net())) {
    return DropCause::asymmetric_route;
  }
  if (is_forged(header)) return DropCause::unprotected;
  return std::nullopt;
}

lnd::Verdict PortHost::arrived_for_another(const wire::Header& header, WorkerLink& arrival,
                                           bool direct_get) {
  Intake& intake = parts_.intake;
  const Nid& nid = header.destination.nid;
  if (direct_get || nid.is_any() || nid.net() == port_.local.nid.net() ||
      nid.net().type == NetType::lo) {
    ++parts_.loop.counters.errors;
    parts_.loop.runtime.log(
        LogLevel::warning,
        "{}: {} sent it a message that is addressed to {}; closing the connection", port_.local.nid,
        arrival.link.next_hop, nid);
    return {lnd::Verdict::protocol_error};
  }
  if (parts_.loop.now() >= parts_.copy.forward_until)
    return intake.drop(header, arrival, DropCause::not_a_router);
  if (is_forged(header)) return intake.drop(header, arrival, DropCause::unprotected);
  PeerView* destination = parts_.views.view(header.destination);
  Message* message = destination != nullptr ? intake.admit(header, arrival) : nullptr;
  if (message == nullptr) return intake.drop(header, arrival, DropCause::no_room);
  const auto kind = parts_.router.admit(*message, *destination);
  if (kind != lnd::Verdict::drop) return {kind, message};
  message->role = Role::discarded;
  intake.recycle(*message);
  return {kind};
}

void PortHost::received(lnd::Receive& receive, Errc status) {
  auto& message = static_cast<Message&>(receive);
  message.receiving = false;
  message.outcome.status = status;
  if (message.forward_to != nullptr) message.disarm_deadline();
  if (message.held) [[unlikely]] {
    // Until its wait is known to be over, another thread may be giving it a buffer.
    message.abandoned = !stop_waiting(message);
    if (message.abandoned) return;
    message.discard(DropCause::broken_off);
  } else if (parts_.faults.has_rules() && !port_.loopback) [[unlikely]] {
    message.stage = Stage::received;
    if (parts_.faults.delays(message, port_.local.nid)) return;
  }
  parts_.loop.enqueue(message, Stage::received);
}

// Returns false if the wait is over already, and the message is on its way to being resumed.
bool PortHost::stop_waiting(Message& message) {
  if (message.forward_to != nullptr) return parts_.router.stop_waiting(message);
  if (message.role == Role::copy) return parts_.guard.stop_waiting(message);
  return message.role == Role::held_back ? Intake::stop_waiting(message)
                                         : parts_.node.portals.stop_waiting(message);
}

void PortHost::sent(lnd::Send& send, const lnd::Outcome& outcome) {
  parts_.transmitter.driver_sent(static_cast<Message&>(send), outcome);
}

WorkerLink* PortHost::link_to(const ProcessId& peer) {
  PeerView* view = parts_.views.view(peer);
  return view != nullptr && view->ni != nullptr ? &parts_.views.arrival(*view, port_.local)
                                                : nullptr;
}

void PortHost::copy_failed(const wire::Header& header, const std::byte* payload, bool never_left) {
  WorkerLink* by = is_request(header.type) ? link_to(header.destination) : nullptr;
  if (by != nullptr) parts_.straight_sender.take_back(*by, header, payload, never_left);
}

void PortHost::offer_bulk(const ProcessId& peer, bool can_send) {
  WorkerLink* part = link_to(peer);
  if (part == nullptr) return;
  part->offers_bulk = can_send;
  const std::uint64_t bit = std::uint64_t{1} << parts_.loop.index;
  can_send ? part->link.bulk_workers |= bit : part->link.bulk_workers &= ~bit;
}

void PortHost::peer_lost(const ProcessId& peer, Errc status, std::string_view why) {
  WorkerLink* part = link_to(peer);
  if (part == nullptr) return;
  Network& network = parts_.node.network;
  ++part->link.epoch;
  {
    const std::lock_guard lock{network.mutex};
    parts_.node.recovery.connection_lost(part->link, status, why);
  }
  ++network.losses;
  owner_.end_operations_soon(part->link);
}

void PortHost::peer_stalled(const ProcessId& peer) {
  WorkerLink* part = link_to(peer);
  if (part == nullptr) return;
  Link& link = part->link;
  link.last_stall.set(parts_.loop.now());
  if (!link.unproven.get()) {
    const std::lock_guard lock{parts_.node.network.mutex};
    parts_.node.recovery.retry_siblings(link);
  }
  // A full-size probe that is stuck does no harm, and gets through when the fault is mended.
  if (!link.unproven.get() || link.used_while_unproven.get() || part->queued_cargo != 0) {
    parts_.monitor.fail_over_soon(link);
  }
}

}  // namespace ulnet::core
