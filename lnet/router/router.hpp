#pragma once

#include <array>
#include <vector>

#include "lnet/link/link_monitor.hpp"
#include "lnet/memory/memory.hpp"
#include "lnet/router/answer_watch.hpp"
#include "lnet/router/hop_checks.hpp"

namespace ulnet::core {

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

  Router(Loop& loop, Memory& memory, AnswerWatch& answers, Pinger& pinger, PeerViews& views,
         PathChooser& chooser, Intake& intake, Transmitter& transmitter, Responder& responder,
         LinkMonitor& monitor)
      : loop_(loop),
        memory_(memory),
        answers_(answers),
        views_(views),
        chooser_(chooser),
        intake_(intake),
        transmitter_(transmitter),
        responder_(responder),
        monitor_(monitor),
        hop_checks_(loop, pinger, chooser, [this](Message& message) { send_on(message, false); }) {}

  // Each worker's part of the three pools.
  static std::array<int, 3> pool_limits(const control::Settings& settings, unsigned workers);
  void set_limits(const std::array<int, 3>& limits);

  lnd::Verdict::Kind admit(Message& message, PeerView& destination);
  // The driver gave up on a held message. False if that is on its way to being resumed.
  [[gnu::noinline]] bool stop_waiting(Message& message);
  [[gnu::noinline]] void forward(Message& message);
  void send_on(Message& message, bool is_resend);
  // With the outcome of its send.
  [[gnu::noinline]] void left(Message& message);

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
  void wait_due(Message& message);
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

  Loop& loop_;
  Memory& memory_;
  AnswerWatch& answers_;
  PeerViews& views_;
  PathChooser& chooser_;
  Intake& intake_;
  Transmitter& transmitter_;
  Responder& responder_;
  LinkMonitor& monitor_;
  std::array<Pool, 3> pools_;
  // For a share, or for the rest of a large payload.
  Deadlines waiting_{loop_, [this](Message& message) { wait_due(message); }};
  HopChecks hop_checks_;
};

}  // namespace ulnet::core
