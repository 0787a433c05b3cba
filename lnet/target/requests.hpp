#pragma once

#include "lnet/discovery/announcer.hpp"
#include "lnet/link/recall.hpp"
#include "lnet/target/copy_guard.hpp"

namespace ulnet::core {

// Takes an incoming PUT or GET that has a record to its buffer, its event and its response.
class Requests {
 public:
  Requests(Loop& loop, Network& network, Portals& portals, Announcer& announcer,
           Discovery& discovery, PeerViews& views, Intake& intake, Responder& responder,
           LinkMonitor& monitor, CopyGuard& guard)
      : loop_(loop),
        network_(network),
        portals_(portals),
        announcer_(announcer),
        discovery_(discovery),
        views_(views),
        intake_(intake),
        responder_(responder),
        monitor_(monitor),
        guard_(guard) {}

  // The header has come. A request that is dropped has been counted when this returns.
  lnd::Verdict::Kind take(Message& request, const PeerView& source);
  // For a request that has waited for its turn, or for its original. Returns false if it waits
  // again.
  bool take_again(Message& request);
  // The driver has moved the payload, or has failed to.
  void received(Message& request);
  // The same for a message that is dropped or only answered.
  [[gnu::noinline]] void ended_early(Message& message);
  // The send of its ACK or REPLY has ended.
  void response_left(Message& request);
  // Raises the event, on the worker of the buffer.
  void deliver(Message& request);
  // Any thread may call this, for an idle buffer of this worker that has been unlinked.
  void announce_unlink(Buffer& buffer);

 private:
  [[gnu::noinline]] lnd::Verdict::Kind turn_down(Message& request, const PeerView& source);
  bool doubts_sender(const Message& request, const PeerView& source);
  [[gnu::noinline]] void expect_on_portal_zero(const Message& request);
  void pass_to_buffer(Message& request) {
    if (loop_.keeps(SlotId::worker(request.buffer->id), request, Stage::event)) deliver(request);
  }

  Loop& loop_;
  Network& network_;
  Portals& portals_;
  Announcer& announcer_;
  Discovery& discovery_;
  PeerViews& views_;
  Intake& intake_;
  Responder& responder_;
  LinkMonitor& monitor_;
  CopyGuard& guard_;
};

}  // namespace ulnet::core
