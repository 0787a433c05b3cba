#pragma once

#include "lnet/discovery/route_trials.hpp"
#include "lnet/initiator/operations.hpp"

namespace ulnet::core {

class AnswerWait;

// Runs an operation's attempts: the waits before one, its path and handle, and whether another
// attempt follows a failure.
class Attempts final : Timer {
 public:
  Attempts(Loop& loop, Network& network, NetworkCopy& copy, Discovery& discovery,
           Recovery& recovery, RouteTrials& trials, PeerViews& views, PathChooser& chooser,
           Transmitter& transmitter, Operations& operations, AnswerWait& answer_wait)
      : loop_(loop),
        network_(network),
        copy_(copy),
        discovery_(discovery),
        recovery_(recovery),
        trials_(trials),
        views_(views),
        chooser_(chooser),
        transmitter_(transmitter),
        operations_(operations),
        answer_wait_(answer_wait) {}

  void begin(Operation& operation) {
    if (!launch_directly(operation)) dispatch(operation);
  }
  [[gnu::noinline]] void failed(Operation& operation, const lnd::Outcome& outcome);
  // For a failure beyond a gateway, which may cost more attempts than `retry_count`.
  void allow_extra_resend(Operation& operation);
  // The operation gives up its link and its place in its peer's window.
  void end(Operation& operation);
  // Makes each NID of this NID's peer answer for itself again.
  [[gnu::noinline]] void doubt(const Nid& nid);

 private:
  TimePoint now() const { return loop_.now(); }
  [[gnu::noinline]] void fail_soon(Operation& operation, Errc status);
  bool launch_directly(Operation& operation);
  [[gnu::flatten, gnu::noinline]] void dispatch(Operation& operation);
  bool enter_window(Operation& operation, PeerView& view);
  bool has_place_in_window(const Operation& operation, const PeerView& view) const;
  [[gnu::noinline]] void advance_backlog(PeerView& view);
  bool may_send_to(const Operation& operation, const PeerView& view) const;
  Choice choose_path(Operation& operation, PeerView& view);
  Link& loopback() const { return *copy_.interfaces.front()->ports[loop_.index]->loopback; }
  void launch(Operation& operation, PeerView& view, const Choice& choice);
  void hand_over(Operation& operation, Link& link);
  [[gnu::noinline]] void watch_attempt(Operation& operation, PeerView& view, const Choice& choice);
  [[gnu::noinline]] void hold(Operation& operation, PeerView& view, PeerNi* unconfirmed);
  void release_held(PeerView& view, Errc status);
  bool resend(Operation& operation);
  void detour(Operation& operation, Errc status);
  void refused(Operation& operation, wire::Refusal refusal);
  bool leave_route(Operation& operation);
  void expire() override;

  Loop& loop_;
  Network& network_;
  NetworkCopy& copy_;
  Discovery& discovery_;
  Recovery& recovery_;
  RouteTrials& trials_;
  PeerViews& views_;
  PathChooser& chooser_;
  Transmitter& transmitter_;
  Operations& operations_;
  AnswerWait& answer_wait_;
  WaitList paused_;  // Operations that were refused for now. They go again when the timer expires.
};

}  // namespace ulnet::core
