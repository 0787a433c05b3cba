// What the benchmark needs of a message library: one connection between two processes.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace bench {

struct Setup {
  bool server = false;
  bool sleeping = false;
  std::span<std::byte> outgoing, incoming;  // Every message of a direction is its whole buffer.
  std::size_t window = 1;                   // The most messages that can be on their way here.
  int side_channel = -1;                    // Carries addresses, one per datagram.

  void tell(const void* address, std::size_t size) const;
  std::vector<std::byte> hear() const;
};

// Failures throw.
class Channel {
 public:
  virtual ~Channel() = default;
  // Returns false if the library has no room now.
  virtual bool send() = 0;
  // Makes progress, and returns how many messages are newly in `incoming`. On a sleeping channel
  // it may block until something happens.
  virtual std::size_t receive() = 0;
};

std::unique_ptr<Channel> open_socket_channel(const Setup& setup);
std::unique_ptr<Channel> open_ucx_channel(const Setup& setup);
std::unique_ptr<Channel> open_fabric_channel(const Setup& setup);
std::string fabric_version();

}  // namespace bench
