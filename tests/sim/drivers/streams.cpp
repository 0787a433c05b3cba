#include "tests/sim/drivers/streams.hpp"

#include <cerrno>
#include <cstring>

#include <ulnet/support/format.hpp>

namespace ulnet::sim {
namespace {

// As Linux: the first retransmission, and how many are made of a SYN and of data.
constexpr Duration first_retry = 200ms;
constexpr unsigned most_connect_retries = 8, most_retries = 12;

void drop_front(std::vector<std::byte>& bytes, std::size_t count) {
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(count));
}

}  // namespace

Streams::Socket& Streams::at(tcp::StreamId stream) {
  const auto index = static_cast<std::size_t>(stream);
  if (index >= open_.size() || !open_[index]) {
    throw Violation{fmt::format("the TCP driver uses stream {}, which is closed", stream)};
  }
  return *open_[index];
}

// The lowest free id, so that a stale one finds another's stream as a descriptor would.
Streams::Socket& Streams::open(const Nid& local, const Nid& remote, Station station) {
  auto place = std::find(open_.begin(), open_.end(), nullptr);
  if (place == open_.end()) place = open_.emplace(place);
  Socket& socket = *(*place = std::make_shared<Socket>());
  socket.local = local;
  socket.remote = remote;
  socket.station = station;
  socket.stream = static_cast<tcp::StreamId>(place - open_.begin());
  socket.buffer_bytes = 128 + world_.below(world_.one_in(2) ? 2000 : 100'000);
  // A connection with a tiny buffer would make no large frame, and would crawl.
  if (cables_.steady) socket.buffer_bytes += 16 << 10;
  socket.last_acknowledged = world_.now();
  return socket;
}

Duration Streams::latency() {
  if (!world_.one_in(500)) return world_.between(2us, 40us);
  return world_.between(1ms, cables_.steady ? 20ms : 400ms);
}

bool Streams::reaches(const Socket& socket) const {
  return cables_.pass(socket.local, socket.remote) && cables_.owns(socket.local, socket.station);
}

void Streams::listen(const Nid& nid, Acceptor acceptor, Station station) {
  listeners_.emplace(nid, Listener{std::move(acceptor), station});
  cables_.claim(nid, station);
}

void Streams::stop_listening(const Nid& nid, Station station) {
  std::erase_if(listeners_, [&](const auto& entry) {
    return entry.first == nid && entry.second.station == station;
  });
  cables_.release(nid, station);
}

tcp::StreamId Streams::connect(const Nid& from, const Nid& to, Station station) {
  Socket& socket = open(from, to, station);
  attempt_after(socket, latency());
  return socket.stream;
}

void Streams::attempt_after(Socket& socket, Duration delay) {
  const TimePoint due = world_.now() + delay;
  if (due >= socket.next_attempt) return;
  socket.next_attempt = due;
  world_.after(delay, while_alive(socket.shared_from_this(), [this, due](Socket& same) {
                 if (same.next_attempt != due) return;
                 same.next_attempt = TimePoint::max();
                 if (same.error == 0) attempt(same);
               }));
}

void Streams::attempt(Socket& socket) {
  socket.last_sent = world_.now();
  if (!reaches(socket) || cables_.too_large(socket.local, socket.remote, socket.unsent.size())) {
    return retry(socket);
  }
  socket.retries = 0;
  socket.last_acknowledged = world_.now();
  if (!socket.connected) return answer_connect(socket);
  const auto other = socket.other.lock();
  if (!other || other->error != 0 || !cables_.owns(other->local, other->station)) {
    return break_off(socket, ECONNRESET);
  }
  carry(socket, *other);
}

void Streams::retry(Socket& socket) {
  // A router, or the lack of an answer to ARP, sometimes says so.
  if (!socket.connected && socket.retries == 4 && world_.one_in(2)) {
    return break_off(socket, EHOSTUNREACH);
  }
  if (socket.retries == (socket.connected ? most_retries : most_connect_retries)) {
    return break_off(socket, ETIMEDOUT);
  }
  attempt_after(socket, first_retry * (1 << std::min(socket.retries++, 8U)));
}

void Streams::answer_connect(Socket& socket) {
  const auto [first, last] = listeners_.equal_range(socket.remote);
  const auto listener = std::find_if(first, last, [&](const auto& entry) {
    return cables_.owns(socket.remote, entry.second.station);
  });
  if (listener == last) return break_off(socket, ECONNREFUSED);
  Socket& accepted = open(socket.remote, socket.local, listener->second.station);
  accepted.other = socket.shared_from_this();
  socket.other = accepted.shared_from_this();
  accepted.connected = socket.connected = true;
  listener->second.accept(accepted.stream);
  Watcher{socket.watcher}({socket.stream, false, true, false});
}

// Returns how many of the bytes have crossed a slow cable by now. If none has, books the next
// slice.
std::size_t Streams::take_allowance(Socket& socket, std::size_t wanted) {
  const TimePoint now = world_.now();
  if (socket.booked_bytes == 0) {
    socket.booked_bytes = std::min(wanted, cables_.slice_bytes(socket.local, socket.remote));
    socket.booked_until = now + cables_.book(socket.local, socket.remote, socket.booked_bytes, now);
    socket.round_trip = socket.booked_until - now;
  }
  if (now >= socket.booked_until) return std::min(wanted, std::exchange(socket.booked_bytes, 0));
  attempt_after(socket, socket.booked_until - now);
  return 0;
}

void Streams::carry(Socket& socket, Socket& other) {
  if (other.stream < 0 && !socket.unsent.empty()) {
    discard(other);
    return break_off(socket, ECONNRESET);
  }
  std::size_t count = std::min(socket.unsent.size(), other.buffer_bytes - other.unread.size());
  socket.window_closed = count == 0 && !socket.unsent.empty();
  if (count != 0 && cables_.slice_bytes(socket.local, socket.remote) != 0) {
    count = take_allowance(socket, count);
    if (count == 0) return;
  } else if (count > 1 && world_.one_in(2)) {
    count = 1 + world_.below(world_.one_in(2) ? count : std::min<std::size_t>(count, 100));
  }
  other.unread.insert(other.unread.end(), socket.unsent.begin(),
                      socket.unsent.begin() + static_cast<std::ptrdiff_t>(count));
  drop_front(socket.unsent, count);
  socket.acknowledged_bytes += count;

  if (count != 0) {
    socket.backoff = 0;
    other.last_received = world_.now();
  }
  if (!socket.unsent.empty()) {
    // Against a closed window this is a probe, and a read at the other end comes sooner.
    attempt_after(socket,
                  count != 0 ? latency() : first_retry * (1 << std::min(socket.backoff++, 8U)));
  } else if (socket.stream < 0) {
    other.at_end = true;
    std::erase(lingering_, socket.shared_from_this());
  }
  if (count == 0 && !other.at_end) return;
  // Each copy lets a watcher replace itself.
  if (other.watcher) Watcher{other.watcher}({other.stream, true, false, other.at_end});
  if (socket.watcher) Watcher{socket.watcher}({socket.stream, false, true, false});
}

void Streams::break_off(Socket& socket, int error) {
  if (socket.error != 0) return;
  socket.error = error;
  socket.unsent.clear();
  if (socket.stream < 0) return discard(socket);
  if (socket.watcher) Watcher{socket.watcher}({socket.stream, true, true, true});
}

// A reset that is lost leaves the other end to find out by writing, or by TCP's keepalive.
void Streams::reset_soon(Socket& socket) {
  const bool arrives = reaches(socket);
  world_.after(arrives ? latency() : world_.between(30s, 55s),
               while_alive(socket.shared_from_this(), [this](Socket& same) {
                 break_off(same, reaches(same) ? ECONNRESET : ETIMEDOUT);
               }));
}

void Streams::discard(Socket& socket) {
  if (const auto other = std::exchange(socket.other, {}).lock()) reset_soon(*other);
  socket.error = ECONNRESET;
  std::erase(lingering_, socket.shared_from_this());
}

void Streams::close(tcp::StreamId stream, bool reset) {
  const auto socket = at(stream).shared_from_this();
  open_[stream].reset();
  socket->stream = -1;
  socket->watcher = nullptr;
  if (reset || !socket->connected || socket->error != 0 || !socket->unread.empty()) {
    return discard(*socket);
  }
  lingering_.push_back(socket);
  attempt_after(*socket, latency());
}

std::ptrdiff_t Streams::read(tcp::StreamId stream, std::span<const iovec> entries) {
  Socket& socket = at(stream);
  if (socket.unread.empty()) return socket.at_end ? 0 : socket.error != 0 ? -socket.error : -EAGAIN;
  const bool was_full = socket.unread.size() == socket.buffer_bytes;
  std::size_t count = 0;
  for (const iovec& entry : entries) {
    const std::size_t size = std::min(entry.iov_len, socket.unread.size() - count);
    if (size != 0) std::memcpy(entry.iov_base, &socket.unread[count], size);
    count += size;
  }
  drop_front(socket.unread, count);
  if (const auto other = socket.other.lock(); other && was_full && !other->unsent.empty()) {
    if (cables_.pass(socket.local, socket.remote)) attempt_after(*other, latency());
  }
  return static_cast<std::ptrdiff_t>(count);
}

std::ptrdiff_t Streams::write(tcp::StreamId stream, std::span<const iovec> entries) {
  Socket& socket = at(stream);
  if (socket.error != 0) return -socket.error;
  const std::size_t before = socket.unsent.size();
  if (before == socket.buffer_bytes) return -EAGAIN;
  for (const iovec& entry : entries) {
    const auto* bytes = static_cast<const std::byte*>(entry.iov_base);
    const std::size_t size = std::min(entry.iov_len, socket.buffer_bytes - socket.unsent.size());
    socket.unsent.insert(socket.unsent.end(), bytes, bytes + size);
  }
  if (before == 0) attempt_after(socket, latency());
  return static_cast<std::ptrdiff_t>(socket.unsent.size() - before);
}

tcp::Engine::Readiness Streams::state(tcp::StreamId stream) {
  const Socket& socket = at(stream);
  const bool hung_up = socket.at_end || socket.error != 0;
  return {stream, hung_up || !socket.unread.empty(),
          socket.connected && socket.unsent.size() < socket.buffer_bytes, hung_up};
}

tcp::Engine::Health Streams::health(tcp::StreamId stream) {
  const Socket& socket = at(stream);
  return {.outstanding = !socket.unsent.empty(),
          .retrying = socket.retries > 2,
          .silence = world_.now() - socket.last_acknowledged,
          .acknowledged_bytes = socket.acknowledged_bytes,
          .window_closed = socket.window_closed && socket.retries == 0,
          .since_sent = world_.now() - socket.last_sent,
          .since_received = world_.now() - socket.last_received,
          .round_trip = socket.round_trip};
}

void Streams::reset_all(const Nid& nid) {
  for (const auto& socket : open_) {
    if (socket && (socket->local == nid || socket->remote == nid)) reset_soon(*socket);
  }
}

std::size_t Streams::open_count() const {
  return open_.size() - static_cast<std::size_t>(std::count(open_.begin(), open_.end(), nullptr));
}

}  // namespace ulnet::sim
