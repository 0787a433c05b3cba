#pragma once

#include <random>
#include <span>
#include <vector>

#include "tests/chaos/board.hpp"

namespace ulnet::chaos {

using Random = std::mt19937_64;
using Bytes = std::span<const std::byte>;

inline std::size_t below(Random& random, std::size_t bound) { return random() % bound; }
inline bool one_in(Random& random, std::size_t odds) { return below(random, odds) == 0; }

// Every payload is a slice of these bytes, which all nodes know.
Bytes pattern();
std::size_t pattern_offset(std::uint64_t serial);

inline constexpr std::array<std::size_t, 3> size_classes{4096, 65536, max_message_bytes};
std::size_t size_class_of(std::size_t size_bytes);

// Memory for one operation or buffer at a time: fragments, with guard bytes everywhere else.
// Between uses all of it is guard, so an access after the release shows too.
class Canvas {
 public:
  Canvas(Node& node, std::size_t capacity_bytes, bool registered);

  // Picks new fragments, of this size in all.
  std::span<const Fragment> lay_out(std::size_t size_bytes, Random& random);
  void fill(Bytes bytes);
  // Whether the fragments begin with these bytes.
  bool holds(Bytes bytes) const;
  // Turns that many bytes of the fragments into guard. False if any other byte was not.
  bool wipe(std::size_t size_bytes);
  // The guard byte in front of the first fragment.
  std::byte& fence() { return *(static_cast<std::byte*>(fragments_.front().data) - 1); }

 private:
  template <class Visit>
  void for_each_piece(std::size_t size_bytes, Visit visit) const;

  RegisteredMemory registered_;
  std::vector<std::byte> unregistered_;
  std::span<std::byte> memory_;
  std::vector<Fragment> fragments_;
};

}  // namespace ulnet::chaos
