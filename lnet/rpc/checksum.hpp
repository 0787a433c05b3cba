#pragma once

#include <cstdint>
#include <span>

#include "lnet/rpc/cursor.hpp"

namespace ulnet::rpc {

// CRC32C.
class Checksum {
 public:
  Checksum() = default;
  // Begins with the 8 bytes of a number that says where the data belongs, so that right bytes in
  // the wrong place show too.
  explicit Checksum(std::uint64_t place);

  Checksum& add(std::span<const std::byte> bytes);
  Checksum& add(std::span<const Fragment> fragments);
  Checksum& add(Cursor& cursor, std::uint64_t size_bytes);
  std::uint32_t value() const { return ~state_; }

 private:
  std::uint32_t state_ = 0xffffffff;
};

}  // namespace ulnet::rpc
