// TCP as a program sees it: bytes arrive in any pieces and after any delay, buffers fill, and a
// dead path is retried with back-off. It knows nothing of the driver.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lnd_tcp/endpoint/transport.hpp"
#include "tests/sim/drivers/cables.hpp"

namespace ulnet::sim {

class Streams {
 public:
  // What has changed on a stream. It runs from the world, never inside a call of this class.
  using Watcher = std::function<void(tcp::Engine::Readiness)>;
  using Acceptor = std::function<void(tcp::StreamId)>;

  Streams(World& world, Cables& cables) : world_(world), cables_(cables) {}

  void listen(const Nid& nid, Acceptor acceptor, Station station = nullptr);
  void stop_listening(const Nid& nid, Station station = nullptr);
  // The stream becomes writable once it is connected, or hangs up.
  tcp::StreamId connect(const Nid& from, const Nid& to, Station station = nullptr);
  void watch(tcp::StreamId stream, Watcher watcher) { at(stream).watcher = std::move(watcher); }
  void close(tcp::StreamId stream, bool reset);

  // As readv() and writev(), with minus an errno for a failure.
  std::ptrdiff_t read(tcp::StreamId stream, std::span<const iovec> entries);
  std::ptrdiff_t write(tcp::StreamId stream, std::span<const iovec> entries);

  tcp::Engine::Readiness state(tcp::StreamId stream);
  tcp::Engine::Health health(tcp::StreamId stream);
  const Nid& remote(tcp::StreamId stream) { return at(stream).remote; }

  void reset_all(const Nid& nid);
  std::size_t open_count() const;

 private:
  struct Socket : std::enable_shared_from_this<Socket> {
    Nid local, remote;
    Station station = nullptr;
    tcp::StreamId stream = -1;  // -1 once closed; it lingers while it has something to send.
    std::size_t buffer_bytes = 0;
    std::size_t booked_bytes =
        0;  // On a slow cable: those that will have crossed by `booked_until`.
    std::weak_ptr<Socket> other;
    Watcher watcher;
    std::vector<std::byte> unsent, unread;
    bool connected = false, at_end = false, window_closed = false;
    Duration round_trip{};  // As the latest slice on a slow cable found it.
    int error = 0;
    unsigned retries = 0, backoff = 0;
    std::uint64_t acknowledged_bytes = 0;
    TimePoint last_acknowledged, last_sent, last_received, booked_until,
        next_attempt = TimePoint::max();
  };

  struct Listener {
    Acceptor accept;
    Station station;
  };

  Socket& at(tcp::StreamId stream);
  Socket& open(const Nid& local, const Nid& remote, Station station);
  bool reaches(const Socket& socket) const;
  Duration latency();
  void attempt_after(Socket& socket, Duration delay);
  void attempt(Socket& socket);
  void retry(Socket& socket);
  void answer_connect(Socket& socket);
  std::size_t take_allowance(Socket& socket, std::size_t wanted);
  void carry(Socket& socket, Socket& other);
  void break_off(Socket& socket, int error);
  void discard(Socket& socket);
  void reset_soon(Socket& socket);

  World& world_;
  Cables& cables_;
  std::multimap<Nid, Listener> listeners_;
  std::vector<std::shared_ptr<Socket>> open_;  // By stream.
  std::vector<std::shared_ptr<Socket>> lingering_;
};

}  // namespace ulnet::sim
