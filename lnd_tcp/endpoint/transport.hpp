// All that an endpoint needs of the world: an engine that moves bytes, and a connector that makes
// streams. The system's versions are in ../system; a test or a simulator brings its own.
#pragma once

#include <sys/uio.h>

#include <cerrno>

#include <ulnet/lnd/counters.hpp>
#include <ulnet/lnd/spread.hpp>
#include <ulnet/support/format.hpp>

#include "lnd_shm/link/context.hpp"
#include "lnd_tcp/protocol/frame_reader.hpp"
#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

// A connected byte stream. Ids are small and not negative, and may be reused after a close.
using StreamId = int;

// Of one worker on one interface. docs/tcp.md explains each.
// clang-format off
#define ULNET_TCP_COUNTERS(X)                                                                      \
  X(frames_sent) X(frames_received) X(bytes_sent) X(bytes_received) X(payload_bytes_copied)        \
  X(received_bytes_copied) X(send_calls) X(receive_calls) X(poll_calls) X(zero_copy_acks)          \
  X(keepalives_sent) X(messages_held) X(connections) X(dials) X(dials_failed) X(dials_refused)     \
  X(offers_refused) X(links_lost) X(protocol_errors) X(stalls) X(connections_renewed)     \
  X(shm_fallbacks)
// clang-format on
ULNET_DRIVER_COUNTERS(WorkerCounters, ULNET_TCP_COUNTERS);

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
    bool first_is_trusted = false;  // The first entry is the driver's own memory.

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

// The latest times at which a peer was seen, on any worker.
struct SignsOfLife {
  Published<TimePoint> heard;         // Bytes came.
  Published<TimePoint> probed;        // A keepalive came.
  Published<TimePoint> acknowledged;  // Its TCP took data.
  Published<TimePoint> bulk;          // A bulk connection moved data, either way.
};

// Runs the handshakes of one interface, and posts their events to each peer's home worker.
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
    std::uint64_t secret = 0;  // Of a dial that the peer knows by its port, and not by our NID.
    bool unproven = false;     // The caller's address does not bear out the NID that it claims.
    bool may_share_memory = false;  // Of a dial: with a peer at an address of this host.
    lnd::Failure failure{};
    std::shared_ptr<TlsSession> tls{};
    lnd::Admission::Permit permit{};
    // The home worker adds these once it has accepted the connection.
    std::shared_ptr<lnd::Placement> placement{};
    std::shared_ptr<SignsOfLife> signs{};
  };

  // `dial` names the attempt in its events; it is not 0 and is never used again.
  virtual void dial(std::uint64_t dial, const ProcessId& peer, const Hello& offer) = 0;
  // Events of the dial may still come.
  virtual void cancel(std::uint64_t dial) = 0;

 protected:
  ~Connector() = default;
};

// What the endpoints of one interface have in common. It outlives them, and its owner closes the
// streams of the events that are left.
struct Local {
  Local(const Nid& own, std::uint64_t run, Settings checked, lnd::InterfaceHost& host)
      : nid(own), incarnation(run), settings(std::move(checked)), node(host) {}

  void post(unsigned worker, Connector::Event event) {
    events[worker].post(std::move(event));
    node.wake(worker);
  }
  // The line starts with the interface's NID.
  template <class... Args>
  void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    node.log(level, to_string(nid) + ' ' + fmt::format(format, std::forward<Args>(args)...));
  }

  const Nid nid;
  const std::uint64_t incarnation;
  const Settings settings;
  lnd::InterfaceHost& node;
  Recipient recipient{nid};
  // To dial each way: for any peer, and for one that moves bulk.
  std::atomic<unsigned> bulk_connections{1}, busy_bulk_connections{1};
  std::atomic<std::uint64_t> dials{0};
  std::atomic<unsigned> shortcuts{0};
  lnd::Spread spread{node};
  std::deque<lnd::Mailbox<Connector::Event>> events{node.worker_count()};
  std::deque<WorkerCounters> counters{node.worker_count()};
  std::deque<shm::LinkCounters> shm_counters{node.worker_count()};
};

}  // namespace ulnet::tcp
