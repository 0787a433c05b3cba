#include "lnet/rpc/checksum.hpp"

#include <isa-l/crc.h>

#include <ulnet/support/bytes.hpp>

namespace ulnet::rpc {

Checksum::Checksum(std::uint64_t place) {
  const le64 bytes{place};
  add(std::as_bytes(std::span{&bytes, 1}));
}

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  assert(bytes.size() <= max_message_bytes);
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  state_ = ::crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
  return *this;
}

Checksum& Checksum::add(std::span<const Fragment> fragments) {
  for (const Fragment& each : fragments) {
    add({static_cast<const std::byte*>(each.data), each.size});
  }
  return *this;
}

Checksum& Checksum::add(Cursor& cursor, std::uint64_t size_bytes) {
  while (size_bytes != 0) {
    const Fragment piece = cursor.next(size_bytes);
    add({&piece, 1});
    size_bytes -= piece.size;
  }
  return *this;
}

}  // namespace ulnet::rpc
