// What the instruction count needs of a message library: the two ends of one connection, both in
// this process. It ends with the run, so nothing is torn down. Failures throw.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>

namespace rdma_peers {

inline constexpr std::size_t message_bytes = 8;
inline constexpr std::size_t burst = 32;  // The most messages that are on their way at once.

class End {
 public:
  virtual ~End() = default;

  // Returns how many the library had room for. They are on their way when it returns.
  virtual std::size_t send(std::size_t messages) = 0;
  // Returns whether the library found anything to do.
  virtual bool poll() = 0;

  // Messages whose bytes have reached `incoming`.
  std::size_t received = 0;
  std::array<std::byte, message_bytes> outgoing{}, incoming{};
};

using Ends = std::array<std::unique_ptr<End>, 2>;
using Addresses = std::array<std::string, 2>;

Ends open_ulnet(const Addresses& addresses);
Ends open_ucx(const Addresses& addresses, bool tagged);
Ends open_fabric(const Addresses& addresses, bool tagged);
std::string ucx_version();
std::string fabric_version();

}  // namespace rdma_peers
