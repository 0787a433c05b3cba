#pragma once

#include "lnd_shm/link/link.hpp"

namespace ulnet::tcp {

// A peer's way through shared memory, from the offer until the peer's connections close.
struct Shortcut {
  enum Step : std::uint8_t {
    offered,  // The caller listens on a Unix socket.
    joined,   // The other end has connected to that. It must not trust the link yet.
    proven,   // The link is read, and our `moved` is still to be sent.
    in_use,
  };

  explicit Shortcut(std::atomic<unsigned>& of_interface) : count(of_interface) { ++count; }
  Shortcut(const Shortcut&) = delete;
  ~Shortcut() { --count; }

  std::atomic<unsigned>& count;
  Step step = offered;
  UniqueFd listener;
  std::unique_ptr<shm::Link> link;
};

}  // namespace ulnet::tcp
