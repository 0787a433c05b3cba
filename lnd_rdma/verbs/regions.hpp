// The keys of the node's registered memory on one device, and each worker's view of them.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include <ulnet/lnd/driver.hpp>

#include "lnd_rdma/verbs/owned.hpp"

namespace ulnet::rdma {

inline std::uintptr_t address_of(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data);
}

struct RegionKey {
  std::uintptr_t begin = 0, end = 0;
  std::uint64_t shift = 0;  // The device knows a dmabuf's bytes by their offsets.
  std::uint32_t lkey = 0;
  int dmabuf_fd = -1;
  ibv_mr* region = nullptr;

  bool holds(std::span<const std::byte> piece) const {
    return address_of(piece.data()) >= begin && address_of(piece.data()) + piece.size() <= end;
  }
  std::uint64_t device_address(const void* data) const { return address_of(data) + shift; }
};

// Any thread.
class RegionKeys {
 public:
  void add(const lnd::Region& region, Owned<ibv_mr> registration);
  // The memory is unpinned when this returns, whatever the workers are doing.
  void remove(const lnd::Region& region);

 private:
  friend class RegionView;
  struct Entry {
    RegionKey key;
    Owned<ibv_mr> registration;
  };

  mutable std::mutex mutex_;
  std::map<std::uintptr_t, Entry> entries_;
  std::atomic<std::uint64_t> generation_{0};
};

// A copy that owns nothing. The core removes a region only when no message uses it, so keys that
// are fresh when a message is handled stay valid for that message.
class RegionView {
 public:
  explicit RegionView(const RegionKeys& keys) : keys_(keys) {}

  // Before the look-ups of each message. It invalidates earlier results.
  void refresh() {
    if (keys_.generation_.load(std::memory_order_acquire) != generation_) [[unlikely]]
      reload();
  }
  // Null unless one region holds all of the piece.
  const RegionKey* find(std::span<const std::byte> piece) {
    return last_->holds(piece) ? last_ : search(piece);
  }

 private:
  void reload();
  const RegionKey* search(std::span<const std::byte> piece);

  static constexpr RegionKey none{};
  const RegionKeys& keys_;
  std::uint64_t generation_ = 0;
  const RegionKey* last_ = &none;
  std::vector<RegionKey> sorted_;
};

}  // namespace ulnet::rdma
