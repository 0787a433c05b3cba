#pragma once

#include "lnet/link/transmitter.hpp"
#include "lnet/path/path_chooser.hpp"

namespace ulnet::core {

// Turns an incoming message into its ACK, REPLY or refusal, and sends that back the way it came.
class Responder {
 public:
  Responder(Loop& loop, PeerViews& views, PathChooser& chooser, Intake& intake,
            Transmitter& transmitter)
      : loop_(loop), views_(views), chooser_(chooser), intake_(intake), transmitter_(transmitter) {}

  void respond(Message& request, MessageType type);
  // Whether the sender of this request would understand a refusal, and has room for one.
  bool may_refuse(const Message& request) const;
  // For a request whose payload has been read. The refusal leaves after the current stage.
  void refuse(Message& request, wire::Refusal refusal);
  // Sends a refusal as a message of its own, beside the request.
  void notify_sender(const wire::Header& request, WorkerLink& arrival, wire::Refusal refusal,
                     Duration time);
  // For a response whose send has failed. Returns whether it is sent again, by another gateway.
  [[gnu::noinline]] bool resends(Message& response);

 private:
  Loop& loop_;
  PeerViews& views_;
  PathChooser& chooser_;
  Intake& intake_;
  Transmitter& transmitter_;
};

}  // namespace ulnet::core
