#pragma once

#include <array>
#include <vector>

#include "lnet/peer/paths.hpp"
#include "lnet/route/forward_share.hpp"
#include "lnet/route/hop_checks.hpp"
#include "lnet/worker/deadlines.hpp"

namespace ulnet::core {

class Worker;

// One worker's part of a router: it takes whole messages into buffers, and sends them on from
// there. Before a payload is read it needs, in this order, a place in its destination's share of
// the pool, a credit of the hop that it came from, and a buffer.
//
// A message beyond the share waits, with all that is behind it, for as long as the destination
// makes progress. The share is what keeps a slow destination from stalling the others. The hop's
// credit returns once the payload is in, and not as in the kernel once it has left: otherwise
// messages for a slow destination would use up the credits that the same sender needs for the
// others.
class Router {
 public:
  static constexpr std::array<std::size_t, 3> buffer_bytes{0, 4096, max_message_bytes};
  // A destination may take a buffer while so many are free for each that it holds. One alone gets a
  // quarter of the pool, and however many there are, some is left for the next.
  static constexpr int free_per_held = 3;

  // A driver repeats its report of a stall about each second.
  static constexpr std::chrono::milliseconds stall_report_life{1500};
  static constexpr std::chrono::milliseconds holding_notice_period{500}, progress_grain{10};

  explicit Router(Worker& worker) : worker_(worker) {}

  // Each worker's part of the three pools.
  static std::array<int, 3> pool_limits(const control::Settings& settings, unsigned workers);
  void set_limits(const std::array<int, 3>& limits);

  lnd::Verdict::Kind admit(Message& message, PeerView& destination);
  // The driver gave up on a held message. False if that is on its way to being resumed.
  [[gnu::noinline]] bool stop_waiting(Message& message);
  // The driver has finished with the message, in whatever way.
  void stop_timer(Message& message) { waiting_.disarm(message); }
  [[gnu::noinline]] void forward(Message& message);
  void send_on(Message& message, bool is_resend);
  // With the outcome of its send.
  [[gnu::noinline]] void left(Message& message);

  TimePoint next_due() { return waiting_.next(); }
  bool expire(TimePoint now) { return waiting_.may_be_due(now) && drop_overdue(now); }
  const Credits& pool_credits(std::size_t pool) const { return pools_[pool].credits; }

 private:
  struct Pool {
    int limit = 0;
    Credits credits;
    std::vector<RegisteredMemory> all;
    std::vector<std::byte*> free;
  };

  // The links by which a message may go on.
  struct NextHops {
    bool any_stalled = false;
    TimePoint last_heard = TimePoint::min();  // By one that has not stalled.
  };

  NextHops next_hops_of(const Message& message);
  [[gnu::noinline]] bool drop_overdue(TimePoint now);
  static std::size_t pool_of(const Message& message);
  int share_limit(std::size_t pool) const;
  // Each returns whether the message can be read now, and else leaves it waiting.
  bool take_hop_credit(Message& message);
  bool take_buffer(Message& message);
  void grow(Pool& pool, std::size_t size_bytes);
  void fill(Message& message);
  void resume(Message& message);
  void give_hop_credit(Message& message);
  void give_share(Message& message);
  void keep_waiting(Message& message, TimePoint until);
  void send_holding_notice(const Message& message);
  lnd::Verdict::Kind turn_away(Message& message);
  bool answer_trial(const Message& ping, const Choice& choice);
  Choice choose_next_hop(const Message& message, PeerView& destination);
  void finish(Message& message, DropCause cause);

  Worker& worker_;
  std::array<Pool, 3> pools_;
  Deadlines waiting_;  // For a share, or for the rest of a large payload.
  HopChecks hop_checks_{worker_};
};

}  // namespace ulnet::core
