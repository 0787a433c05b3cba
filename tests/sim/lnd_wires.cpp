#include "tests/sim/lnd_wires.hpp"

#include <cstdio>
#include <cstdlib>

namespace ulnet::sim {
namespace {

constexpr Duration retransmit_period = 500ms, stall_after = 1500ms, give_up_after = 50s;
constexpr std::size_t direct_get_above_bytes = 3976;

// An exception cannot pass through a worker's turn.
[[noreturn]] void halt(const char* violation) {
  std::fprintf(stderr, "violation: %s\n", violation);
  std::abort();
}

}  // namespace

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
    found = sockets_.emplace(peer, std::make_shared<Socket>(Socket{this, peer}));
  }
  queue(found->second, {.header = send.header, .send = &send});
}

void SimPort::probe(const Nid& peer) {
  const auto found = sockets_.lower_bound(peer);
  if (found != sockets_.end() && found->first == peer && found->second->outbound.empty()) {
    queue(found->second, {.header = {}, .probe = true});
  }
}

void SimPort::queue(const SocketRef& socket, Packet packet) {
  socket->outbound.push_back(std::move(packet));
  schedule_pump(socket, wires_.latency());
  if (!socket->established || completes_late()) return;
  Packet& queued = socket->outbound.back();
  if (queued.send == nullptr) return;
  queued.data.resize(queued.header.payload_bytes);
  if (!queued.data.empty()) queued.send->payload.copy_to(queued.data.data());
  host_->sent(*std::exchange(queued.send, nullptr), {});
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
  const TimePoint now = wires_.world.now();
  if (!wires_.pass(nid_, socket->peer)) {
    socket->stalled_since = std::min(socket->stalled_since, now);
    if (now - socket->stalled_since >= give_up_after) {
      return lose(socket->peer, Errc::timed_out, lnd::Health::network_timeout);
    }
    if (now - socket->stalled_since >= stall_after) host_->peer_stalled({socket->peer});
    return schedule_pump(socket, retransmit_period);
  }
  socket->stalled_since = TimePoint::max();
  if (!socket->established) {
    if (!connect(socket)) {
      return lose(socket->peer, Errc::connection_refused, lnd::Health::remote_dropped);
    }
    for (auto& packet : std::exchange(socket->outbound, {})) queue(socket, std::move(packet));
    return;
  }
  const SocketRef other = socket->other.lock();
  if (!other || other->port == nullptr) {
    return lose(socket->peer, Errc::connection_lost, lnd::Health::local_error);
  }
  other->inbound.splice(other->inbound.end(), socket->outbound);
  other->port->later([other] {
    if (other->port != nullptr) other->port->read(other);
  });
}

bool SimPort::connect(const SocketRef& socket) {
  const auto found = wires_.interfaces.find(socket->peer);
  if (found == wires_.interfaces.end()) return false;
  SimPort& port = found->second->port_for(nid_);
  if (port.closed_) return false;
  const auto accepted = std::make_shared<Socket>(Socket{&port, nid_, socket, true});
  socket->other = accepted;
  socket->established = true;
  // As a new incarnation does in the real protocols, this shows up connections that are stale.
  const auto [first, last] = port.sockets_.equal_range(nid_);
  for (auto each = first; each != last; ++each) {
    const SocketRef old = each->second, far = old->other.lock();
    if (!old->established || (far && far->port != nullptr)) continue;
    port.later([old] {
      if (old->port == nullptr) return;
      SimPort& owner = *old->port;
      std::erase_if(owner.sockets_, [&](const auto& entry) { return entry.second == old; });
      owner.shut(*old, Errc::connection_lost, lnd::Health::local_error);
      owner.host_->peer_lost({old->peer}, Errc::connection_lost, "the peer has a new connection");
    });
  }
  port.sockets_.emplace(nid_, accepted);
  return true;
}

void SimPort::read(const SocketRef& socket) {
  while (socket->held == nullptr && !socket->inbound.empty()) {
    const Packet& packet = socket->inbound.front();
    if (packet.probe) {
      socket->inbound.pop_front();
      continue;
    }
    const bool direct = packet.send != nullptr && packet.header.type == wire::MessageType::get &&
                        packet.send->payload.size() > direct_get_above_bytes;
    const lnd::Verdict verdict = host_->arrived(packet.header, {socket->peer}, direct);
    if (verdict.kind == lnd::Verdict::protocol_error) halt("a node broke the protocol");
    if (verdict.kind == lnd::Verdict::hold) {
      if (direct) halt("a direct GET was held");
      socket->held = verdict.receive;
    } else {
      take(socket, verdict.receive);
    }
  }
}

// A late send's memory is read only now, as late as a device might.
void SimPort::take(const SocketRef& socket, lnd::Receive* receive) {
  const Packet packet = std::move(socket->inbound.front());
  socket->inbound.pop_front();
  lnd::Outcome outcome;
  if (packet.header.type == wire::MessageType::get) {
    if (packet.send != nullptr && packet.send->payload.size() > direct_get_above_bytes) {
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
  SimPort& sender = *socket->other.lock()->port;
  sender.completions_.emplace_back(packet.send, outcome);
  sender.later([] {});
}

void SimPort::resume(lnd::Receive& receive) {
  for (const auto& [peer, socket] : sockets_) {
    if (socket->held != &receive) continue;
    socket->held = nullptr;
    take(socket, &receive);
    return later([socket = socket] {
      if (socket->port != nullptr) socket->port->read(socket);
    });
  }
  halt("a message was resumed that is not held");
}

void SimPort::abort(lnd::Send& send, bool expired) {
  const Nid peer = send.next_hop.nid;
  const auto [first, last] = sockets_.equal_range(peer);
  for (auto each = first; each != last; ++each) {
    if (each->second->outbound.remove_if([&](auto& packet) { return packet.send == &send; }) != 0) {
      return host_->sent(send, {Errc::cancelled, lnd::Health::ok, true});
    }
  }
  if (expired) lose(peer, Errc::timed_out, lnd::Health::network_timeout);
}

void SimPort::shut(Socket& socket, Errc status, lnd::Health health) {
  socket.port = nullptr;
  for (const auto& [send, outcome] : std::exchange(completions_, {})) host_->sent(*send, outcome);
  if (socket.held != nullptr) host_->received(*std::exchange(socket.held, nullptr), status);
  for (const Packet& packet : std::exchange(socket.outbound, {})) {
    if (packet.send != nullptr) host_->sent(*packet.send, {status, health, true});
  }
  const SocketRef other = socket.other.lock();
  if (!other || other->port == nullptr) return;
  // The other end may be holding one of these, so it gets a copy.
  for (Packet& packet : other->inbound) {
    if (packet.send == nullptr) continue;
    packet.data.resize(packet.header.payload_bytes);
    if (!packet.data.empty()) packet.send->payload.copy_to(packet.data.data());
    host_->sent(*std::exchange(packet.send, nullptr), {status, health});
  }
  // Its sends that wait here fail when it finds out.
  socket.inbound.remove_if([](const Packet& packet) { return packet.send == nullptr; });
  other->outbound.splice(other->outbound.begin(), socket.inbound);
  if (wires_.pass(nid_, socket.peer) || !other->outbound.empty()) {
    other->port->schedule_pump(other, wires_.latency());
  }
}

void SimPort::lose(const Nid& lost_peer, Errc status, lnd::Health health) {
  const Nid peer = lost_peer;  // The argument may lie in a socket that goes now.
  for (auto each = sockets_.find(peer); each != sockets_.end(); each = sockets_.find(peer)) {
    shut(*sockets_.extract(each).mapped(), status, health);
  }
  host_->peer_lost({peer}, status, to_string(status));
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
  work_.clear();
}

}  // namespace ulnet::sim
