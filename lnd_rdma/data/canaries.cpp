#include "lnd_rdma/data/canaries.hpp"

#include <algorithm>
#include <cstring>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {

bool Canaries::reserve(std::uint32_t size_bytes, std::size_t fragments) {
  return if_memory_allows([&] { planted_.reserve(size_bytes / stride_bytes + 3 * fragments); });
}

void Canaries::plant(std::span<const RemoteFragment> sink, std::uint64_t secret) {
  secret_ = secret;
  const auto phase = static_cast<std::uint32_t>(secret % stride_bytes) / word_bytes * word_bytes;
  std::uint32_t start = 0;
  for (const RemoteFragment& fragment : sink) {
    const auto plant_at = [&](std::uint32_t place) {
      Planted& word = planted_.emplace_back();
      word.at = reinterpret_cast<std::byte*>(fragment.address) + place;
      word.offset = start + place;
      std::memcpy(&word.replaced, word.at, word_bytes);
      std::memcpy(word.at, &secret, word_bytes);
    };
    if (fragment.size >= word_bytes) plant_at(0);
    if (fragment.size >= 2 * word_bytes) {
      const std::uint32_t last = fragment.size - word_bytes;
      for (auto place = word_bytes + phase; place + word_bytes <= last; place += stride_bytes) {
        plant_at(place);
      }
      plant_at(last);
    }
    start += fragment.size;
  }
}

bool Canaries::harvest(std::uint32_t written_bytes) {
  const auto* const secret = reinterpret_cast<const std::byte*>(&secret_);
  bool all_written = true;
  for (const Planted& word : planted_) {
    if (word.offset + word_bytes <= written_bytes) [[likely]] {
      if (std::memcmp(word.at, secret, word_bytes) != 0) [[likely]]
        continue;
      all_written = false;
      std::memcpy(word.at, &word.replaced, word_bytes);
      continue;
    }
    // A short reply may end inside a word.
    const std::uint32_t kept = std::max(written_bytes, word.offset) - word.offset;
    if (std::memcmp(word.at + kept, secret + kept, word_bytes - kept) != 0) continue;
    std::memcpy(word.at + kept, reinterpret_cast<const std::byte*>(&word.replaced) + kept,
                word_bytes - kept);
  }
  planted_.clear();
  return all_written;
}

}  // namespace ulnet::rdma
