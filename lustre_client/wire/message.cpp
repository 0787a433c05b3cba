#include "lustre_client/wire/message.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <cerrno>

namespace ulnet::lustre {
namespace {

constexpr std::uint32_t message_magic = 0x0bd00bd3;
constexpr std::uint32_t request_type = 4711, error_type = 4712, reply_type = 4713;
constexpr std::uint32_t body_version = 3;
constexpr std::size_t shortest_body_bytes = 152;
constexpr std::size_t max_buffers = 64;

struct RawHeader {
  le32 count, flavor, magic, reply_bytes, checksum, flags, unused[2];
};
static_assert(sizeof(RawHeader) == 32);

struct RawBody {
  le64 handle;
  le32 type, version, opcode, status;
  le64 unused1[4];
  le32 flags, connect_flags, connect_count, timeout, service_time, unused2[11];
  le64 bulk_match_bits, unused3[7];
};
static_assert(sizeof(RawBody) == 184 && offsetof(RawBody, bulk_match_bits) == 120);

Bytes assemble(RawHeader header, const RawBody& body, const std::vector<Bytes>& buffers) {
  header.count = buffers.size() + 1;
  header.magic = message_magic;
  const std::size_t body_offset = round_up(sizeof header + 4 * header.count, 8);
  Bytes bytes(body_offset + sizeof body);
  store(bytes, header);
  store(bytes, le32{sizeof body}, sizeof header);
  store(bytes, body, body_offset);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    store(bytes, le32(buffers[i].size()), sizeof header + 4 * (i + 1));
    bytes.insert(bytes.end(), buffers[i].begin(), buffers[i].end());
    bytes.resize(round_up(bytes.size(), 8));
  }
  return bytes;
}

}  // namespace

std::uint32_t Request::reply_portal() const {
  if (opcode == Opcode::cancel) return 18;
  return service == Service::ost ? 4 : service == Service::mdt ? 10 : 25;
}

Bytes encode_request(const Request& request, const Stamp& stamp) {
  constexpr std::uint32_t mgs_flavor = 0x03000000, allow_early_replies = 3, first_connect = 0x20;
  RawHeader header{};
  header.flavor = request.service == Service::mgs ? mgs_flavor : 0;
  header.reply_bytes = request.reply_buffer_bytes - final_reply_offset;
  RawBody body{};
  body.handle = stamp.server_handle;
  body.type = request_type;
  body.version = request.family << 16 | body_version;
  body.opcode = static_cast<std::uint32_t>(request.opcode);
  body.connect_count = stamp.connect_count;
  body.timeout = stamp.timeout_seconds;
  body.bulk_match_bits = stamp.xid;
  if (is_connect(request.opcode)) {
    body.connect_flags = stamp.server_handle == 0 ? first_connect : 0;
    body.service_time = 4;
  } else {
    header.flags = allow_early_replies;
  }
  return assemble(header, body, request.buffers);
}

Bytes encode_callback_refusal(Opcode opcode) {
  RawBody body{};
  body.type = reply_type;
  body.version = body_version;
  body.opcode = static_cast<std::uint32_t>(opcode);
  body.status = static_cast<std::uint32_t>(-EINVAL);
  return assemble({}, body, {});
}

std::optional<std::vector<Range>> split_buffers(ByteView bytes, std::size_t count) {
  constexpr std::size_t lengths_offset = 32;
  if (count > max_buffers) return std::nullopt;
  std::uint64_t offset = round_up(lengths_offset + 4 * count, 8);
  if (offset > bytes.size()) return std::nullopt;
  std::vector<Range> buffers(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t size = load<le32>(bytes, lengths_offset + 4 * i);
    if (size == 0) continue;
    if (offset + size > bytes.size()) return std::nullopt;
    buffers[i] = {offset, size};
    offset += round_up(size, 8);
  }
  return buffers;
}

Result<Message> Message::decode(ByteView bytes) {
  const auto header = load_within<RawHeader>(bytes);
  if (header && header->magic == byte_swap(message_magic)) {
    return fail(Errc::not_supported, "the server is big-endian");
  }
  if (!header || header->magic != message_magic) return malformed("message header");
  auto buffers = split_buffers(bytes, header->count);
  if (!buffers || buffers->empty() || buffers->front().size < shortest_body_bytes) {
    return malformed("list of buffers");
  }

  Message message;
  message.bytes_.assign(bytes.begin(), bytes.end());
  message.buffers_ = std::move(*buffers);
  RawBody body{};
  std::memcpy(static_cast<void*>(&body), message.buffer(0).data(), shortest_body_bytes);
  message.is_reply = body.type != request_type;
  message.opcode = static_cast<Opcode>(body.opcode.get(false));
  message.status = static_cast<std::int32_t>(body.status);
  message.handle = body.handle;
  message.timeout_seconds = body.timeout;
  const bool is_failure = body.type == error_type && message.status < 0;
  if (message.is_reply && body.type != reply_type && !is_failure) return malformed("message type");
  return message;
}

ByteView Message::buffer(std::size_t index) const {
  if (index >= buffers_.size()) return {};
  return ByteView{bytes_}.subspan(buffers_[index].offset, buffers_[index].size);
}

bool Message::has_early_checksum() const {
  const auto* body = reinterpret_cast<const unsigned char*>(buffer(0).data());
  return load<RawHeader>(bytes_).checksum == ~crc32_gzip_refl(0, body, buffer(0).size());
}

Errc errc_from_status(std::int32_t status) {
  constexpr std::int32_t kernel_not_supported = -524;
  if (status == kernel_not_supported) return Errc::not_supported;
  return status < 0 && status >= -EHWPOISON ? static_cast<Errc>(-status) : Errc::io_error;
}

}  // namespace ulnet::lustre
