#include "lnet/rpc/checksum.hpp"

#ifdef ULNET_WITHOUT_ISAL
#include <boost/crc.hpp>
#else
#include <isa-l/crc.h>
#endif

#include <ulnet/support/bytes.hpp>

namespace ulnet::rpc {

Checksum::Checksum(std::uint64_t place) {
  const le64 bytes{place};
  add(std::as_bytes(std::span{&bytes, 1}));
}

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  assert(bytes.size() <= max_message_bytes);
#ifdef ULNET_WITHOUT_ISAL
  std::uint32_t remainder = 0;  // Boost takes it with the bits in the other order.
  for (int bit = 0; bit < 32; ++bit) remainder = remainder << 1 | (state_ >> bit & 1);
  boost::crc_optimal<32, 0x1edc6f41, 0, 0, true, true> crc{remainder};
  crc.process_bytes(bytes.data(), bytes.size());
  state_ = crc.checksum();
#else
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  state_ = ::crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
#endif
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
