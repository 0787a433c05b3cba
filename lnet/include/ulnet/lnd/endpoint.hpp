// The data path between the core and a driver: one Endpoint and one Host for each interface and
// worker. Every call of both is on that worker's thread. The core never calls an endpoint from
// inside a Host call, and an endpoint may call its host from inside any of its own calls.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <ulnet/lnd/header.hpp>
#include <ulnet/lnd/payload.hpp>
#include <ulnet/portals.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

// Whose fault a failure is. It moves health values, and decides on a resend.
enum class Health : std::uint8_t {
  ok,
  local_interrupt,
  local_dropped,
  local_aborted,
  local_no_route,
  local_timeout,
  local_error,
  remote_dropped,
  remote_error,
  remote_timeout,
  network_timeout,
};

struct Outcome {
  Errc status = Errc::ok;
  Health health = Health::ok;
  // A failure before any byte could leave: sending again cannot make a duplicate.
  bool never_left = false;
  // A GET that the driver answered itself, by filling the sink with so many bytes.
  bool replied = false;
  std::uint32_t reply_bytes = 0;
};

// The core owns it. It and its memory stay valid from Endpoint::send() to Host::sent().
struct Send {
  wire::Header header;
  ProcessId next_hop;
  // PUT, REPLY: the data. GET: the sink if the driver may fill it directly, else empty. It may
  // only if the next hop is the destination, and must then hold the send until it knows the
  // answer. Otherwise a GET completes when its header has left, and a REPLY arrives by itself.
  Payload payload;
  bool exact_size = false;  // GET: the reply is known to fill the sink.

  // The driver's, while it has the send.
  Send* next = nullptr;
  std::uint64_t scratch[4];
};

// The core owns it. It stays valid from Host::arrived() to Host::received().
struct Receive {
  // Where the first payload.size() bytes go; the driver discards the rest. For a direct GET, the
  // data to write to the peer's sink.
  Payload payload;
  std::uint64_t scratch[2];  // The driver's.
};

struct Verdict {
  enum Kind : std::uint8_t {
    place,           // Move the payload, then call Host::received().
    hold,            // Keep the payload unread until Endpoint::resume().
    drop,            // Discard the payload. There is no Receive.
    protocol_error,  // Close the connections to this peer. The core has logged why.
  };
  Kind kind = drop;
  Receive* receive = nullptr;
};

class Channel;

// The core's end of a Channel.
struct ChannelUser {
  Channel* channel = nullptr;
};

// The straight path to one peer, for small messages that need no Send and no Receive. A driver need
// not have any. One that does keeps a channel for each peer on the peer's home worker, and may
// destroy it at any time. The core and the channel then forget each other.
class Channel {
 public:
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // Copies a message into the batch that the next flush() sends; no sent() follows. The header goes
  // from this interface to the peer itself, and the payload is ordinary memory of at most
  // `max_copy_bytes`. False, and no effect: the message could not leave in that flush, or would
  // pass an earlier small one. It neither throws nor calls the host.
  virtual bool send_copy(const wire::Header& header, const Payload& payload) = 0;

  std::uint32_t max_copy_bytes = 0;  // The driver may change it at any time.
  ChannelUser* user = nullptr;       // The core's.

 protected:
  Channel() = default;
  ~Channel() {
    if (user != nullptr) user->channel = nullptr;
  }
};

// A peer's small messages all use its home worker, InterfaceHost::worker_of(). Payloads from this
// size up are also given to the other workers that have called Host::offer_bulk().
inline constexpr std::uint32_t min_spread_bytes = 64 << 10;

class Host {
 public:
  // A header that decoded without error. `direct_get` marks a GET that carries its sink, and that
  // the driver answers itself; it is never held.
  virtual Verdict arrived(const wire::Header& header, const ProcessId& last_hop,
                          bool direct_get = false) = 0;
  // Exactly once for each `place` or `hold`, when no device can touch the memory any more. A
  // failure may be reported for a held message too; resume() then never comes.
  virtual void received(Receive& receive, Errc status) = 0;
  // Exactly once for each send, when no device can touch the memory any more.
  virtual void sent(Send& send, const Outcome& outcome) = 0;

  // Takes a whole message in one step. The header's source is the channel's peer, its destination
  // is this interface's NID, and `payload` has header.payload_bytes. False, and no effect: offer
  // the message to arrived() instead.
  virtual bool arrived_whole(Channel& /*channel*/, const wire::Header& /*header*/,
                             const std::byte* /*payload*/) {
    return false;
  }
  // Gives back a message of Channel::send_copy() that a broken connection may not have delivered,
  // so that it can take another rail. Call it before peer_lost(), and within a minute of the copy.
  // Only requests matter. A driver that cannot tell what its peer has may leave out what has left.
  virtual void copy_failed(const wire::Header& /*header*/, const std::byte* /*payload*/,
                           bool /*never_left*/) {}
  // On a worker that is not the peer's home: whether this endpoint has a connection that can send
  // bulk to the peer. A send that finds it gone fails with `never_left`, and is sent from home.
  virtual void offer_bulk(const ProcessId& /*peer*/, bool /*can_send*/) {}

  // Only on the peer's home worker. The last connection to a peer is gone, or none could be made:
  // answers to completed sends will not come. Call it after delivering all that had arrived, and
  // failing what was queued. `why` is a sentence for whoever asks about the failure.
  virtual void peer_lost(const ProcessId& peer, Errc status, std::string_view why) = 0;
  // The peer's transport has acknowledged nothing for about 1.5 s though there was data for it. A
  // peer whose application is only slow does not count. Repeat it about each second while it
  // lasts. If there is another path the core calls disconnect(); if not, keep trying.
  virtual void peer_stalled(const ProcessId& peer) = 0;

 protected:
  ~Host() = default;
};

// How long a transfer that was aborted may go on using its memory before it costs the connection.
// A driver then has the rest of one second to give the memory back.
inline constexpr Duration release_grace = std::chrono::milliseconds{600};

struct Wait {
  bool busy = false;                      // There is work; do not sleep.
  TimePoint deadline = TimePoint::max();  // Call poll() by then.
};

// Made on the worker's thread. It may be destroyed, after close(), on another one once that
// thread has stopped driving. Any call but close() may throw std::bad_alloc; close() then follows,
// and a new endpoint is opened. No call of the Host throws.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // Only queues. The core has taken the send's credits, and limits its time through abort().
  virtual void send(Send& send) = 0;
  // Hands what is queued to the kernel or device. Called after each batch of sends, and after
  // each poll() that returned true. Bulk that has begun may go on in poll() instead.
  virtual void flush(TimePoint now) = 0;
  // Does what can be done without blocking, a bounded amount. Returns whether anything happened.
  virtual bool poll(TimePoint now) = 0;
  // Goes on with a held message as if the verdict had been `place`, perhaps with no payload.
  virtual void resume(Receive& receive) = 0;
  // The owner of the send's memory wants it back. A send that has not left completes inside this
  // call, with `cancelled`. So does one that is under way, if the driver can stop using the memory
  // and keep the connection: by finishing from a copy, or by telling the peer of the failure.
  // Otherwise the send is left to finish, unless `expired`: then its connection is closed. The
  // core may ask again until the send has completed, and sets `expired` after `release_grace`.
  virtual void abort(Send& send, bool expired) = 0;
  // The same for a message whose verdict was `place`, or that was resumed. If the driver can stop
  // using the memory and keep the connection, it discards the rest of the payload, or fails the
  // direct GET, and calls Host::received() with `cancelled` inside this call. Otherwise it leaves
  // the message to finish, and the core calls disconnect() after `release_grace`.
  virtual void abort_receive(Receive& /*receive*/) {}

  // Null unless the peer has an open connection here.
  virtual Channel* channel_to(const ProcessId& /*peer*/) { return nullptr; }

  // These two are called only on the peer's home worker.
  // A response from this peer is overdue. Unless it has just been heard, send something that its
  // transport must acknowledge, so that a dead path shows. Never connects.
  virtual void probe(const ProcessId& peer) = 0;
  // Drops the peer's connections on every worker, fails its messages with network_timeout and calls
  // peer_lost().
  virtual void disconnect(const ProcessId& peer) = 0;

  // Before the worker sleeps until wait_fd() is readable or the deadline. The next call is poll().
  virtual Wait prepare_wait(TimePoint now) = 0;
  // The same for the endpoint's whole life; -1 if it has none.
  virtual int wait_fd() const = 0;

  // Ends every send and receive before it returns, with network_down and local_aborted. It may be
  // called on the thread that destroys the endpoint. No other call follows.
  virtual void close() = 0;

  // Optional. After prepare_wait(), a worker with no other interface offers to sleep here, which
  // can spare it a system call. Block until there is work, the deadline has come, or the eventfd
  // `bell_fd` is written. That is the same in each call and is never read, so wait for its edges.
  // False: the worker waits for wait_fd() instead.
  virtual bool sleep(int /*bell_fd*/, TimePoint /*deadline*/) { return false; }
};

#pragma GCC visibility pop

}  // namespace ulnet::lnd
