#include "lnet/rpc/wire.hpp"

#include <algorithm>

#include <ulnet/support/bytes.hpp>

#include "lnet/rpc/checksum.hpp"

namespace ulnet::rpc::wire {
namespace {

constexpr std::uint8_t version = 1;
constexpr std::uint8_t resent_flag = 1, checksum_flag = 2, waits_flag = 4;
constexpr std::uint32_t no_timeout = 0xffffffff;

struct RawHeader {
  le32 checksum;  // Of all that follows it.
  std::uint8_t version, flags, source_shift, sink_shift;
  le32 opcode, timeout_ms, reply_bytes, reserved;
  le64 source_bytes, sink_bytes;
};
static_assert(sizeof(RawHeader) == header_bytes && offsetof(RawHeader, source_bytes) == 24);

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
  store(out, RawHeader{0, version,
                       static_cast<std::uint8_t>((header.resent ? resent_flag : 0) |
                                                 (header.checksum ? checksum_flag : 0) |
                                                 (header.waits ? waits_flag : 0)),
                       header.source.window_shift, header.sink.window_shift, header.opcode,
                       static_cast<std::uint32_t>(std::min<std::int64_t>(timeout_ms, no_timeout)),
                       header.reply_bytes, 0, header.source.size_bytes, header.sink.size_bytes});
  if (header.checksum) {
    store(out, le32{checksum_from(id, out.first(header_bytes)).add(body).value()});
  }
}

Result<Header> decode_header(const RequestId& id, std::span<const std::byte> request) {
  if (request.size() < header_bytes) return Errc::truncated;
  const auto raw = load<RawHeader>(request);
  if (raw.version != version) return Errc::not_supported;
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
      (raw.flags & waits_flag) != 0};
  if (!is_valid(header.source) || !is_valid(header.sink)) return Errc::protocol_error;
  return header;
}

}  // namespace ulnet::rpc::wire
