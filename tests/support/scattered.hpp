// Test data in fragments that do not touch, with guard bytes around each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <ulnet/memory.hpp>

namespace ulnet::test {

using Bytes = std::vector<std::byte>;

// Differs for each seed, and at each shift.
inline Bytes pattern(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size + 8);
  std::byte* out = bytes.data();
  for (std::size_t at = 0; at < size; at += 8) {
    const std::uint64_t word = (seed * 0x100000001b3U + at + 1) * 0x9e3779b97f4a7c15U;
    std::memcpy(out + at, &word, 8);
  }
  bytes.resize(size);
  return bytes;
}

inline bool same_bytes(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

class Scattered {
 public:
  static constexpr std::size_t gap_bytes = 13;  // Odd, so that fragments take every alignment.

  static constexpr std::size_t room_for(std::size_t size, std::size_t count) {
    return size + (count + 1) * gap_bytes;
  }

  // With fewer bytes than fragments, some are empty.
  Scattered(std::span<std::byte> room, std::size_t size, std::size_t count) : size_(size) {
    std::memset(room.data(), guard, room_for(size, count));
    std::byte* next = room.data() + gap_bytes;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t length = size * (i + 1) / count - size * i / count;
      fragments_.push_back({next, length});
      next += length + gap_bytes;
    }
  }

  std::span<const Fragment> fragments() const { return fragments_; }

  void write(const Bytes& bytes) {
    std::size_t at = 0;
    for (const Fragment& fragment : fragments_) {
      const std::size_t length = std::min(fragment.size, bytes.size() - at);
      if (length != 0) std::memcpy(fragment.data, bytes.data() + at, length);
      at += length;
    }
  }

  Bytes read() const { return read(0, size_); }
  Bytes read(std::size_t offset, std::size_t size) const {
    Bytes bytes(size);
    std::size_t at = 0;
    for (const Fragment& fragment : fragments_) {
      const std::size_t skip = std::min(offset, fragment.size);
      const std::size_t length = std::min(fragment.size - skip, size - at);
      if (length != 0)
        std::memcpy(&bytes[at], static_cast<std::byte*>(fragment.data) + skip, length);
      offset -= skip;
      at += length;
    }
    return bytes;
  }

  bool guards_are_whole() const {
    const Bytes whole(gap_bytes, std::byte{guard});
    return std::all_of(fragments_.begin(), fragments_.end(), [&](const Fragment& fragment) {
      const auto* data = static_cast<const std::byte*>(fragment.data);
      return std::memcmp(data - gap_bytes, whole.data(), gap_bytes) == 0 &&
             std::memcmp(data + fragment.size, whole.data(), gap_bytes) == 0;
    });
  }

 private:
  static constexpr int guard = 0x5a;

  std::size_t size_;
  std::vector<Fragment> fragments_;
};

}  // namespace ulnet::test
