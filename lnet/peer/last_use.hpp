#pragma once

#include <array>
#include <cstdint>

#include "lnet/peer/link_load.hpp"

namespace ulnet::core {

// When an NI, a net or a route last had its turn, by a worker's count of its choices. Large and
// small messages take turns apart. A bulk PUT and its small reply would otherwise each keep to one
// of two paths.
class LastUse {
 public:
  std::int64_t by(std::uint32_t size_bytes) const { return choices_[is_large(size_bytes)]; }
  void set(std::uint32_t size_bytes, std::int64_t choice) {
    choices_[is_large(size_bytes)] = choice;
  }

 private:
  static std::size_t is_large(std::uint32_t size_bytes) {
    return size_bytes >= LinkLoad::bytes_per_message ? 1 : 0;
  }

  std::array<std::int64_t, 2> choices_{};
};

}  // namespace ulnet::core
