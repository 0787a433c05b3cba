// RPC's messages, as docs/rpc.md lays them out.
#pragma once

#include <cstdint>
#include <span>

#include <ulnet/rpc.hpp>

namespace ulnet::rpc::wire {

inline constexpr std::size_t header_bytes = 40;
inline constexpr std::size_t checksum_bytes = 4;
inline constexpr std::size_t checksum_block_bytes = 4096;

// Bulk is exposed in windows of equal size, each a buffer of at most 256 fragments.
inline constexpr unsigned smallest_window_shift = 8, largest_window_shift = 30;
inline constexpr std::uint64_t max_windows = 65536;

// A call's number is its slot in the client, and how many calls that slot has carried. It travels
// as the match bits, under the bit that makes a message a cancellation.
inline constexpr std::uint32_t max_slots = 1 << 15;
inline constexpr std::uint64_t cancel_bit = std::uint64_t{1} << 63;
inline std::uint64_t call_number(std::uint32_t slot, std::uint64_t sequence) {
  return std::uint64_t{slot} << 48 | sequence;
}
inline std::uint32_t slot_of(const RequestId& id) { return id.call >> 48; }
inline std::uint64_t sequence_of(const RequestId& id) { return id.call << 16 >> 16; }

inline std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
  return bits ^ bits >> 32;
}

// The buffers that a call has on the client's portal.
enum class Channel : std::uint8_t { reply, source, sink, source_checksums };
inline std::uint64_t match_bits(const RequestId& id, Channel channel, std::uint64_t window = 0) {
  return mix(id.client ^ mix(id.call)) + window * 4 + static_cast<std::uint64_t>(channel);
}

struct BulkShape {
  std::uint64_t size_bytes = 0;
  std::uint8_t window_shift = largest_window_shift;
};

struct Header {
  std::uint32_t opcode = 0;
  Duration timeout{};
  std::uint32_t reply_bytes = 0;
  bool resent = false;
  bool checksum = false;
  BulkShape source, sink;
  bool waits = false;  // The client goes on trying until its deadline.
};

void encode_header(const Header& header, const RequestId& id, std::span<const Fragment> body,
                   std::span<std::byte> out);
// Of a whole request, since the checksum covers its body.
Result<Header> decode_header(const RequestId& id, std::span<const std::byte> request);

// What a server says, in the header data of a PUT to the call's reply buffer.
struct Answer {
  enum class Kind : std::uint8_t { reply = 1, failure, busy };
  Kind kind = Kind::reply;
  std::int32_t status = 0;    // The application's, or an Errc.
  bool from_handler = false;  // Of a failure.

  static Answer failure(Errc error, bool from_handler = false) {
    return {Kind::failure, static_cast<std::int32_t>(error), from_handler};
  }
  static Answer from_bits(std::uint64_t bits) {
    return {static_cast<Kind>(bits >> 32 & 0xff), static_cast<std::int32_t>(bits),
            (bits >> 40 & 1) != 0};
  }
  std::uint64_t bits() const {
    return std::uint64_t{from_handler} << 40 |
           std::uint64_t{static_cast<std::uint8_t>(kind)} << 32 |
           static_cast<std::uint32_t>(status);
  }
};

}  // namespace ulnet::rpc::wire
