#pragma once

#include <cstdint>
#include <memory>

#include <ulnet/support/format.hpp>

namespace ulnet::selftest {

// Bounds the memory of all the loads and targets that peers have asked one node for.
class MemoryBudget {
  struct Refund {
    void operator()(MemoryBudget* budget) const { budget->used_bytes_ -= size_bytes; }
    std::uint64_t size_bytes;
  };

 public:
  // Refunded when it is destroyed.
  using Charge = std::unique_ptr<MemoryBudget, Refund>;

  explicit MemoryBudget(std::uint64_t max_bytes) : max_bytes_(max_bytes) {}

  Result<Charge> charge(std::uint64_t size_bytes) {
    if (size_bytes > max_bytes_ - used_bytes_) {
      return fail(Errc::no_memory,
                  "the test needs {} KiB, and the node's selftest has {} of its {} KiB left",
                  size_bytes >> 10, (max_bytes_ - used_bytes_) >> 10, max_bytes_ >> 10);
    }
    used_bytes_ += size_bytes;
    return Charge{this, {size_bytes}};
  }
  std::uint64_t used_bytes() const { return used_bytes_; }

 private:
  std::uint64_t max_bytes_, used_bytes_ = 0;
};

}  // namespace ulnet::selftest
