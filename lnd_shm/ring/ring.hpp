// A queue of frames in shared memory, with one writer and one reader. The other process may write
// anything there at any time, so each end keeps its own position and computes addresses only from
// that.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <ulnet/support/bytes.hpp>

namespace ulnet::shm {

inline constexpr std::size_t line_bytes = 64;
// Processors fetch cache lines in pairs.
inline constexpr std::size_t line_pair_bytes = 2 * line_bytes;

// A frame starts on a cache line with its stamp, which the writer stores last. The stamp is the sum
// of the ring's random key, the frame's position in the endless stream, and the frame's kind. What
// an earlier lap has left therefore never passes for a stamp, and nobody has to clear it.
inline constexpr std::size_t stamp_bytes = 8;
inline constexpr unsigned frame_kinds = 2;

constexpr std::size_t whole_lines(std::size_t size_bytes) {
  return (size_bytes + line_bytes - 1) / line_bytes * line_bytes;
}

template <std::size_t CapacityBytes, std::size_t MaxFrameBytes>
struct Ring {
  static constexpr std::size_t capacity_bytes = CapacityBytes;

  std::byte* at(std::uint64_t position) { return bytes + position % capacity_bytes; }
  std::atomic_ref<std::uint64_t> stamp_at(std::uint64_t position) {
    return std::atomic_ref{*reinterpret_cast<std::uint64_t*>(at(position))};
  }

  alignas(line_pair_bytes) std::atomic<std::uint64_t> read_position;
  // A frame never wraps: the last one of a lap runs on past the capacity.
  alignas(line_pair_bytes) std::byte bytes[CapacityBytes + MaxFrameBytes];
};

// The fence keeps the compiler from reading the shared memory again in place of the copy.
template <class T>
T snapshot(const std::byte* shared) {
  const T copy = load<T>({shared, sizeof(T)});
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return copy;
}

template <class Ring>
class RingWriter {
 public:
  RingWriter(Ring& ring, std::uint64_t key) : ring_(ring), key_(key) {}

  // Where to write a frame of this size, counting its stamp. Null if the ring has no room for it.
  std::byte* claim(std::size_t size_bytes) {
    if (whole_lines(size_bytes) > room_bytes_) [[unlikely]] {
      const std::uint64_t used = position_ - ring_.read_position.load(std::memory_order_acquire);
      room_bytes_ = used <= Ring::capacity_bytes ? Ring::capacity_bytes - used : 0;
      if (whole_lines(size_bytes) > room_bytes_) return nullptr;
    }
    return ring_.at(position_);
  }
  void publish(unsigned kind, std::size_t size_bytes) {
    ring_.stamp_at(position_).store(key_ + position_ + kind, std::memory_order_release);
    position_ += whole_lines(size_bytes);
    room_bytes_ -= whole_lines(size_bytes);
  }

 private:
  Ring& ring_;
  std::uint64_t key_, position_ = 0, room_bytes_ = Ring::capacity_bytes;
};

template <class Ring>
class RingReader {
 public:
  RingReader(Ring& ring, std::uint64_t key) : ring_(ring), key_(key) {}

  // The kind of the next frame, if one has come.
  std::optional<unsigned> next_kind() const {
    const std::uint64_t kind =
        ring_.stamp_at(position_).load(std::memory_order_acquire) - key_ - position_;
    return kind < frame_kinds ? std::optional{static_cast<unsigned>(kind)} : std::nullopt;
  }
  // The ring's largest frame can be read from here, whatever the writer has done.
  const std::byte* frame() const { return ring_.at(position_); }
  void release(std::size_t size_bytes) {
    position_ += whole_lines(size_bytes);
    ring_.read_position.store(position_, std::memory_order_release);
  }

 private:
  Ring& ring_;
  std::uint64_t key_, position_ = 0;
};

}  // namespace ulnet::shm
