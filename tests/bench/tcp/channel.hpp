// What the benchmark needs of a message library: one connection between two processes.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace bench {

struct Setup {
  bool server = false;
  bool sleeping = false;
  std::span<std::byte> outgoing, incoming;  // All messages of a direction share one buffer.
  std::size_t window = 1;                   // The most messages that can be on their way here.
  int side_channel = -1;                    // Carries addresses, one per datagram.
  std::map<std::string, std::string> tunables{};  // Of ulnet.

  void tell(const void* address, std::size_t size) const;
  std::vector<std::byte> hear() const;
};

// A message of this size is a probe: it is echoed, and timed, beside the main load.
inline constexpr std::size_t probe_bytes = 7;

struct Arrivals {
  std::size_t messages = 0, probes = 0;

  void add(std::size_t size_bytes) { ++(size_bytes == probe_bytes ? probes : messages); }
  std::size_t total() const { return messages + probes; }
};

// Failures throw.
class Channel {
 public:
  virtual ~Channel() = default;
  // Returns false if the library has no room now.
  virtual bool send(std::size_t size_bytes) = 0;
  // Makes progress, and returns how many messages are newly in `incoming`. On a sleeping channel
  // it may block until something happens.
  virtual Arrivals receive() = 0;
};

std::unique_ptr<Channel> open_socket_channel(const Setup& setup);
std::unique_ptr<Channel> open_ucx_channel(const Setup& setup);
std::unique_ptr<Channel> open_fabric_channel(const Setup& setup);
std::unique_ptr<Channel> open_ulnet_channel(const Setup& setup);
std::string fabric_version();

}  // namespace bench
