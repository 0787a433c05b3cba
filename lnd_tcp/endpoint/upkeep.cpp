// Each link has one timer, and a visit does all that is due: closing, dialling, checking progress.
// A link that is idle and healthy has none.
#include <algorithm>

#include "lnd_tcp/endpoint/endpoint.hpp"
#include "lnet/base/format.hpp"

namespace ulnet::tcp {
namespace {

constexpr Duration min_check_interval = std::chrono::milliseconds{250};
// A peer that was heard this recently needs no probe.
constexpr Duration probe_quiet_time = std::chrono::milliseconds{250};
constexpr unsigned max_visits_per_turn = 256;

// After a short fault a link's connections come back one by one, each at its next retransmission,
// which can be 2 s after another's. So one gets that long if the peer was heard while it was stuck.
bool may_come_back(const Connection& connection, TimePoint now) {
  constexpr Duration longest_lag = std::chrono::seconds{2};
  // What is read this soon after the last progress may have been sent before the fault.
  constexpr Duration time_in_transit = std::chrono::milliseconds{250};
  const TimePoint heard = connection.link.last_heard;
  return heard - connection.last_progress > time_in_transit && now - heard < longest_lag &&
         now - connection.last_progress < 3 * stall_time;
}

}  // namespace

void Endpoint::broke(Link& link, Errc status, std::string_view why) {
  if (link.failure) return;
  if (status == Errc::protocol_error) {
    ++counters_.protocol_errors;
    local_.node.log(LogLevel::error,
                    fmt::format("{} closes its connections to {}: {}", local_.nid, link.peer, why));
  }
  condemn(link, status,
          status == Errc::timed_out ? lnd::Health::remote_timeout : lnd::Health::remote_error, why);
}

void Endpoint::condemn(Link& link, Errc status, lnd::Health health, std::string_view why) {
  if (link.failure) return;
  link.failure = {status, health, fmt::format("lost the connection to {}: {}", link.peer.nid, why)};
  visit_by(link, TimePoint::min());
}

void Endpoint::watch(Link& link, TimePoint now) {
  visit_by(link, now + std::min(stall_time, settings_.sock_timeout));
}

void Endpoint::visit_by(Link& link, TimePoint due) {
  if (due >= link.due) return;
  link.timer.unlink();
  link.due = due;
  timers_.insert(link);
}

bool Endpoint::visit_due_links() {
  unsigned visits = 0;
  for (; visits < max_visits_per_turn && !timers_.empty() && timers_.begin()->due <= now_;
       ++visits) {
    visit(*timers_.begin());
  }
  return visits != 0;
}

void Endpoint::visit(Link& link) {
  if (link.failure) close_link(link);
  link.timer.unlink();
  link.due = TimePoint::max();
  visit_by(link, dial_if_due(link));
  if (link.state.is_connected()) {
    visit_by(link, check_progress(link));
    visit_by(link, keep_alive(link));
    return;
  }
  if (link.dial != 0 || !link.waiting.empty()) return;
  // An unused link is kept for as long as its back-off may matter.
  const TimePoint expiry = link.state.dial_time() + settings_.max_reconnect;
  if (now_ < expiry) return visit_by(link, expiry);
  if (latest_link_ == &link) latest_link_ = nullptr;
  links_.erase(ProcessId{link.peer});
}

// Returns when to look again.
TimePoint Endpoint::check_progress(Link& link) {
  TimePoint next = TimePoint::max();
  bool stalled = false;
  for (const auto& connection : link.connections) {
    next = std::min(next, check_arrival(*connection));
    if (!connection->unconfirmed) continue;
    const Engine::Health health = engine_->health(connection->stream);
    connection->unconfirmed = health.outstanding || !connection->writer.empty();
    if (!connection->unconfirmed) continue;
    if (std::exchange(connection->acknowledged_bytes, health.acknowledged_bytes) !=
        health.acknowledged_bytes) {
      connection->last_progress = std::max(connection->last_progress, now_ - health.silence);
    } else if (now_ - connection->last_progress >= settings_.sock_timeout) {
      condemn(link, Errc::timed_out, lnd::Health::network_timeout,
              "it took no data for longer than sock_timeout");
    }
    stalled |= health.retrying && health.silence >= stall_time && !may_come_back(*connection, now_);
    next = std::min(next, now_ + std::max(stall_time - health.silence, min_check_interval));
  }
  if (!stalled || link.failure) return next;
  ++counters_.stalls;
  host_.peer_stalled(link.peer);
  return now_ + stall_repeat;
}

// A frame that is half read may pin a buffer, so it may neither stop nor trickle.
TimePoint Endpoint::check_arrival(Connection& connection) {
  // One that we have just resumed was waiting for us, not for the peer.
  if (!connection.reader.mid_frame() || connection.resumed) {
    return connection.slow_frame_since = TimePoint::max();
  }
  if (std::exchange(connection.slow_frame, connection.frames_read) != connection.frames_read ||
      connection.slow_frame_since > now_) {
    connection.slow_frame_since = now_;
  }
  const TimePoint stopped = connection.last_read + settings_.sock_timeout;
  const TimePoint late = connection.slow_frame_since + settings_.frame_timeout;
  if (std::min(stopped, late) <= now_) {
    condemn(connection.link, Errc::timed_out, lnd::Health::remote_timeout,
            stopped <= now_ ? "it stopped in the middle of a frame for longer than sock_timeout"
                            : "it took longer than frame_timeout over one frame");
  }
  return std::min(stopped, late);
}

TimePoint Endpoint::keep_alive(Link& link) {
  if (std::exchange(link.probe_wanted, false) && now_ - link.last_heard >= probe_quiet_time) {
    send_keepalive(link);
  }
  if (settings_.keepalive == Duration{}) return TimePoint::max();
  const auto due = [&] {
    return std::max(link.last_heard, link.last_keepalive) + settings_.keepalive;
  };
  if (due() <= now_) send_keepalive(link);
  return due();
}

// The connections of a link live and die together, as a kernel peer's do.
void Endpoint::close_link(Link& link) {
  if (link.failure->status != Errc::protocol_error) {
    for (const auto& connection : link.connections) pump_.drain(*connection, now_);
  }
  const Failure failure = *std::exchange(link.failure, std::nullopt);
  if (link.state.is_connected()) ++counters_.links_lost;
  end_messages(link, failure);
  link.state.disconnected();
  host_.peer_lost(link.peer, failure.status, failure.why);
}

void Endpoint::end_messages(Link& link, const Failure& failure) {
  if (link.dial != 0) connector_.cancel(std::exchange(link.dial, 0));
  for (const auto& connection : link.connections) {
    // After a timeout the core may send again elsewhere, so TCP must not deliver this late.
    pump_.remove(*connection, failure.status == Errc::timed_out);
    connection->reader.abandon(failure.status);
    connection->writer.fail_all(host_, failure.status, failure.health);
  }
  link.connections.clear();
  link.small_messages = nullptr;
  while (lnd::Send* send = link.waiting.pop_front()) {
    host_.sent(*send, {.status = failure.status, .health = failure.health, .never_left = true});
  }
}

}  // namespace ulnet::tcp
