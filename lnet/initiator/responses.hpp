#pragma once

#include "lnet/initiator/attempts.hpp"
#include "lnet/loop/event_queue.hpp"

namespace ulnet::core {

// Brings an incoming ACK, REPLY or refusal to its operation.
class Responses final : EventHandler {
 public:
  Responses(Loop& loop, Network& network, RouteTrials& trials, Intake& intake, Responder& responder,
            Operations& operations, Attempts& attempts)
      : loop_(loop),
        network_(network),
        trials_(trials),
        intake_(intake),
        responder_(responder),
        operations_(operations),
        attempts_(attempts) {}

  // The straight path, for a plain success that came from the next hop to its operation's own
  // worker. Fills in the entry that ends the operation, or returns false with no effect.
  bool take_whole(const WorkerLink& arrival, const wire::Header& header, const std::byte* payload,
                  EventQueue::Entry& entry);

  // The general path: the header has come, and then, on the operation's worker, the payload.
  lnd::Verdict take(Message& response, const PeerView& source);
  void arrived(Message& response);

 private:
  void on_event(const Event& event) override;
  Operation* find(const wire::Header& header, const PeerView& source, const Link& arrival) const;
  [[gnu::noinline]] bool take_notice(const wire::Header& header, const Link& arrival);

  Loop& loop_;
  Network& network_;
  RouteTrials& trials_;
  Intake& intake_;
  Responder& responder_;
  Operations& operations_;
  Attempts& attempts_;
};

}  // namespace ulnet::core
