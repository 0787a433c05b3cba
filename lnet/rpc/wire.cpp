#include "lnet/rpc/wire.hpp"

#include <algorithm>

#include <ulnet/support/bytes.hpp>

#include "lnet/rpc/checksum.hpp"

namespace ulnet::rpc::wire {
namespace {

constexpr std::uint8_t short_version = 1, long_version = 2;
constexpr std::uint8_t resent_flag = 1, checksum_flag = 2, waits_flag = 4, details_flag = 8,
                       heartbeats_flag = 16;
constexpr unsigned priority_shift = 6;
constexpr std::uint32_t no_timeout = 0xffffffff;

struct RawHeader {
  le32 checksum;  // Of all that follows it.
  std::uint8_t version, flags, source_shift, sink_shift;
  le32 opcode, timeout_ms, reply_bytes, reserved;
  le64 source_bytes, sink_bytes;
};
static_assert(sizeof(RawHeader) == header_bytes && offsetof(RawHeader, source_bytes) == 24);

struct RawLongPart {
  le64 trace_id, missing_bytes;
};
static_assert(header_bytes + sizeof(RawLongPart) == long_header_bytes);

struct RawHeartbeat {
  le64 node_instance;
  le32 number;
};

struct RawHeartbeatAnswer {
  le64 service_instance, session;
  le32 number, patience_ms;
};

bool is_valid(const BulkShape& shape) {
  return shape.window_shift >= smallest_window_shift &&
         shape.window_shift <= largest_window_shift &&
         shape.size_bytes <= max_windows << shape.window_shift;
}

Checksum checksum_from(const RequestId& id, std::span<const std::byte> request) {
  Checksum sum{match_bits(id, Channel::reply)};
  sum.add(request.subspan(checksum_bytes));
  return sum;
}

}  // namespace

void encode_header(const Header& header, const RequestId& id, std::span<const Fragment> body,
                   std::span<std::byte> out) {
  const std::int64_t timeout_ms = header.timeout / std::chrono::milliseconds{1} + 1;
  const auto flags = static_cast<std::uint8_t>(
      (header.resent ? resent_flag : 0) | (header.checksum ? checksum_flag : 0) |
      (header.waits ? waits_flag : 0) | (header.takes_details ? details_flag : 0) |
      (header.sends_heartbeats ? heartbeats_flag : 0) |
      static_cast<unsigned>(header.priority) << priority_shift);
  store(out, RawHeader{0, header.is_long ? long_version : short_version, flags,
                       header.source.window_shift, header.sink.window_shift, header.opcode,
                       static_cast<std::uint32_t>(std::min<std::int64_t>(timeout_ms, no_timeout)),
                       header.reply_bytes, 0, header.source.size_bytes, header.sink.size_bytes});
  if (header.is_long) store(out, RawLongPart{header.trace_id, header.missing_bytes}, header_bytes);
  if (header.checksum) {
    store(out, le32{checksum_from(id, out.first(header.size_bytes())).add(body).value()});
  }
}

bool claims_long_header(std::span<const std::byte> request) {
  return request.size() >= header_bytes && load<RawHeader>(request).version == long_version;
}

Result<Header> decode_header(const RequestId& id, std::span<const std::byte> request) {
  if (request.size() < header_bytes) return Errc::truncated;
  const auto raw = load<RawHeader>(request);
  const bool is_long = raw.version == long_version;
  if (raw.version != short_version && !is_long) return Errc::not_supported;
  if (is_long && request.size() < long_header_bytes) return Errc::truncated;
  const auto rest = is_long ? load<RawLongPart>(request, header_bytes) : RawLongPart{0, 0};
  const bool checksum = (raw.flags & checksum_flag) != 0;
  if (raw.checksum != (checksum ? checksum_from(id, request).value() : 0)) return Errc::corrupt;
  const std::uint32_t timeout_ms = raw.timeout_ms;
  const Header header{
      raw.opcode,
      timeout_ms == no_timeout ? Duration::max() : std::chrono::milliseconds{timeout_ms},
      raw.reply_bytes,
      (raw.flags & resent_flag) != 0,
      checksum,
      {raw.source_bytes, raw.source_shift},
      {raw.sink_bytes, raw.sink_shift},
      (raw.flags & waits_flag) != 0,
      (raw.flags & details_flag) != 0,
      (raw.flags & heartbeats_flag) != 0,
      static_cast<Priority>(raw.flags >> priority_shift),
      is_long,
      rest.trace_id,
      rest.missing_bytes};
  if (!is_valid(header.source) || !is_valid(header.sink) || header.priority > Priority::low ||
      header.missing_bytes > header.source.size_bytes) {
    return Errc::protocol_error;
  }
  return header;
}

HeartbeatBytes encode(const Heartbeat& heartbeat) {
  return std::bit_cast<HeartbeatBytes>(RawHeartbeat{heartbeat.node_instance, heartbeat.number});
}

HeartbeatAnswerBytes encode(const HeartbeatAnswer& answer) {
  return std::bit_cast<HeartbeatAnswerBytes>(RawHeartbeatAnswer{
      answer.service_instance, answer.session, answer.number,
      static_cast<std::uint32_t>(answer.patience / std::chrono::milliseconds{1})});
}

std::optional<Heartbeat> decode_heartbeat(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(RawHeartbeat)) return std::nullopt;
  const auto raw = load<RawHeartbeat>(bytes);
  return Heartbeat{raw.node_instance, raw.number};
}

std::optional<HeartbeatAnswer> decode_heartbeat_answer(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(RawHeartbeatAnswer)) return std::nullopt;
  const auto raw = load<RawHeartbeatAnswer>(bytes);
  return HeartbeatAnswer{raw.service_instance, raw.session, raw.number,
                         std::chrono::milliseconds{std::uint32_t{raw.patience_ms}}};
}

}  // namespace ulnet::rpc::wire
