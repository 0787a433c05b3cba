// What the instruction count needs of a message library: ends that are all in this process. It ends
// with the run, so nothing is torn down. Failures throw.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace rdma_peers {

inline constexpr std::size_t small_bytes = 8;
inline constexpr std::size_t burst = 32;  // The most messages that are on their way at once.

class End {
 public:
  virtual ~End() = default;

  // Sends the first `size_bytes` of `outgoing` so many times. Returns how many the library had room
  // for; they are on their way when it returns.
  virtual std::size_t send(std::size_t peer, std::size_t size_bytes, std::size_t messages) = 0;
  // Returns whether the library found anything to do.
  virtual bool poll() = 0;

  // Messages whose bytes have reached `incoming`.
  std::size_t received = 0;
  // The library has both registered before anything is counted.
  std::span<std::byte> outgoing, incoming;
};

// One for each rail of an end.
struct Port {
  std::string device;
  std::string address;
};
using Ports = std::vector<Port>;

// The first end is the hub. Its peer N is end N + 1, whose own peer 0 is the hub.
struct Layout {
  std::vector<Ports> ends;
  std::size_t max_message_bytes;
};
using Ends = std::vector<std::unique_ptr<End>>;

enum class UlnetStyle { put, put_on_dc, inject, rpc };

Ends open_ulnet(const Layout& layout, UlnetStyle style);
Ends open_ucx(const Layout& layout, bool tagged);
Ends open_fabric(const Layout& layout, bool tagged);
std::string ucx_version();
std::string fabric_version();

}  // namespace rdma_peers
