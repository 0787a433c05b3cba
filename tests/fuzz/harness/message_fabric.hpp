// A driver for tcp nets that has no wire: a script hands it whole messages, and sees the node's.
#pragma once

#include "tests/fuzz/harness/message.hpp"
#include "tests/fuzz/harness/stage.hpp"

namespace ulnet::fuzz {

class MessageFabric final : public SoundFabric {
 public:
  explicit MessageFabric(sim::World& /*world*/) {}

  std::vector<std::shared_ptr<lnd::Driver>> drivers(std::function<void()> wake) override;

  // It arrives on the interface `local`, if there is one, with its payload's length in the header.
  void deliver(const Nid& local, const Nid& last_hop, Message message);
  void deliver(const Message& message) {
    deliver(message.header.destination.nid, message.header.source.nid, message);
  }
  void lose(const Nid& local, const Nid& peer);

  std::vector<Message> sent;  // Those that succeeded.
  bool answers_pings = true;  // A node sends a peer nothing else until it has an answer.
  lnd::Outcome outcome;       // Of each send from now on.

 private:
  class Driver;
  class Interface;
  class Endpoint;

  std::function<void()> wake_;
  std::map<Nid, Endpoint*> endpoints_;  // The node has one worker.
};

}  // namespace ulnet::fuzz
