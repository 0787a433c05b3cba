// Moves messages between ends in lock step with the rig's devices, and checks each that arrives.
// Callgrind collects only while a library's send() or poll() runs.
#pragma once

#include "end.hpp"

namespace rdma_peers {

class Meter {
 public:
  explicit Meter(const Ends& ends) : ends_(ends) {}

  // Connects, and gives the libraries time for whatever they do once they have connected.
  void warm_up();
  // From here on the devices and the clock move only with the messages.
  void hold_time();

  // In each round the hub sends to each peer in turn, and that peer answers.
  void exchange(std::size_t size_bytes, std::size_t rounds);
  // In each round the hub sends one burst.
  void stream(std::size_t size_bytes, std::size_t rounds);

 private:
  void deliver(End& from, std::size_t peer, End& to, std::size_t size_bytes, std::size_t messages);
  void drain();

  const Ends& ends_;
  bool holds_time_ = false;
  std::size_t deliveries_ = 0;
};

}  // namespace rdma_peers
