#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include <ulnet/result.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet {

// The 64 bits that name an object in a worker's slab. A slot's generation grows with each use, so
// a stale id finds nothing.
struct SlotId {
  static constexpr std::uint32_t max_slots = (1 << 20) - 16;

  static std::uint64_t make(std::uint64_t generation, std::uint32_t slot, unsigned worker,
                            unsigned tag) {
    return generation << 28 | std::uint64_t{slot} << 8 | worker << 2 | tag;
  }
  static std::uint32_t slot(std::uint64_t id) { return id >> 8 & 0xfffff; }
  static unsigned worker(std::uint64_t id) { return id >> 2 & 63; }
  static unsigned tag(std::uint64_t id) { return id & 3; }
};

// Objects that are reused but never move or die, so that any thread may find() one. take() and
// give() need one thread or a lock. T has a member `slot`.
template <class T>
class Slab {
 public:
  Slab() = default;
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() {
    for (auto& chunk : chunks_) delete[] chunk.load();
  }

  // Null once max_slots are in use, or without memory for more.
  T* take() {
    if (free_.empty() && !grow()) [[unlikely]] {
      return nullptr;
    }
    T* item = free_.back();
    free_.pop_back();
    return item;
  }
  void give(T& item) { free_.push_back(&item); }

  // Null for a slot that was never made.
  T* find(std::uint32_t slot) const {
    const std::uint32_t place = slot + first_chunk_slots;
    const unsigned chunk = std::bit_width(place) - std::bit_width(first_chunk_slots);
    if (chunk >= chunks_.size()) return nullptr;
    T* items = chunks_[chunk].load(std::memory_order_acquire);
    return items == nullptr ? nullptr : items + (place - (first_chunk_slots << chunk));
  }

  // Why take() has failed.
  Errc shortage() const {
    return capacity_ == SlotId::max_slots ? Errc::limit_reached : Errc::no_memory;
  }
  std::uint32_t capacity() const { return capacity_; }
  std::uint32_t in_use() const { return capacity_ - static_cast<std::uint32_t>(free_.size()); }

 private:
  static constexpr std::uint32_t first_chunk_slots = 16;

  [[gnu::noinline]] bool grow() {
    if (capacity_ == SlotId::max_slots) return false;
    const std::uint32_t count = capacity_ + first_chunk_slots;
    T* items = nullptr;
    if (!if_memory_allows([&] {
          free_.reserve(capacity_ + count);
          items = new T[count];
        }))
      return false;
    for (std::uint32_t i = count; i-- > 0;) {
      items[i].slot = capacity_ + i;
      free_.push_back(items + i);
    }
    chunks_[std::bit_width(count) - std::bit_width(first_chunk_slots)].store(
        items, std::memory_order_release);
    capacity_ += count;
    return true;
  }

  std::array<std::atomic<T*>, 16> chunks_{};  // Each is twice as large as the one before.
  std::vector<T*> free_;
  std::uint32_t capacity_ = 0;
};

}  // namespace ulnet
