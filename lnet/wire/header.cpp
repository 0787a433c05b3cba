#include <ulnet/lnd/header_codec.hpp>

namespace ulnet::wire {

void encode_header(const Header& header, std::span<std::byte, header16_bytes> out) {
  encode_header16(header, out);
}

Errc decode_header(std::span<const std::byte, header16_bytes> bytes, Header& header) {
  return decode_header16(bytes, header);
}

}  // namespace ulnet::wire
