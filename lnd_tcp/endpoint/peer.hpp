// What one worker has of one peer process. The peer's home worker has its first connections and
// makes the decisions; another worker has only the bulk connections that it was handed.
#pragma once

#include <boost/intrusive/set_hook.hpp>

#include <ulnet/support/list.hpp>

#include "lnd_shm/link/poller.hpp"
#include "lnd_tcp/endpoint/shortcut.hpp"
#include "lnd_tcp/endpoint/transport.hpp"
#include "lnd_tcp/protocol/frame_writer.hpp"
#include "lnd_tcp/protocol/peer_state.hpp"

namespace ulnet::tcp {

struct Peer;
class Pump;

struct Connection {
  // Sends and receives find their connection again through scratch[0].
  std::uint64_t tag() const { return reinterpret_cast<std::uintptr_t>(this); }
  static Connection* from_tag(std::uint64_t tag) { return reinterpret_cast<Connection*>(tag); }
  static Connection& of(const lnd::Receive& receive) { return *from_tag(receive.scratch[0]); }

  bool is_bulk_in() const { return type == ConnectionType::bulk_in; }
  bool is_bulk_out() const { return type == ConnectionType::bulk_out; }

  Peer& peer;
  StreamId stream;
  ConnectionType type;
  FrameWriter writer;
  FrameReader reader;
  lnd::Admission::Permit permit;
  std::shared_ptr<lnd::Placement> placement;  // Null on a node with one worker.

  ListHook to_read{}, to_write{};
  bool hung_up = false;
  bool full = false;  // The socket took no more; the engine will say when it does.
  bool wants_writable = false;
  bool unconfirmed = false;  // We have written since TCP last had nothing outstanding.
  bool resumed = false;      // The reader has left `held`, and has not had the surplus yet.
  bool worn = false;         // It should be replaced.
  bool retiring = false;     // It gets no new messages, and our farewell is queued or sent.
  bool farewell_heard = false;

  Bytes surplus{};  // Read beyond the header of a held message.
  std::uint32_t surplus_used = 0;
  // Since slow_frame_since. It can wrap only over many frames, and those count as progress anyway.
  std::uint32_t bytes_read_of_late = 0;

  TimePoint last_read{}, last_write{}, last_progress{};
  std::uint64_t acknowledged_bytes = 0;
  TimePoint stuck_since{};  // As last_progress, but the time behind a closed window does not count.
  // The first signs of the peer after sending, and after receiving, had stopped. Older ones are
  // stale.
  TimePoint reached_while_stuck{}, heard_mid_frame{};

  std::uint32_t frames_read = 0;
  std::uint32_t slow_frame = 0;  // frames_read when a frame was first seen half read, and the time.
  TimePoint slow_frame_since = TimePoint::max();
};

// The way of a peer's small messages.
struct SmallMessages final : lnd::Channel {
  bool send_copy(const wire::Header& header, const lnd::Payload& payload) override;

  Pump* pump = nullptr;
  Connection* connection = nullptr;  // connection_for(false) at home, unless sends must wait.
  // If set, messages of every size go by shared memory instead.
  shm::Link* link = nullptr;
  shm::Poller* poller = nullptr;
};

struct Peer {
  Peer(const Local& local, const ProcessId& process, bool is_home)
      : id(process), at_home(is_home), state(local.settings, local.nid, process) {}

  // The best connection for a message, if there is any.
  Connection* connection_for(bool large) const {
    return best_connection(large ? ConnectionType::bulk_out : ConnectionType::control);
  }
  // For ACKs and keepalives: where possible one on which no message can be in their way.
  Connection* connection_for_noop() const { return best_connection(ConnectionType::bulk_in); }
  // The type that is wanted comes first, then those that carry anything, and last the one that is
  // kept for ACKs. Among equals the shortest queue wins, and then the one unused for longest.
  Connection* best_connection(ConnectionType wanted) const {
    const auto cost = [&](const Connection& each) {
      const int rank = each.type == wanted ? 0 : each.is_bulk_in() ? 2 : 1;
      return std::tuple{rank, each.writer.queued_bytes(), each.last_write};
    };
    Connection* best = nullptr;
    for (const auto& each : connections) {
      if (!each->retiring && (best == nullptr || cost(*each) < cost(*best))) best = each.get();
    }
    return best;
  }

  // Has the connections closed at the next visit. The first failure counts.
  void fail(const lnd::Failure& cause) {
    if (!failure) failure = std::make_shared<const lnd::Failure>(cause);
    small.connection = nullptr;
    small.link = nullptr;
  }

  // A peer that has moved this much bulk is worth a connection on each worker.
  static constexpr std::uint64_t busy_bulk_bytes = 1 << 20;

  ProcessId id;
  bool at_home;
  bool offers_bulk = false;  // Away from home: what the core was last told.
  bool probe_wanted = false;
  bool peer_has_stalled = false;  // It has said so, and the core has not been told.
  bool closing = false;           // `failure` has been acted on here, but not on every worker yet.
  // The first connection decides the role, which is good for one attempt.
  enum ShortcutRole : std::uint8_t { no_role, offers, joins } shortcut_role = no_role;
  std::vector<std::unique_ptr<Connection>> connections;
  SmallMessages small;
  lnd::WaitingSends waiting;
  PeerState state;
  std::uint64_t dial = 0;
  lnd::Admission::Permit call_back;  // Of a caller who may be this peer, until we have dialled it.
  std::uint64_t bulk_bytes = 0;

  std::uint64_t shortcut_signal = 0;  // Heard, and not yet acted on.
  std::unique_ptr<Shortcut> shortcut;

  // Set where it is found and acted on later, so that no loop loses a connection under its feet.
  std::shared_ptr<const lnd::Failure> failure;
  std::shared_ptr<const lnd::Failure> last_dial_failure;

  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>
      timer;
  TimePoint due = TimePoint::max();
  std::shared_ptr<SignsOfLife> signs = std::make_shared<SignsOfLife>();
  TimePoint last_keepalive{}, next_stall_report{};
};

}  // namespace ulnet::tcp
