// Reading and writing wire structs: copy out of the buffer, never cast it.
#pragma once

#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace ulnet {

template <class T>
constexpr T byte_swap(T value) {
  if constexpr (sizeof(T) == 2) return static_cast<T>(__builtin_bswap16(value));
  if constexpr (sizeof(T) == 4) return static_cast<T>(__builtin_bswap32(value));
  if constexpr (sizeof(T) == 8) return static_cast<T>(__builtin_bswap64(value));
  return value;
}

// A little-endian integer with no alignment, so that structs of them need no packing.
template <class T>
class LittleEndian {
 public:
  LittleEndian() = default;
  LittleEndian(T value) {
    if constexpr (std::endian::native == std::endian::big) value = byte_swap(value);
    std::memcpy(bytes_, &value, sizeof value);
  }
  operator T() const { return get(false); }

  // For a field in the sender's byte order: `swapped` says that its magic was big-endian.
  T get(bool swapped) const {
    T value;
    std::memcpy(&value, bytes_, sizeof value);
    return swapped != (std::endian::native == std::endian::big) ? byte_swap(value) : value;
  }

 private:
  std::byte bytes_[sizeof(T)];
};

using le16 = LittleEndian<std::uint16_t>;
using le32 = LittleEndian<std::uint32_t>;
using le64 = LittleEndian<std::uint64_t>;

template <class T>
T load(std::span<const std::byte> bytes, std::size_t offset = 0) {
  static_assert(std::is_trivially_copyable_v<T>);
  assert(offset + sizeof(T) <= bytes.size());
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data() + offset, sizeof value);
  return value;
}

template <class T>
void store(std::span<std::byte> bytes, const T& value, std::size_t offset = 0) {
  static_assert(std::is_trivially_copyable_v<T>);
  assert(offset + sizeof(T) <= bytes.size());
  std::memcpy(bytes.data() + offset, &value, sizeof value);
}

}  // namespace ulnet
