#include "lnd_tcp/endpoint/progress.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>

namespace ulnet::tcp {
namespace {

using lnd::check_interval, lnd::stall_repeat, lnd::stall_time;

// What arrives this soon after a connection has stopped may have been sent before the fault.
constexpr Duration time_in_transit = std::chrono::milliseconds{200};
// TCP's clock is coarse, and the answer to a retransmission takes a moment.
constexpr Duration time_to_answer = std::chrono::milliseconds{20};
// A frame that does not end within frame_timeout must at least grow by this much.
constexpr std::uint64_t least_frame_progress_bytes = 64 << 10;

// A slow link has a long queue, which shows in the round trips of the connections that fill it.
Duration with_queue(Duration time, Duration round_trip) { return std::max(time, 4 * round_trip); }

// While other connections move bulk, the path carries large packets and is only crowded.
bool is_crowded_out(const Peer& peer, TimePoint stopped, Duration round_trip, TimePoint now) {
  return peer.signs->bulk.get() > stopped + time_in_transit &&
         now - peer.signs->bulk.get() < with_queue(stall_time, round_trip) &&
         now - stopped < 3 * stall_time + 4 * round_trip;
}

// Keeps the first time at which the peer was seen to be there after a connection had stopped.
bool note_sign_of_life(TimePoint& first, TimePoint stopped, TimePoint latest) {
  if (first <= stopped && latest > stopped + time_in_transit) first = latest;
  return first > stopped;
}

void note_acknowledgements(Connection& connection, const Engine::Health& health, TimePoint now) {
  Peer& peer = connection.peer;
  connection.unconfirmed = health.outstanding || !connection.writer.empty();
  connection.worn |= health.worn;
  if (std::exchange(connection.acknowledged_bytes, health.acknowledged_bytes) !=
      health.acknowledged_bytes) {
    const TimePoint time = now - health.silence;
    connection.last_progress = std::max(connection.last_progress, time);
    peer.signs->acknowledged.set(std::max(peer.signs->acknowledged.get(), time));
    if (connection.is_bulk_out()) peer.signs->bulk.set(std::max(peer.signs->bulk.get(), time));
  }
  const bool held_back = health.window_closed && !health.retrying;
  connection.stuck_since =
      held_back ? now : std::max(connection.stuck_since, connection.last_progress);
}

bool has_stalled_sending(Connection& connection, const Engine::Health& health, Duration round_trip,
                         TimePoint now) {
  const Peer& peer = connection.peer;
  const TimePoint stopped = connection.stuck_since;
  const bool reachable =
      note_sign_of_life(connection.reached_while_stuck, stopped,
                        std::max(peer.signs->heard.get(), peer.signs->acknowledged.get()));
  if (!health.retrying || now - stopped < with_queue(stall_time, round_trip) ||
      is_crowded_out(peer, stopped, round_trip, now)) {
    return false;
  }
  // After a short fault each connection comes back at its own next retransmission. Only when that
  // has failed too does the path pass small packets and drop this connection's.
  const bool retried_in_vain = now - health.since_sent > connection.reached_while_stuck &&
                               health.since_sent > round_trip + time_to_answer;
  return !reachable || retried_in_vain || now - stopped >= 3 * stall_time;
}

// A peer that sends signals reports its own stalls. Any other has one if it leaves a frame half
// sent while it goes on sending other frames, which a frozen or slow process does not do.
bool has_stalled_receiving(Connection& connection, TimePoint stopped, Duration round_trip,
                           TimePoint now) {
  const Peer& peer = connection.peer;
  if (connection.writer.has_signals() ||
      !note_sign_of_life(connection.heard_mid_frame, stopped, peer.signs->heard.get())) {
    return false;
  }
  // Had the path only been down for a while, the doubling pauses of the peer's TCP would be over.
  const Duration back_off = 2 * (connection.heard_mid_frame - stopped) + 2 * time_in_transit;
  return now - stopped >= with_queue(std::max(stall_time, back_off), round_trip) &&
         peer.signs->heard.get() - stopped >= stall_time / 2 &&
         now - peer.signs->heard.get() < stall_time &&
         !is_crowded_out(peer, stopped, round_trip, now);
}

}  // namespace

bool ProgressCheck::run() {
  boost::container::small_vector<std::pair<Connection*, Engine::Health>, 12> busy;
  for (const auto& connection : peer.connections) {
    if (!connection->reader.mid_frame()) connection->slow_frame_since = TimePoint::max();
    if (!connection->unconfirmed && !connection->reader.mid_frame()) continue;
    const Engine::Health health = engine.health(connection->stream);
    if (connection->unconfirmed) note_acknowledgements(*connection, health, now);
    round_trip = std::max(round_trip, health.round_trip);
    if (connection->unconfirmed || connection->reader.mid_frame()) {
      busy.emplace_back(connection.get(), health);
    }
  }
  bool stalled = std::exchange(peer.peer_has_stalled, false);
  const Connection* stuck = nullptr;
  for (const auto& [connection, health] : busy) {
    if (connection->reader.mid_frame()) stalled |= check_arrival(*connection, health);
    if (connection->unconfirmed && check_departure(*connection, health)) {
      stuck = connection;
    }
  }
  if (!busy.empty()) peers.visit_by(peer, now + check_interval);
  if ((!stalled && stuck == nullptr) || peer.failure || now < peer.next_stall_report) return false;
  // A peer's notices come once in stall_repeat, but not exactly.
  peer.next_stall_report = now + (stuck != nullptr ? stall_repeat : stall_repeat - check_interval);
  if (stuck != nullptr) tell_of_stall(*stuck);
  return true;
}

// Returns whether the connection has stalled.
bool ProgressCheck::check_departure(Connection& connection, const Engine::Health& health) {
  // A peer that does not read, but still sends, is holding us back on purpose.
  const Duration unheard = std::min(now - peer.signs->heard.get(), health.since_received);
  const Duration waited = health.retrying ? now - connection.stuck_since
                                          : std::min(now - connection.last_progress, unheard);
  if (waited >= settings.sock_timeout) {
    peers.condemn(peer, Errc::timed_out, lnd::Health::network_timeout,
                  "it took no data for longer than sock_timeout");
  }
  // A keepalive on another connection shows whether small packets still pass.
  if (now - connection.stuck_since >= check_interval + 2 * round_trip &&
      peer.last_keepalive <= connection.stuck_since && peer.connection_for_noop() != &connection) {
    pump.send_keepalive(peer, now);
  }
  return has_stalled_sending(connection, health, round_trip, now);
}

// A frame that is half read may pin a buffer, so it may neither stop nor trickle. Returns whether
// the connection has stalled.
bool ProgressCheck::check_arrival(Connection& connection, const Engine::Health& health) {
  // One that we have just resumed, or have yet to read, is waiting for us and not for the peer.
  if (connection.resumed) connection.slow_frame_since = TimePoint::max();
  if (connection.to_read.is_linked()) return false;
  if (std::exchange(connection.slow_frame, connection.frames_read) != connection.frames_read ||
      connection.slow_frame_since > now ||
      connection.bytes_read_of_late >= least_frame_progress_bytes) {
    connection.slow_frame_since = now;
    connection.bytes_read_of_late = 0;
  }
  const Duration quiet = std::min(now - connection.last_read, health.since_received);
  if (quiet >= settings.sock_timeout) {
    peers.condemn(peer, Errc::timed_out, lnd::Health::remote_timeout,
                  "it stopped in the middle of a frame for longer than sock_timeout");
  } else if (now - connection.slow_frame_since >= settings.frame_timeout) {
    peers.condemn(peer, Errc::timed_out, lnd::Health::remote_timeout,
                  "it sent less than 64 KiB of a frame within frame_timeout");
  }
  return has_stalled_receiving(connection, now - quiet, round_trip, now);
}

// The end that waits for the data sees only silence, though it may be the one with another path.
void ProgressCheck::tell_of_stall(const Connection& stuck) {
  if (stuck.reached_while_stuck <= stuck.stuck_since) return;
  Connection* other = peer.connection_for_noop();
  if (peer.at_home && peer.connections.size() == 1) {
    // A peer probes us only if it has another path, and a reset is all that can reach it.
    if (peer.signs->probed.get() <= stuck.stuck_since + time_in_transit) return;
    peers.condemn(peer, Errc::timed_out, lnd::Health::network_timeout,
                  "small packets pass, but not our data; check the MTU along the path");
  } else if (other != nullptr && other->writer.has_signals() && !other->unconfirmed) {
    other->writer.push_signal(Signal::stalled);
    pump.has_output(*other);
  }
}

}  // namespace ulnet::tcp
