// Each link has one timer, and a visit does all that is due: closing, dialling, checking progress.
// A link that is idle and healthy has none.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnd_tcp/endpoint/endpoint.hpp"

namespace ulnet::tcp {
namespace {

// A peer that was heard this recently needs no probe.
constexpr Duration probe_quiet_time = std::chrono::milliseconds{250};
constexpr unsigned max_visits_per_turn = 256;

// While we hold a peer's message, it hears from us at least this often.
constexpr Duration longest_silence_in_hold = std::chrono::seconds{5};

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
  visit_by(link, renew_connections(link));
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

TimePoint Endpoint::keep_alive(Link& link) {
  if (std::exchange(link.probe_wanted, false) && now_ - link.last_heard >= probe_quiet_time) {
    send_keepalive(link);
  }
  const bool holding =
      std::ranges::any_of(link.connections, [](const auto& each) { return each->reader.held(); });
  const auto due = [&] {
    // A peer that we hold back could not otherwise tell us from a frozen process.
    const Duration pause = std::min(settings_.sock_timeout / 4, longest_silence_in_hold);
    const TimePoint for_hold = holding ? link.last_keepalive + pause : TimePoint::max();
    if (settings_.keepalive == Duration{}) return for_hold;
    return std::min(for_hold, std::max(link.last_heard, link.last_keepalive) + settings_.keepalive);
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
