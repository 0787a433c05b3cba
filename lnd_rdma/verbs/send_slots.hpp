#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "lnd_rdma/verbs/device.hpp"
#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

// Holds a frame's headers and what is copied of its payload, or several small frames, until their
// sends complete.
struct SendSlot {
  std::byte* data = nullptr;
  std::uint32_t lkey = 0;
  SendSlot* next = nullptr;
  // With several frames: where they end, and when the last was posted.
  std::byte* end = nullptr;
  TimePoint posted_at{};

  std::span<std::byte, max_frame_bytes> bytes() const {
    return std::span<std::byte, max_frame_bytes>{data, max_frame_bytes};
  }
};

// One worker's. The slot that came back last goes out first, while it is still in the cache.
class SendSlots {
 public:
  explicit SendSlots(const Device& device) : device_(device) {}

  bool empty() const { return free_ == nullptr; }
  Result<void> grow();
  SendSlot& take() { return *std::exchange(free_, free_->next); }
  void give(SendSlot& slot) { slot.next = std::exchange(free_, &slot); }

 private:
  SendSlot* free_ = nullptr;
  const Device& device_;
  std::size_t size_bytes_ = 0;
  std::deque<SendSlot> slots_;
  std::vector<PinnedMemory> chunks_;
};

}  // namespace ulnet::rdma
