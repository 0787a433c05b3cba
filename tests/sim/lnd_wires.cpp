#include "tests/sim/lnd_wires.hpp"

#include <cstdio>
#include <cstdlib>

namespace ulnet::sim {
namespace {

constexpr Duration retransmit_period = 500ms, stall_after = 1500ms, give_up_after = 50s;
constexpr std::size_t direct_get_above_bytes = 3976;
constexpr std::size_t frame_header_bytes = 96, socket_buffer_bytes = 256 << 10;

// An exception cannot pass through a worker's turn.
[[noreturn]] void halt(const char* violation) {
  std::fprintf(stderr, "violation: %s\n", violation);
  std::abort();
}

// The last that has begun to cross, if the rest of it is still to come.
Packet* incomplete_packet(Socket& receiver) {
  const bool any = !receiver.inbound.empty() && receiver.inbound.back().missing_bytes != 0;
  return any ? &receiver.inbound.back() : nullptr;
}

std::size_t frame_bytes(const Packet& packet) {
  return frame_header_bytes + packet.header.payload_bytes;
}

}  // namespace

SimInterface* Wires::owner_of(const Nid& nid) const {
  for (auto [each, last] = interfaces.equal_range(nid); each != last; ++each) {
    if (cables.owns(nid, &each->second->node)) return each->second;
  }
  return nullptr;
}

bool SimPort::is_direct_get(const Packet& packet) const {
  return completes_late() && packet.send != nullptr &&
         packet.header.type == wire::MessageType::get &&
         packet.send->payload.size() > direct_get_above_bytes;
}

bool SimPort::reaches(const Nid& peer) const {
  return wires_.cables.pass(nid_, peer) && wires_.cables.owns(nid_, &node_);
}

void SimPort::later(std::function<void()> work) {
  work_.push_back(std::move(work));
  node_.wake(worker_);
}

bool SimPort::poll() {
  const auto batch = std::exchange(work_, {});
  for (const auto& [send, outcome] : std::exchange(completions_, {})) host_->sent(*send, outcome);
  for (const auto& work : batch) work();
  return !batch.empty();
}

void SimPort::send(lnd::Send& send) {
  const Nid& peer = send.next_hop.nid;
  auto found = sockets_.lower_bound(peer);
  if (found == sockets_.end() || found->first != peer) {
    if (wires_.user_pids.contains(peer)) {
      completions_.emplace_back(&send, lnd::Outcome{Errc::unreachable, lnd::Health::ok, true});
      return later([] {});
    }
    found = sockets_.emplace(peer, std::make_shared<Socket>(Socket{this, peer}));
  }
  queue(found->second, {.header = send.header, .send = &send});
}

lnd::Channel* SimPort::channel_to(const Nid& peer) {
  if (!sockets_.contains(peer)) return nullptr;
  return &channels_.try_emplace(peer, *this, peer).first->second;
}

bool SimPort::send_copy(const Nid& peer, const wire::Header& header, const lnd::Payload& payload) {
  constexpr std::size_t most_unsent = 32;
  if (header.destination.nid != peer || header.source.nid != nid_ ||
      payload.size() != header.payload_bytes) {
    halt("a channel was given a message that is not its own");
  }
  const auto found = sockets_.lower_bound(peer);
  if (found == sockets_.end() || found->first != peer) return false;
  Socket& socket = *found->second;
  if (!socket.established || socket.buffered_bytes >= socket_buffer_bytes ||
      socket.outbound.size() >= most_unsent) {
    return false;
  }
  Packet packet{.header = header,
                .data = std::vector<std::byte>(payload.size()),
                .copied = true,
                .buffered = true};
  payload.copy_to(packet.data.data());
  packet.missing_bytes = frame_bytes(packet);
  socket.buffered_bytes += frame_bytes(packet);
  socket.outbound.push_back(std::move(packet));
  schedule_pump(found->second, wires_.latency());
  return true;
}

// Returns whether the node has taken the packet in one step.
bool SimPort::offers_whole(const Socket& socket, const Packet& packet) {
  const wire::Header& header = packet.header;
  if (packet.missing_bytes != 0 || header.payload_bytes > direct_get_above_bytes ||
      is_direct_get(packet) || header.source != ProcessId{socket.peer} ||
      header.destination.nid != nid_) {
    return false;
  }
  std::vector<std::byte> bytes = packet.data;
  bytes.resize(header.payload_bytes);
  if (packet.send != nullptr && !bytes.empty()) packet.send->payload.copy_to(bytes.data());
  return host_->arrived_whole(*channel_to(socket.peer), header, bytes.data());
}

void SimPort::probe(const Nid& peer) {
  const auto found = sockets_.lower_bound(peer);
  if (found != sockets_.end() && found->first == peer && found->second->outbound.empty()) {
    queue(found->second, {.header = {}, .probe = true});
  }
}

void SimPort::queue(const SocketRef& socket, Packet packet) {
  packet.missing_bytes =
      frame_bytes(packet) + (is_direct_get(packet) ? packet.send->payload.size() : 0);
  socket->outbound.push_back(std::move(packet));
  schedule_pump(socket, wires_.latency());
  if (socket->established && !completes_late()) fill_buffer(*socket);
}

// On a tcp net a send completes as soon as the socket's buffer has room. Those that wait for room
// are the newest packets, on whichever side of the wire.
void SimPort::fill_buffer(Socket& socket) {
  std::vector<Packet*> waiting;
  const auto collect = [&](std::list<Packet>& packets) {
    for (auto each = packets.rbegin(); each != packets.rend(); ++each) {
      if (each->send == nullptr) return false;
      waiting.push_back(&*each);
    }
    return true;
  };
  const SocketRef other = socket.other.lock();
  if (collect(socket.outbound) && other) collect(other->inbound);
  for (; !waiting.empty() && socket.buffered_bytes < socket_buffer_bytes; waiting.pop_back()) {
    waiting.back()->buffered = true;
    socket.buffered_bytes += frame_bytes(*waiting.back());
    copy_payload(*waiting.back(), {});
  }
}

void SimPort::copy_payload(Packet& packet, const lnd::Outcome& outcome) {
  packet.data.resize(packet.header.payload_bytes);
  if (!packet.data.empty()) packet.send->payload.copy_to(packet.data.data());
  host_->sent(*std::exchange(packet.send, nullptr), outcome);
}

void SimPort::schedule_pump(const SocketRef& socket, Duration delay) {
  if (std::exchange(socket->pump_due, true)) return;
  wires_.world.after(delay, [socket] {
    if (socket->port != nullptr)
      socket->port->later([socket] {
        socket->pump_due = false;
        if (socket->port != nullptr) socket->port->pump(socket);
      });
  });
}

void SimPort::pump(const SocketRef& socket) {
  if (!reaches(socket->peer)) return stall(socket);
  if (!socket->established) {
    socket->stalled_since = TimePoint::max();
    if (!connect(socket)) {
      return lose(socket->peer, Errc::connection_refused, lnd::Health::remote_dropped);
    }
    for (auto& packet : std::exchange(socket->outbound, {})) queue(socket, std::move(packet));
    return;
  }
  const SocketRef other = socket->other.lock();
  if (!other || other->port == nullptr || !wires_.cables.owns(socket->peer, &other->port->node_)) {
    return lose(socket->peer, Errc::connection_lost, lnd::Health::local_error);
  }
  carry(socket, other);
}

void SimPort::stall(const SocketRef& socket) {
  const TimePoint now = wires_.world.now();
  socket->stalled_since = std::min(socket->stalled_since, now);
  if (now - socket->stalled_since >= give_up_after) {
    return lose(socket->peer, Errc::timed_out, lnd::Health::network_timeout);
  }
  // An end that only waits for the rest of a message has nothing that goes unacknowledged.
  const bool only_waits = socket->outbound.empty() && incomplete_packet(*socket) != nullptr;
  if (now - socket->stalled_since >= stall_after && !only_waits)
    host_->peer_stalled(wires_.process_at(socket->peer));
  schedule_pump(socket, retransmit_period);
}

void SimPort::carry(const SocketRef& socket, const SocketRef& other) {
  const Cables& cables = wires_.cables;
  const std::size_t booked = std::exchange(socket->booked_bytes, 0);
  std::size_t allowance = cables.slice_bytes(nid_, socket->peer) != 0 ? booked : SIZE_MAX;
  bool moved = false, stuck = false;
  Packet* incomplete = incomplete_packet(*other);
  while (incomplete != nullptr || !socket->outbound.empty()) {
    Packet& next = incomplete != nullptr ? *incomplete : socket->outbound.front();
    stuck = cables.too_large(nid_, socket->peer, next.missing_bytes);
    if (stuck || allowance == 0) break;
    if (incomplete == nullptr) {
      other->inbound.splice(other->inbound.end(), socket->outbound, socket->outbound.begin());
    }
    const std::size_t count = std::min(allowance, next.missing_bytes);
    allowance -= count;
    next.missing_bytes -= count;
    moved = true;
    incomplete = incomplete_packet(*other);
  }
  if (moved || !stuck) {
    socket->stalled_since = TimePoint::max();
    other->port->read_later(other);
  }
  if (stuck) return stall(socket);
  if (incomplete != nullptr || !socket->outbound.empty()) book_next(socket, incomplete);
}

// The bytes of a direct GET cross the other way.
void SimPort::book_next(const SocketRef& socket, const Packet* incomplete) {
  const std::size_t slice = wires_.cables.slice_bytes(nid_, socket->peer);
  const bool inward = is_direct_get(incomplete != nullptr ? *incomplete : socket->outbound.front());
  std::size_t bytes = incomplete != nullptr ? incomplete->missing_bytes : 0;
  for (const Packet& packet : socket->outbound) {
    if (bytes >= slice || is_direct_get(packet) != inward) break;
    bytes += packet.missing_bytes;
  }
  socket->booked_bytes = std::min(bytes, slice);
  const Nid &from = inward ? socket->peer : nid_, &to = inward ? nid_ : socket->peer;
  schedule_pump(socket, wires_.cables.book(from, to, socket->booked_bytes, wires_.world.now()));
}

bool SimPort::connect(const SocketRef& socket) {
  SimInterface* owner = wires_.owner_of(socket->peer);
  if (owner == nullptr) return false;
  SimPort& port = owner->port_for(nid_);
  if (port.closed_) return false;
  const auto accepted = std::make_shared<Socket>(Socket{&port, nid_, socket, true});
  socket->other = accepted;
  socket->established = true;
  // As a new incarnation does in the real protocols, this shows up connections that are stale.
  const auto [first, last] = port.sockets_.equal_range(nid_);
  for (auto each = first; each != last; ++each) {
    const SocketRef old = each->second, far = old->other.lock();
    if (!old->established || (far && far->port != nullptr && &far->port->node_ == &node_)) continue;
    port.later([old] {
      if (old->port == nullptr) return;
      SimPort& owner = *old->port;
      std::erase_if(owner.sockets_, [&](const auto& entry) { return entry.second == old; });
      owner.shut(*old, Errc::connection_lost, lnd::Health::local_error);
      owner.host_->peer_lost(owner.wires_.process_at(old->peer), Errc::connection_lost,
                             "the peer has a new connection");
    });
  }
  port.sockets_.emplace(nid_, accepted);
  return true;
}

void SimPort::read_later(const SocketRef& socket) {
  later([socket] {
    if (socket->port != nullptr) socket->port->read(socket);
  });
}

void SimPort::read(const SocketRef& socket) {
  while (socket->held == nullptr && !socket->inbound.empty()) {
    Packet& packet = socket->inbound.front();
    const ProcessId peer = wires_.process_at(socket->peer);
    if (packet.header.source.nid == peer.nid && peer.pid != lustre_pid) packet.header.source = peer;
    if (!packet.probe && !packet.offered && !offers_whole(*socket, packet)) {
      const bool direct = is_direct_get(packet);
      const lnd::Verdict verdict = host_->arrived(packet.header, peer, direct);
      if (verdict.kind == lnd::Verdict::protocol_error) halt("a node broke the protocol");
      if (verdict.kind == lnd::Verdict::hold) {
        if (direct) halt("a direct GET was held");
        socket->held = verdict.receive;
        return;
      }
      packet.offered = true;
      socket->placed = verdict.receive;
    }
    if (packet.missing_bytes != 0) return;
    take(socket);
  }
}

// A late send's memory is read only now, as late as a device might.
void SimPort::take(const SocketRef& socket) {
  const Packet packet = std::move(socket->inbound.front());
  socket->inbound.pop_front();
  lnd::Receive* receive = std::exchange(socket->placed, nullptr);
  const SocketRef other = socket->other.lock();
  if (other && other->port != nullptr && packet.buffered) {
    const bool was_full = other->buffered_bytes >= socket_buffer_bytes;
    other->buffered_bytes -= frame_bytes(packet);
    if (was_full) {
      other->port->later([other] {
        if (other->port != nullptr) other->port->fill_buffer(*other);
      });
    }
  }
  if (other && packet.copied && completes_late()) {
    other->unconfirmed.emplace_back(wires_.world.now(), packet);
    if (other->unconfirmed.size() > 4) other->unconfirmed.pop_front();
  }
  lnd::Outcome outcome;
  if (packet.header.type == wire::MessageType::get) {
    if (is_direct_get(packet)) {
      outcome = {Errc::no_match, lnd::Health::remote_error};
      if (receive != nullptr) {
        outcome = {.replied = true, .reply_bytes = receive->payload.size()};
        packet.send->payload.slice(0, outcome.reply_bytes).copy_from(receive->payload);
      }
    }
  } else if (receive != nullptr && packet.send != nullptr) {
    receive->payload.copy_from(packet.send->payload);
  } else if (receive != nullptr) {
    receive->payload.copy_from(packet.data.data());
  }
  if (receive != nullptr) host_->received(*receive, Errc::ok);
  if (packet.send == nullptr) return;
  SimPort& sender = *other->port;
  sender.completions_.emplace_back(packet.send, outcome);
  sender.later([] {});
}

void SimPort::resume(lnd::Receive& receive) {
  for (const auto& [peer, socket] : sockets_) {
    if (socket->held != &receive) continue;
    socket->placed = std::exchange(socket->held, nullptr);
    socket->inbound.front().offered = true;
    if (socket->inbound.front().missing_bytes == 0) take(socket);
    return read_later(socket);
  }
  halt("a message was resumed that is not held");
}

// As the real drivers do, tcp finishes from a copy. So does o2ib for a message that is small enough
// to travel with its header; it cannot stop a transfer that its device has begun.
void SimPort::abort(lnd::Send& send, bool expired) {
  const Nid peer = send.next_hop.nid;
  const auto is_it = [&](const Packet& packet) { return packet.send == &send; };
  for (auto [each, last] = sockets_.equal_range(peer); each != last; ++each) {
    auto& waiting = each->second->outbound;
    if (const auto found = std::ranges::find_if(waiting, is_it); found != waiting.end()) {
      const bool never_left = !found->offered;
      waiting.erase(found);
      return host_->sent(send, {Errc::cancelled, lnd::Health::ok, never_left});
    }
    const SocketRef other = each->second->other.lock();
    const bool is_transfer = completes_late() && send.payload.size() > direct_get_above_bytes;
    if (!other || is_transfer || expired) continue;
    const auto found = std::ranges::find_if(other->inbound, is_it);
    if (found != other->inbound.end()) return copy_payload(*found, {Errc::cancelled});
  }
  if (expired) lose(peer, Errc::timed_out, lnd::Health::network_timeout);
}

void SimPort::abort_receive(lnd::Receive& receive) {
  for (const auto& [peer, socket] : sockets_) {
    if (socket->held == &receive) halt("a receive was aborted that is held");
    if (socket->placed != &receive || completes_late()) continue;
    socket->placed = nullptr;
    return host_->received(receive, Errc::cancelled);
  }
}

void SimPort::shut(Socket& socket, Errc status, lnd::Health health) {
  socket.port = nullptr;
  for (const auto& [send, outcome] : std::exchange(completions_, {})) host_->sent(*send, outcome);
  for (lnd::Receive** receive : {&socket.held, &socket.placed}) {
    if (*receive != nullptr) host_->received(*std::exchange(*receive, nullptr), status);
  }
  // On a tcp net a copy is in the kernel's buffer at once, and nobody learns what became of it.
  const auto give_back = [&](const Packet& packet, bool never_left) {
    if (packet.copied && completes_late())
      host_->copy_failed(packet.header, packet.data.data(), never_left);
  };
  for (const auto& [taken, packet] : socket.unconfirmed) {
    if (wires_.world.now() - taken < 250ms) give_back(packet, false);
  }
  for (const Packet& packet : std::exchange(socket.outbound, {})) {
    give_back(packet, true);
    if (packet.send != nullptr) host_->sent(*packet.send, {status, health, !packet.offered});
  }
  const SocketRef other = socket.other.lock();
  if (!other || other->port == nullptr) return;
  // The other end may be holding one of these, so it gets a copy.
  for (Packet& packet : other->inbound) {
    give_back(packet, false);
    if (packet.send != nullptr) copy_payload(packet, {status, health});
  }
  // Its sends that wait here fail when it finds out.
  socket.inbound.remove_if([](const Packet& packet) { return packet.send == nullptr; });
  other->outbound.splice(other->outbound.begin(), socket.inbound);
  if (reaches(socket.peer) || !other->outbound.empty() || incomplete_packet(*other) != nullptr) {
    other->port->schedule_pump(other, wires_.latency());
  }
}

void SimPort::lose(const Nid& lost_peer, Errc status, lnd::Health health) {
  const Nid peer = lost_peer;  // The argument may lie in a socket that goes now.
  for (auto each = sockets_.find(peer); each != sockets_.end(); each = sockets_.find(peer)) {
    shut(*sockets_.extract(each).mapped(), status, health);
  }
  channels_.erase(peer);
  host_->peer_lost(wires_.process_at(peer), status, to_string(status));
}

void SimPort::reset_all() {
  later([this] {
    while (!sockets_.empty()) {
      lose(sockets_.begin()->first, Errc::connection_lost, lnd::Health::local_error);
    }
  });
}

void SimPort::close() {
  closed_ = true;
  for (const auto& [peer, socket] : std::exchange(sockets_, {})) {
    shut(*socket, Errc::network_down, lnd::Health::local_aborted);
  }
  channels_.clear();
  work_.clear();
}

}  // namespace ulnet::sim
