// A link is everything between one local interface and one peer process.
#pragma once

#include <boost/intrusive/list_hook.hpp>
#include <boost/intrusive/set_hook.hpp>
#include <memory>
#include <optional>

#include "lnd_tcp/endpoint/transport.hpp"
#include "lnd_tcp/protocol/frame_reader.hpp"
#include "lnd_tcp/protocol/frame_writer.hpp"
#include "lnd_tcp/protocol/link_state.hpp"

namespace ulnet::tcp {

struct Link;

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
using ListHook = boost::intrusive::list_member_hook<AutoUnlink>;

struct Connection {
  // `hello` is the peer's.
  Connection(Link& owner, StreamId id, const Hello& hello, lnd::Host& host, bool checksums,
             bool signals);

  // Sends and receives find their connection again through scratch[0].
  std::uint64_t tag() const { return reinterpret_cast<std::uintptr_t>(this); }
  static Connection* from_tag(std::uint64_t tag) { return reinterpret_cast<Connection*>(tag); }

  bool is_bulk_in() const { return type == ConnectionType::bulk_in; }
  bool is_bulk_out() const { return type == ConnectionType::bulk_out; }

  Link& link;
  StreamId stream;
  ConnectionType type;
  ListHook to_read, to_write;
  bool hung_up = false;
  bool full = false;  // The socket took no more; the engine will say when it does.
  bool wants_writable = false;
  bool unconfirmed = false;  // We have written since TCP last had nothing outstanding.
  bool resumed = false;      // The reader has left `held`, and has not had the surplus yet.
  bool worn = false;         // It should be replaced.
  bool retiring = false;     // It gets no new messages, and our farewell is queued or sent.
  bool farewell_heard = false;

  FrameWriter writer;
  FrameReader reader;
  Bytes surplus;  // Read beyond the header of a held message.
  std::size_t surplus_used = 0;

  TimePoint last_read{}, last_write{}, last_progress{};
  std::uint64_t acknowledged_bytes = 0;
  TimePoint stuck_since{};  // As last_progress, but the time behind a closed window does not count.
  // The first signs of the peer after sending, and after receiving, had stopped. Older ones are
  // stale.
  TimePoint reached_while_stuck{}, heard_mid_frame{};

  std::uint64_t frames_read = 0;
  std::uint64_t slow_frame = 0;  // frames_read when a frame was first seen half read, and the time.
  TimePoint slow_frame_since = TimePoint::max();
  std::uint64_t bytes_read_of_late = 0;  // Since slow_frame_since.
  std::shared_ptr<void> lease;
};

struct Link {
  Link(const Settings& settings, const Nid& local, const ProcessId& id)
      : peer(id), state(settings, local, id) {}

  // The best connection for a message, if there is any.
  Connection* connection_for(bool large) const;
  // For ACKs and keepalives: where possible one on which no message can be in their way.
  Connection* connection_for_noop() const;

  ProcessId peer;
  std::vector<std::unique_ptr<Connection>> connections;
  Connection* small_messages = nullptr;  // Caches connection_for(false).
  Queue<lnd::Send> waiting;              // For the first connection.
  LinkState state;
  std::uint64_t dial = 0;
  bool probe_wanted = false;
  bool peer_has_stalled = false;  // It has said so, and the core has not been told.

  // Set where it is found and acted on later, so that no loop loses a connection under its feet.
  std::optional<Failure> failure;
  std::optional<Failure> last_dial_failure;

  boost::intrusive::set_member_hook<AutoUnlink> timer;
  TimePoint due = TimePoint::max();
  TimePoint last_heard{}, last_keepalive{};
  TimePoint last_probed{};        // A keepalive came.
  TimePoint last_acknowledged{};  // The peer's TCP took data, on any connection.
  TimePoint last_bulk{};          // A bulk connection moved data, either way.
  TimePoint next_stall_report{};
};

}  // namespace ulnet::tcp
