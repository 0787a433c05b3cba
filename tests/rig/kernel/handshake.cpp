#include "tests/rig/kernel/handshake.hpp"

namespace rig {
namespace {

using State = ConnectionId::State;

// Private data arrives padded to the size of its field in the packet.
constexpr std::uint8_t request_bytes = 56, reply_bytes = 196, reject_bytes = 148;
constexpr int timed_out = 4, no_such_service = 8, stale = 10, refused_by_consumer = 28;

Offer padded(Offer offer, std::uint8_t size) {
  rdma_ucm_conn_param& parameters = offer.parameters;
  require(parameters.private_data_len <= size);
  std::fill(parameters.private_data + parameters.private_data_len,
            std::end(parameters.private_data), 0);
  parameters.private_data_len = size;
  return offer;
}

rdma_ucm_event_resp event_with(const ConnectionId& id, CmEvent type, const Offer& offer,
                               int status = 0) {
  rdma_ucm_event_resp event{};
  event.id = id.handle;
  event.event = static_cast<std::uint32_t>(type);
  event.status = status;
  event.param.conn = offer.parameters;
  std::swap(event.param.conn.initiator_depth, event.param.conn.responder_resources);
  event.ece = offer.ece;
  return event;
}

bool is_being_made(const ConnectionId& id) {
  return id.state >= State::request_sent && id.state < State::connected;
}

}  // namespace

Adapter* find_adapter(std::vector<Adapter>& adapters, std::uint32_t address) {
  for (Adapter& adapter : adapters) {
    if (adapter.present && adapter.has_address(address)) return &adapter;
  }
  return nullptr;
}

void Handshake::report(const ConnectionId& id, CmEvent event, int status) {
  ids_.post(id, event_with(id, event, {}, status));
}

void Handshake::send(const ConnectionId& id, Packet packet) {
  packet.from = id.handle;
  packet.to = id.peer_handle;
  wire_.send(id.peer_process, Wire::Subject::connection, bytes_of(packet));
}

void Handshake::connect(ConnectionId& id, const Offer& offer) {
  require(id.state == State::route_resolved);
  id.own = padded(offer, request_bytes);
  id.is_caller = true;
  id.state = State::ended;
  const Adapter* target = find_adapter(adapters_, id.remote.address);
  if (!id.adapter->has_link() || target == nullptr || !target->has_link()) {
    return report(id, CmEvent::unreachable, -ETIMEDOUT);
  }
  id.peer_process = ids_.find_listening_process(id.remote);
  if (id.peer_process == 0) return report(id, CmEvent::rejected, no_such_service);
  id.state = State::request_sent;
  send(id, {.word = Word::request,
            .offer = *id.own,
            .source = id.local,
            .destination = id.remote,
            .traffic_class = id.traffic_class,
            .ack_timeout = id.ack_timeout});
}

void Handshake::accept(ConnectionId& id, const Offer& offer) {
  require(id.state == State::request_received);
  id.own = padded(offer, reply_bytes);
  id.state = State::reply_sent;
  send(id, {Word::reply, *id.own});
}

void Handshake::establish(ConnectionId& id) {
  require(id.state == State::reply_received);
  id.state = State::connected;
  send(id, {Word::ready});
}

void Handshake::reject(ConnectionId& id, const rdma_ucm_reject& command) {
  require(is_being_made(id));
  Offer offer;
  std::ranges::copy(command.private_data, offer.parameters.private_data);
  offer.parameters.private_data_len = command.private_data_len;
  send(id, {Word::reject, padded(offer, reject_bytes),
            command.reason != 0 ? command.reason : refused_by_consumer});
  id.state = State::ended;
}

// As in Linux, the side that asked hears of the end only when its peer has disconnected too.
void Handshake::disconnect(ConnectionId& id) {
  require(id.state >= State::request_sent);
  if (id.state == State::disconnect_received) return abandon(id);
  if (id.state != State::connected) return;
  send(id, {Word::disconnect});
  id.state = State::disconnect_sent;
}

void Handshake::notify(ConnectionId& id) {
  require(id.state == State::reply_sent, id.state == State::connected ? EISCONN : EINVAL);
  take_packet(id, {Word::ready});
}

void Handshake::abandon(ConnectionId& id) {
  if (is_being_made(id)) {
    send(id, {Word::reject, padded({}, reject_bytes),
              id.state == State::request_sent ? timed_out : refused_by_consumer});
  }
  if (id.state == State::connected) send(id, {Word::disconnect});
  if (id.state == State::disconnect_received) send(id, {Word::disconnected});
  id.state = State::ended;
  id.listening_claim = Descriptor{};
}

void Handshake::take(const Wire::Message& message) {
  const auto packet = load<Packet>(message.head);
  const bool gone = message.subject == Wire::Subject::process_gone;
  if (!gone && packet.word == Word::request) return take_request(message.from, packet);
  for (auto& [handle, id] : ids_.all()) {
    if (id.peer_process != message.from) continue;
    if (gone) {
      lose_peer(id);
    } else if (packet.to != 0 ? handle == packet.to : id.peer_handle == packet.from) {
      take_packet(id, packet);
    }
  }
}

void Handshake::take_request(unsigned process, const Packet& packet) {
  const ConnectionId* listener = ids_.find_listener(packet.destination);
  Adapter* adapter = find_adapter(adapters_, packet.destination.address);
  if (listener == nullptr || adapter == nullptr) {
    const Packet refusal{.word = Word::reject, .reason = no_such_service, .to = packet.from};
    return wire_.send(process, Wire::Subject::connection, bytes_of(refusal));
  }
  if (ends_stale_connection(packet.source, packet.offer)) {
    const Packet refusal{.word = Word::reject, .reason = stale, .to = packet.from};
    return wire_.send(process, Wire::Subject::connection, bytes_of(refusal));
  }
  ConnectionId& id = ids_.add(listener->channel);
  id.state = State::request_received;
  id.adapter = adapter;
  id.local = packet.destination;
  id.remote = packet.source;
  id.traffic_class = packet.traffic_class;
  id.ack_timeout = packet.ack_timeout;
  id.peer_process = process;
  id.peer_handle = packet.from;
  id.theirs = packet.offer;
  ids_.post(*listener, event_with(id, CmEvent::connect_request, packet.offer));
}

// Linux takes a second connection from one device and queue pair number for a sign that the first
// is dead. It ends that one, and rejects the new one.
bool Handshake::ends_stale_connection(Endpoint remote, const Offer& offer) {
  for (auto& [handle, id] : ids_.all()) {
    if (id.state != State::connected || id.theirs->parameters.qp_num != offer.parameters.qp_num ||
        id.remote.address >> 8 != remote.address >> 8) {
      continue;
    }
    disconnect(id);
    return true;
  }
  return false;
}

void Handshake::take_packet(ConnectionId& id, const Packet& packet) {
  if (packet.word == Word::reply && id.state == State::request_sent &&
      ends_stale_connection(id.remote, packet.offer)) {
    id.peer_handle = packet.from;
    id.state = State::ended;
    send(id, {Word::reject, padded({}, reject_bytes), stale});
    report(id, CmEvent::unreachable, -ETIMEDOUT);
  } else if (packet.word == Word::reply && id.state == State::request_sent) {
    id.state = State::reply_received;
    id.peer_handle = packet.from;
    id.theirs = packet.offer;
    ids_.post(id, event_with(id, CmEvent::connect_response, packet.offer));
  } else if (packet.word == Word::ready && id.state == State::reply_sent) {
    id.state = State::connected;
    report(id, CmEvent::established);
  } else if (packet.word == Word::reject && (is_being_made(id) || id.state == State::connected)) {
    id.state = State::ended;
    ids_.post(id, event_with(id, CmEvent::rejected, packet.offer, packet.reason));
  } else if (packet.word == Word::disconnect &&
             (id.state == State::connected || id.state == State::reply_sent ||
              id.state == State::reply_received)) {
    id.state = State::disconnect_received;
    report(id, CmEvent::disconnected);
  } else if (packet.word >= Word::disconnect && id.state == State::disconnect_sent) {
    id.state = State::ended;
    report(id, CmEvent::disconnected);
  }
}

// The kernel of a process that has ended would have abandoned its ids.
void Handshake::lose_peer(ConnectionId& id) {
  take_packet(id, is_being_made(id) ? Packet{Word::reject, {}, refused_by_consumer}
                                    : Packet{Word::disconnect});
  if (id.state == State::disconnect_received) id.state = State::ended;
}

}  // namespace rig
