// The memory regions and windows of one context, and the checks that a device makes on each access.
#pragma once

#include <map>

#include "tests/rig/device/vendor.hpp"

namespace rig {

class Keys {
 public:
  // Who makes an access.
  struct User {
    std::uint32_t domain;
    std::uint32_t queue_pair;
  };
  // `memory` is null if the access is refused, and `why` then says why.
  struct Access {
    std::byte* memory = nullptr;
    const char* why = nullptr;
  };

  // Each returns a key. Its upper 24 bits are `index`, which must never have been used before.
  std::uint32_t add_region(std::uint32_t index, const ib_uverbs_reg_mr& command, bool of_ring);
  std::uint32_t add_window(std::uint32_t index, std::uint32_t domain);
  bool remove(std::uint32_t index) { return keys_.erase(index) != 0; }
  bool uses_domain(std::uint32_t domain) const;

  // `rights` are IBV_ACCESS_ flags; none stands for a local read.
  Access reach(const User& user, const ibv_sge& range, unsigned rights) const;
  // Each returns why it failed, or null.
  const char* bind(const User& user, const WorkRequest& request);
  const char* invalidate(const User& user, std::uint32_t key);

  void add_to(Usage& usage) const;

 private:
  enum class Kind { region, ring, free_window, bound_window };

  struct Key {
    Kind kind;
    std::uint32_t value;
    std::uint32_t domain;
    unsigned rights = 0;
    std::uint64_t start = 0;  // The address that work requests use for the first byte.
    std::uint64_t size_bytes = 0;
    std::uint64_t target = 0;  // Where that byte is: in the process, or in a window's region.
    std::uint32_t region = 0;
    std::uint32_t queue_pair = 0;
  };

  std::map<std::uint32_t, Key> keys_;
};

}  // namespace rig
