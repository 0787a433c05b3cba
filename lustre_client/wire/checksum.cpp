#include "lustre_client/wire/checksum.hpp"

#include <isa-l/crc.h>
#include <zlib.h>

#include <algorithm>

namespace ulnet::lustre {
namespace {

// A server offers no CRC-32C where vector instructions are missing or slow, as in an emulator.
// There zlib's plain loop is several times faster than ISA-L's.
std::uint32_t add_to_adler(std::uint32_t sum, ByteView bytes) {
  return adler32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// The checksum of RFC 1071, which comes out as the same two bytes in either byte order.
std::uint16_t internet_checksum(ByteView bytes) {
  std::uint64_t sum = 0, carries = 0;
  const auto add = [&](std::uint64_t word) { carries += __builtin_add_overflow(sum, word, &sum); };
  const std::size_t whole_bytes = bytes.size() - bytes.size() % sizeof sum;
#pragma GCC unroll 16
  for (std::size_t at = 0; at < whole_bytes; at += sizeof sum) add(load<std::uint64_t>(bytes, at));
  std::uint64_t tail = 0;
  std::memcpy(&tail, bytes.data() + whole_bytes, bytes.size() - whole_bytes);
  add(tail);
  sum = (sum >> 32) + (sum & UINT32_MAX) + carries;
  while (sum > UINT16_MAX) sum = (sum >> 16) + (sum & UINT16_MAX);
  return static_cast<std::uint16_t>(~sum);
}

// The T10 type is the Adler-32 of the Internet checksums of the pages.
std::uint32_t add_to_t10_ip(std::uint32_t sum, ByteView bytes) {
  std::vector<std::uint16_t> guards;
  for (std::size_t at = 0; at < bytes.size(); at += page_bytes) {
    guards.push_back(internet_checksum(bytes.subspan(at, std::min(page_bytes, bytes.size() - at))));
  }
  return add_to_adler(sum, std::as_bytes(std::span{guards}));
}

}  // namespace

std::optional<std::uint32_t> checksum_of(std::uint32_t type, std::span<const Fragment> bulk,
                                         std::size_t size_bytes) {
  if (type != obdo_adler && type != obdo_crc32c && type != obdo_t10_ip) return std::nullopt;
  std::uint32_t sum = type == obdo_crc32c ? UINT32_MAX : 1;
  for (const Fragment& fragment : bulk) {
    const ByteView bytes{static_cast<const std::byte*>(fragment.data),
                         std::min(fragment.size, size_bytes)};
    if (bytes.empty()) break;
    size_bytes -= bytes.size();
    if (type == obdo_crc32c) {
      sum = crc32_iscsi(static_cast<unsigned char*>(fragment.data), static_cast<int>(bytes.size()),
                        sum);
    } else {
      sum = type == obdo_adler ? add_to_adler(sum, bytes) : add_to_t10_ip(sum, bytes);
    }
  }
  return type == obdo_crc32c ? ~sum : sum;
}

}  // namespace ulnet::lustre
