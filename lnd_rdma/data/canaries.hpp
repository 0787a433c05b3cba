// Shows whether a peer wrote a sink, which no completion tells: secret words are planted in the
// sink before the peer gets its key, and none may be left where the peer says that it wrote.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lnd_rdma/wire/frame.hpp"

namespace ulnet::rdma {

class Canaries {
 public:
  static constexpr std::uint32_t word_bytes = 8;
  static constexpr std::uint32_t stride_bytes = 4096;

  // Makes room for the words of a sink. False if there is no memory for that.
  bool reserve(std::uint32_t size_bytes, std::size_t fragments);
  // Plants a word at both ends of each fragment, and one in every `stride_bytes` between them, at
  // places that `secret` chooses. The fragments' addresses are pointers to writable memory.
  void plant(std::span<const RemoteFragment> sink, std::uint64_t secret);
  // Returns whether the first `written_bytes` of the sink hold no word any more. Each word that the
  // peer has left gives way to the bytes that it replaced.
  bool harvest(std::uint32_t written_bytes);

 private:
  struct Planted {
    std::byte* at;
    std::uint32_t offset;  // In the sink.
    std::uint64_t replaced;
  };

  std::vector<Planted> planted_;
  std::uint64_t secret_ = 0;
};

}  // namespace ulnet::rdma
