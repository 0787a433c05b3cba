// All that an endpoint needs of the world: an engine that moves bytes, and a connector that makes
// streams. The system's versions are in ../system; a test or a simulator brings its own.
#pragma once

#include <sys/uio.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>

#include "lnd_tcp/protocol/wire.hpp"

namespace ulnet::tcp {

// A connected byte stream. Ids are small and not negative, and may be reused after a close.
using StreamId = int;

// A peer whose TCP has acknowledged nothing for this long, though it was asked to, has stalled.
inline constexpr Duration stall_time = std::chrono::milliseconds{1500};
inline constexpr Duration stall_repeat = std::chrono::seconds{1};
// How often a link is looked at while it has bytes on their way.
inline constexpr Duration check_interval = std::chrono::milliseconds{250};

class TlsSession;

// No call blocks, and none keeps a pointer once it has returned.
class Engine {
 public:
  // Edge-triggered: a stream is reported again only after something new has happened to it. A
  // report may be spurious, except for `hung_up`.
  struct Readiness {
    StreamId stream;
    bool readable, writable, hung_up;
  };
  struct Transfer {
    StreamId stream;
    std::span<iovec> entries;
    std::ptrdiff_t result;  // Bytes moved, 0 at the end of the stream, or minus an errno.
    bool more = false;  // A write that the next one continues: a short last packet may wait for it.
    bool begun = false;  // Set by an engine that writes in several steps, after the first.

    // Of a write that has failed. EIO stands for a result that was lost.
    bool may_have_moved_bytes() const { return begun || result == -EIO; }
  };
  struct Health {
    bool outstanding = false;  // Bytes that were written are not acknowledged yet.
    bool retrying = false;     // TCP keeps asking in vain. A closed window is not that.
    Duration silence{};        // Since the last acknowledgement.
    std::uint64_t acknowledged_bytes = 0;
    bool window_closed = false;                 // The peer's TCP has said that it has no room.
    Duration since_sent{};                      // Since TCP last sent data, new or again.
    Duration since_received = Duration::max();  // Since it last got data.
    Duration round_trip{};
    bool worn = false;        // Its TLS key, or our certificate, is due for renewal.
    bool distrusted = false;  // The peer's certificate is no longer good.
  };

  virtual ~Engine() = default;

  // Only the engine of a TLS interface gets it, before any other call about the stream.
  virtual void secure(StreamId /*stream*/, const std::shared_ptr<TlsSession>& /*session*/) {}
  // Memory that is sure to be accessible. A transfer stops at any other that is not, and gives
  // EFAULT if it has moved nothing.
  virtual void trust(std::span<const std::byte> /*memory*/) {}
  // Starts to report a stream. The engine owns it either way.
  virtual Result<void> adopt(StreamId stream) = 0;
  // Also for a stream that was never adopted. A reset discards what is unsent.
  virtual void close(StreamId stream, bool reset) = 0;
  // Whether to report when a stream that was full takes bytes again. Each call with `true` has it
  // reported if it has room already.
  virtual void want_writable(StreamId stream, bool wanted) = 0;
  // A stream that is muted costs its sender less, and must be read without being reported.
  virtual void mute(StreamId stream, bool muted) = 0;

  // Valid until the next call.
  virtual std::span<const Readiness> collect() = 0;
  // How many transfers are worth handing over together; 1 to max_batch.
  static constexpr std::size_t max_batch = 16;
  virtual std::size_t batch_size() const = 0;
  virtual void read(std::span<Transfer> transfers) = 0;
  virtual void write(std::span<Transfer> transfers) = 0;
  virtual Health health(StreamId stream) = 0;

  // Returns whether the caller may sleep until wait_fd() is readable.
  virtual bool prepare_wait() = 0;
  virtual int wait_fd() const = 0;
  // As lnd::Endpoint::sleep(), and the one call that blocks. If it slept, collect() comes next.
  virtual bool sleep(int /*bell_fd*/, TimePoint /*deadline*/) { return false; }
};

// Why a link, or the attempt to make one, has ended.
struct Failure {
  Errc status = Errc::connection_lost;
  lnd::Health health = lnd::Health::remote_error;
  std::string why;
};

// Runs handshakes, for one endpoint.
class Connector {
 public:
  struct Event {
    enum Kind : std::uint8_t {
      offered,     // A caller waits on `stream` for the answer to its `hello`.
      answered,    // A dial has its `hello`, which may be a refusal, and its `stream`.
      failed,      // A dial has ended in `failure`.
      stalled,     // A dial is getting no response from the peer's TCP, and goes on.
      distrusted,  // A connection to the peer has become so in its Health, because of `failure`.
      worn,        // Likewise, and it may go on until it is replaced.
    };
    Kind kind = failed;
    ProcessId peer{};
    std::uint64_t dial = 0;
    StreamId stream = -1;
    Hello hello{};
    bool anonymous = false;  // The peer knows this connection by its port, not by our NID.
    Failure failure{};
    std::shared_ptr<TlsSession> tls{};
    std::shared_ptr<void> lease{};  // Counts the stream against its caller's limit while it lives.
  };

  // `dial` names the attempt in its events; it is not 0 and is never used again.
  virtual void dial(std::uint64_t dial, const ProcessId& peer, const Hello& offer) = 0;
  // Events of the dial may still come.
  virtual void cancel(std::uint64_t dial) = 0;
  virtual bool has_events() const = 0;
  // The caller then owns their streams.
  virtual std::vector<Event> take_events() = 0;

 protected:
  ~Connector() = default;
};

}  // namespace ulnet::tcp
