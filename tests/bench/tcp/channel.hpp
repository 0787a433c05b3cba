// What the benchmark needs of a message library: one connection between two processes.
#pragma once

#include <cerrno>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include <ulnet/support/unique_fd.hpp>

namespace bench {

template <class Result>
Result check_call(Result result, const char* call) {
  if (result < 0) throw std::system_error{errno, std::generic_category(), call};
  return result;
}

// Carries addresses between two of the benchmark's processes, one in each datagram.
struct SideChannel {
  void tell(const void* address, std::size_t size) const;
  std::vector<std::byte> hear() const;

  int fd = -1;
};

using Tunables = std::map<std::string, std::string>;

// Only ulnet has the last two. With them the library, and not the server, confirms a message.
enum class Operation { send, acked_put, get };

struct Setup {
  bool server = false;
  bool sleeping = false;
  bool relayed = false;
  bool on_shm_net = false;
  Operation operation = Operation::send;
  std::string address;                      // This side's, in IPv4.
  std::span<std::byte> outgoing, incoming;  // All messages of a direction share one buffer.
  std::size_t window = 1;                   // The most messages that can be on their way here.
  SideChannel side;                         // To the other side, or to the relay.
  Tunables tunables;                        // Of ulnet, or of the ring.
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
  // Makes progress, and returns how many messages are newly in `incoming`, or newly confirmed. On
  // a sleeping channel it may block until something happens.
  virtual Arrivals receive() = 0;
};

ulnet::UniqueFd connect_sides(const Setup& setup);

std::unique_ptr<Channel> open_socket_channel(const Setup& setup);
std::unique_ptr<Channel> open_uring_channel(const Setup& setup);
std::unique_ptr<Channel> open_ucx_channel(const Setup& setup);
std::unique_ptr<Channel> open_fabric_channel(const Setup& setup);
std::unique_ptr<Channel> open_datagram_channel(const Setup& setup);
// With the tunable `provider` it runs on an ofi net.
std::unique_ptr<Channel> open_ulnet_channel(const Setup& setup);
std::string fabric_version();

// A third process between the two, on loopback. It sleeps when it has nothing to pass on.
struct RelaySetup {
  SideChannel client, server;
  std::size_t buffer_bytes = 0;  // Of the plain relay.
  Tunables tunables;             // Of the router.
};
[[noreturn]] void run_socket_relay(const RelaySetup& setup);
[[noreturn]] void run_ulnet_router(const RelaySetup& setup);

// Makes so many peers of an ulnet server on loopback. Each has one connection, sends one PUT, gets
// its ACK, and then stays idle until the process ends.
void connect_idle_peers(const std::string& server_address, unsigned count);

}  // namespace bench
