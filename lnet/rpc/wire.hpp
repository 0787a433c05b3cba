// RPC's messages, as docs/rpc.md lays them out.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>

#include <ulnet/rpc.hpp>

namespace ulnet::rpc::wire {

inline constexpr std::size_t header_bytes = 40;
inline constexpr std::size_t long_header_bytes = 56;  // With a trace id or a source that grows.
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

inline bool is_service_portal(std::uint32_t portal) {
  return portal != 0 && portal < client_portal;
}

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
  bool waits = false;          // The client goes on trying until its deadline.
  bool takes_details = false;  // The client understands an answer's details.
  bool sends_heartbeats = false;
  Priority priority = Priority::normal;
  bool is_long = false;
  // Only a long header has the rest.
  std::uint64_t trace_id = 0;
  std::uint64_t missing_bytes = 0;  // At the end of the source, which may not be read yet.

  std::size_t size_bytes() const { return is_long ? long_header_bytes : header_bytes; }
};

void encode_header(const Header& header, const RequestId& id, std::span<const Fragment> body,
                   std::span<std::byte> out);
// Of a whole request, since the checksum covers its body.
Result<Header> decode_header(const RequestId& id, std::span<const std::byte> request);

// Whether the request says that its header is long, whatever else is wrong with it.
bool claims_long_header(std::span<const std::byte> request);

// What a server says, in the header data of a PUT to the call's reply buffer.
struct Answer {
  enum class Kind : std::uint8_t {
    reply = 1,
    failure,
    busy,           // Its status is `no_service` if the service is draining.
    awaits_source,  // The request has been admitted, and wants to hear as its source grows.
    heartbeat,
    probe,
  };
  Kind kind = Kind::reply;
  std::int32_t status = 0;    // The application's, or an Errc.
  bool from_handler = false;  // Of a failure.

  // The details. They have the upper bits, which a client of release 0.1 needs to be zero.
  static constexpr std::uint64_t has_details_bit = std::uint64_t{1} << 41;
  static constexpr std::uint64_t followed_bit = std::uint64_t{1} << 42;
  static constexpr unsigned time_shift = 43, time_digits = 16;
  std::uint64_t details = 0;

  static Answer failure(Errc error, bool from_handler = false) {
    return {Kind::failure, static_cast<std::int32_t>(error), from_handler};
  }
  static Answer from_bits(std::uint64_t bits) {
    return {static_cast<Kind>(bits >> 32 & 0xff), static_cast<std::int32_t>(bits),
            (bits >> 40 & 1) != 0, bits & ~(has_details_bit - 1)};
  }
  std::uint64_t bits() const {
    return details | std::uint64_t{from_handler} << 40 |
           std::uint64_t{static_cast<std::uint8_t>(kind)} << 32 |
           static_cast<std::uint32_t>(status);
  }

  // The time travels in units of 1024 ns, as 16 binary digits under a 5-bit shift.
  void set_details(bool is_followed, Duration at_server) {
    const auto units = static_cast<std::uint64_t>(at_server.count()) >> 10;
    const std::uint64_t shift = std::bit_width(units >> time_digits);
    details = has_details_bit | (is_followed ? followed_bit : 0) |
              (shift << time_digits | units >> shift) << time_shift;
  }
  bool has_details() const { return (details & has_details_bit) != 0; }
  // The service follows the client, and so wants its heartbeats.
  bool is_followed() const { return (details & followed_bit) != 0; }
  Duration time_at_server() const {
    const std::uint64_t time = details >> time_shift;
    return Duration{(time & ((1 << time_digits) - 1)) << (time >> time_digits) << 10};
  }
};

// A heartbeat has the match bits of a call with the sequence 0, which no call has. A server of
// release 0.1 answers it as a request that is too short. With `cancel_bit` it is a goodbye.
inline std::uint64_t heartbeat_call(std::uint32_t portal) { return call_number(portal, 0); }
inline std::uint64_t heartbeat_answer_bits(std::uint64_t client, std::uint32_t portal) {
  return match_bits({client, heartbeat_call(portal)}, Channel::reply);
}

struct Heartbeat {
  std::uint64_t node_instance = 0;
  std::uint32_t number = 0;
};

struct HeartbeatAnswer {
  std::uint64_t service_instance = 0;
  std::uint64_t session = 0;  // 0 if the service does not follow the client.
  std::uint32_t number = 0;   // Of the heartbeat.
  Duration patience{};
};

using HeartbeatBytes = std::array<std::byte, 12>;
using HeartbeatAnswerBytes = std::array<std::byte, 24>;
HeartbeatBytes encode(const Heartbeat& heartbeat);
HeartbeatAnswerBytes encode(const HeartbeatAnswer& answer);
std::optional<Heartbeat> decode_heartbeat(std::span<const std::byte> bytes);
std::optional<HeartbeatAnswer> decode_heartbeat_answer(std::span<const std::byte> bytes);

}  // namespace ulnet::rpc::wire
