// An incoming message: from its header, through its place and its event, to its response.
#include "lnet/base/format.hpp"
#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Messages from one peer that are not done with, mostly because it does not read the responses.
// The more a worker has from all peers, the fewer it takes from one.
constexpr std::uint32_t sure_arrivals_per_link = 32;
std::uint32_t max_arrivals_per_link(std::uint32_t arrivals) {
  return std::max(sure_arrivals_per_link, 65536U >> std::min(arrivals / 20000, 16U));
}

bool is_request(MessageType type) { return type == MessageType::put || type == MessageType::get; }

}  // namespace

Message* Worker::take_message() {
  Message* message = messages_.take();
  if (message == nullptr) return nullptr;
  count_new_message();
  message->home = static_cast<std::uint8_t>(index_);
  message->resends = 0;
  message->held = message->abandoned = message->direct_get = false;
  message->arrival = nullptr;
  message->forward_to = nullptr;
  return message;
}

Message* Worker::admit(const wire::Header& header, Link& arrival) {
  if (arrival.arrivals_in_progress >= sure_arrivals_per_link && arrival.remote != nullptr &&
      arrival.arrivals_in_progress >= max_arrivals_per_link(messages_.in_use())) {
    return nullptr;
  }
  Message* message = take_message();
  if (message == nullptr) return nullptr;
  ++arrival.arrivals_in_progress;
  message->arrival = &arrival;
  message->header = header;
  return message;
}

void Worker::recycle(Message& message) {
  if (message.arrival != nullptr) --message.arrival->arrivals_in_progress;
  --counters_.messages;
  messages_.give(message);
}

void Worker::count_drop(const wire::Header& header, Link& arrival) {
  const auto type = static_cast<std::size_t>(header.type);
  ++counters_.dropped;
  counters_.dropped_bytes += header.payload_bytes;
  ++arrival.traffic.dropped[type];
  ++arrival.local.ports[index_]->traffic.dropped[type];
}

lnd::Verdict Worker::drop(const wire::Header& header, Link& arrival) {
  count_drop(header, arrival);
  return {lnd::Verdict::drop};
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
    return {lnd::Verdict::drop};
  }
  Link& arrival = loopback ? *port.loopback : paths_.arrival(*source, port.local);
  if (faults_.has_rules() && faults_.drops_arrival(header, port.local.nid, now())) [[unlikely]] {
    return drop(header, arrival);
  }
  note_arrival(arrival, header.type);
  if (!loopback && !is_addressed_here(header, port.local)) [[unlikely]] {
    return arrived_for_another(header, arrival, direct_get);
  }
  if (header.source != last_hop) [[unlikely]] {
    if (header.source.nid.is_any() || (settings_.drop_asym_route != 0 &&
                                       !paths_.is_gateway_to(*source, header.source.nid.net()))) {
      return drop(header, arrival);
    }
    source = paths_.view(header.source);
    if (source == nullptr || source->ni == nullptr) return drop(header, arrival);
    source->ni->reached(port.local);
  }
  Message* message = admit(header, arrival);
  if (message == nullptr) return drop(header, arrival);

  if (is_request(header.type)) {
    if (header.portal == wire::ping_portal) [[unlikely]] {
      if_memory_allows([&] { node_.announcer.expect(index_, header, port.local); });
    }
    message->role = Role::request;
    message->direct_get = direct_get;
    message->initiator = source->primary;
    message->requested_bytes = header.payload_bytes + header.length_bytes;
    if (node_.portals.match(*message, source->nids) == Match::matched) [[likely]] {
      return {lnd::Verdict::place, message};
    }
    if (message->held) return {lnd::Verdict::hold, message};
  } else if (Operation* operation = claim_response(header, *source, arrival)) {
    const FragmentList& sink = operation->fragments;
    const bool fits = header.payload_bytes <= sink.size_bytes();
    message->role = Role::response;
    message->operation = operation;
    operation->response_link.store(&arrival, std::memory_order_relaxed);
    message->incoming() = fits ? sink.range(0, header.payload_bytes) : lnd::Payload{};
    if (!sink.on_device() || port.local.carries_device_memory.get()) [[likely]] {
      return {lnd::Verdict::place, message};
    }
    driver_received(*message, Errc::not_supported);
    return {lnd::Verdict::drop};
  }
  recycle(*message);
  return drop(header, arrival);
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
  PeerView* destination = now() < forward_until_ ? paths_.view(header.destination) : nullptr;
  Message* message = destination != nullptr ? admit(header, arrival) : nullptr;
  if (message == nullptr) return drop(header, arrival);
  const auto kind = router_.admit(*message, *destination);
  if (kind != lnd::Verdict::drop) return {kind, message};
  recycle(*message);
  return drop(header, arrival);
}

void Worker::driver_received(Message& message, Errc status) {
  message.outcome.status = status;
  if (message.held) [[unlikely]] {
    // Until its wait is known to be over, another thread may be giving it a buffer.
    if (!(message.forward_to != nullptr ? router_.stop_waiting(message)
                                        : node_.portals.stop_waiting(message))) {
      message.abandoned = true;
      return;
    }
    message.role = Role::discarded;
  } else if (faults_.has_rules() && message.arrival->remote != nullptr) [[unlikely]] {
    message.stage = Stage::received;
    if (faults_.delays(message, message.arrival->local.nid, now())) return;
  }
  enqueue(message, Stage::received);
}

void Worker::resume_receive(Message& message) {
  message.held = false;
  if (message.abandoned) return receive_completed(message);
  Port& port = *message.arrival->local.ports[index_];
  port.needs_flush = true;
  call_driver(port, [&](lnd::Endpoint& driver) { driver.resume(message); });
}

void Worker::receive_completed(Message& message) {
  if (message.role == Role::forwarded) return router_.forward(message);
  if (message.role == Role::discarded) {
    count_drop(message.header, *message.arrival);
    return recycle(message);
  }
  const bool ok = message.outcome.status == Errc::ok;
  const bool get = message.header.type == MessageType::get;
  if (ok) [[likely]] {
    ++counters_.received;
    if (!get) counters_.received_bytes += message.incoming().size();
  } else {
    count_drop(message.header, *message.arrival);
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

// A response goes back the way that its request came, with the two ends swapped.
void Worker::respond(Message& request, MessageType type) {
  wire::Header& header = request.header;
  const bool reply = type == MessageType::reply;
  std::swap(header.source, header.destination);
  header.source.pid = lustre_pid;
  header.type = type;
  header.payload_bytes = reply ? request.incoming().size() : 0;
  header.length_bytes = reply ? 0 : request.incoming().size();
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
  if (header.type == MessageType::ack) return recycle(message);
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
  if (put && status == Errc::ok && !header.handle.is_none() && !ending.never_ack) {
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
