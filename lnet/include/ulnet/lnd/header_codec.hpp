// The LNet header's two encodings, inline: 72 bytes with 8-byte NIDs, and 96 with 20-byte ones.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <ulnet/lnd/header.hpp>
#include <ulnet/memory.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/support/bytes.hpp>

namespace ulnet::wire {

inline constexpr std::size_t header4_bytes = 72;

namespace detail {

// What follows the two NIDs in either encoding. The last 16 bytes depend on the type.
struct RawTail {
  le32 destination_pid, source_pid, type, payload_bytes;
  le64 node_cookie, object_cookie, match_bits, first, second;
};
static_assert(sizeof(RawTail) == 56 && offsetof(RawTail, node_cookie) == 16);

inline void encode_tail(const Header& header, std::span<std::byte, sizeof(RawTail)> out) {
  const std::uint64_t place = header.portal | std::uint64_t{header.offset} << 32;
  std::uint64_t match_bits = header.match_bits, first = 0, second = 0;
  switch (header.type) {
    case MessageType::put:
      first = header.header_data;
      second = place;
      break;
    case MessageType::get:
      first = place;
      second = header.length_bytes;
      break;
    case MessageType::ack:
      first = header.length_bytes;
      break;
    case MessageType::reply:
      match_bits = 0;
      break;
  }
  store<le32>(out, header.destination.pid, offsetof(RawTail, destination_pid));
  store<le32>(out, header.source.pid, offsetof(RawTail, source_pid));
  store<le32>(out, static_cast<std::uint32_t>(header.type), offsetof(RawTail, type));
  store<le32>(out, header.payload_bytes, offsetof(RawTail, payload_bytes));
  store<le64>(out, header.handle.node_cookie, offsetof(RawTail, node_cookie));
  store<le64>(out, header.handle.object_cookie, offsetof(RawTail, object_cookie));
  store<le64>(out, match_bits, offsetof(RawTail, match_bits));
  store<le64>(out, first, offsetof(RawTail, first));
  store<le64>(out, second, offsetof(RawTail, second));
}

inline Errc decode_tail(std::span<const std::byte, sizeof(RawTail)> bytes, Header& header) {
  const auto raw = load<RawTail>(bytes);
  if (raw.type > static_cast<std::uint32_t>(MessageType::reply)) return Errc::protocol_error;
  header.type = static_cast<MessageType>(raw.type.get(false));
  const bool put = header.type == MessageType::put, get = header.type == MessageType::get;
  const bool reply = header.type == MessageType::reply;
  header.payload_bytes = raw.payload_bytes;
  if (header.payload_bytes > (put || reply ? max_message_bytes : 0)) return Errc::too_large;
  header.destination.pid = raw.destination_pid;
  header.source.pid = raw.source_pid;
  header.handle = {raw.node_cookie, raw.object_cookie};
  header.match_bits = reply ? 0 : raw.match_bits.get(false);
  const std::uint64_t first = raw.first, second = raw.second;
  const std::uint64_t place = put ? second : get ? first : 0;
  header.header_data = put ? first : 0;
  header.portal = static_cast<std::uint32_t>(place);
  header.offset = static_cast<std::uint32_t>(place >> 32);
  header.length_bytes = static_cast<std::uint32_t>(get ? second : put || reply ? 0 : first);
  return Errc::ok;
}

}  // namespace detail

inline bool fits_header4(const Header& header) {
  return !header.destination.nid.is_large() && !header.source.nid.is_large();
}

// Only for a header that fits_header4().
inline void encode_header4(const Header& header, std::span<std::byte, header4_bytes> out) {
  store<le64>(out, header.destination.nid.nid4(), 0);
  store<le64>(out, header.source.nid.nid4(), 8);
  detail::encode_tail(header, out.subspan<16>());
}

// Fails with protocol_error for an unknown type or a malformed NID, and with too_large for a
// payload that the type may not carry. Either costs the sender its connections.
[[nodiscard]] inline Errc decode_header4(std::span<const std::byte, header4_bytes> bytes,
                                         Header& header) {
  header.destination.nid = Nid::from_nid4(load<le64>(bytes, 0));
  header.source.nid = Nid::from_nid4(load<le64>(bytes, 8));
  return detail::decode_tail(bytes.subspan<16>(), header);
}

inline void encode_header16(const Header& header, std::span<std::byte, header16_bytes> out) {
  store(out, header.destination.nid.bytes(), 0);
  store(out, header.source.nid.bytes(), 20);
  detail::encode_tail(header, out.subspan<40>());
}

[[nodiscard]] inline Errc decode_header16(std::span<const std::byte, header16_bytes> bytes,
                                          Header& header) {
  const auto destination = Nid::from_bytes(load<Nid::Bytes>(bytes, 0));
  const auto source = Nid::from_bytes(load<Nid::Bytes>(bytes, 20));
  if (!destination || !source) return Errc::protocol_error;
  header.destination.nid = *destination;
  header.source.nid = *source;
  return detail::decode_tail(bytes.subspan<40>(), header);
}

}  // namespace ulnet::wire
