// Compact frames: between ulnet peers, a message without what its connection already fixes.
#include "lnd_rdma/wire/codec.hpp"

namespace ulnet::rdma {
namespace {

// Every frame starts with its kind and the credits. The LNet kinds go on with a 16-bit portal and
// a 32-bit offset or length, and then have 64-bit words. Indexed by kind:
constexpr std::uint32_t compact_sizes[] = {2, 16, 36, 24, 40, 32, 36, 24};

constexpr std::uint32_t size_of(CompactKind kind) {
  return compact_sizes[static_cast<unsigned>(kind) - static_cast<unsigned>(CompactKind::noop)];
}

// Writes the first eight bytes at once, and returns the size of the kind.
std::uint32_t start_compact(Codec::Out out, CompactKind kind, std::uint8_t credits,
                            std::uint64_t at_2, std::uint64_t at_4) {
  store<le64>(out, static_cast<std::uint64_t>(kind) | std::uint64_t{credits} << 8 | at_2 << 16 |
                       at_4 << 32);
  return size_of(kind);
}

void store_handle(Codec::Out out, const wire::Handle& handle, std::size_t offset) {
  store<le64>(out, handle.node_cookie, offset);
  store<le64>(out, handle.object_cookie, offset + 8);
}

wire::Handle load_handle(Bytes bytes, std::size_t offset) {
  return {load<le64>(bytes, offset), load<le64>(bytes, offset + 8)};
}

}  // namespace

bool Codec::fits_compact(const wire::Header& header) const {
  return has(feature_compact_frames) && header.destination == peer_ && header.source == self_ &&
         header.portal <= UINT16_MAX;
}

std::uint32_t Codec::compact_noop(Out out, std::uint8_t credits) {
  return start_compact(out, CompactKind::noop, credits, 0, 0);
}

std::uint32_t Codec::compact_immediate(Out out, std::uint8_t credits, const wire::Header& header) {
  switch (header.type) {
    case wire::MessageType::put: {
      store<le64>(out, header.match_bits, 8);
      store<le64>(out, header.header_data, 16);
      const bool wants_ack = !header.handle.is_none();
      if (wants_ack) store_handle(out, header.handle, 24);
      return start_compact(out, wants_ack ? CompactKind::put_wanting_ack : CompactKind::put,
                           credits, header.portal, header.offset);
    }
    case wire::MessageType::ack:
      store_handle(out, header.handle, 8);
      store<le64>(out, header.match_bits, 24);
      return start_compact(out, CompactKind::ack, credits, 0, header.length_bytes);
    case wire::MessageType::get:
      store<le64>(out, header.match_bits, 8);
      store_handle(out, header.handle, 16);
      store<le32>(out, header.length_bytes, 32);
      return start_compact(out, CompactKind::get, credits, header.portal, header.offset);
    case wire::MessageType::reply:
      break;
  }
  store_handle(out, header.handle, 8);
  return start_compact(out, CompactKind::reply, credits, 0, 0);
}

std::uint32_t Codec::compact_put_ack(Out out, std::uint8_t credits, std::uint64_t source_cookie,
                                     std::uint64_t sink_cookie, const Descriptor& sink) {
  store<le64>(out, source_cookie, 8);
  store<le64>(out, sink_cookie, 16);
  store<le64>(out, sink.fragments[0].address, 24);
  store<le32>(out, sink.fragments[0].size, 32);
  return start_compact(out, CompactKind::put_ack, credits, sink.may_invalidate ? 1 : 0, sink.rkey);
}

std::uint32_t Codec::compact_completion(Out out, std::uint8_t credits, FrameType type,
                                        std::uint64_t cookie, std::int32_t status) {
  store<le64>(out, cookie, 8);
  return start_compact(out, CompactKind::completion, credits, static_cast<std::uint8_t>(type),
                       static_cast<std::uint32_t>(status));
}

Fault Codec::decode_compact(Bytes bytes, Frame& frame) const {
  const auto kind = load<CompactKind>(bytes);
  if (bytes.size() < size_of(kind)) return "a compact frame too short for its kind";
  frame.credits = load<std::uint8_t>(bytes, 1);

  switch (kind) {
    case CompactKind::noop:
      frame.type = FrameType::noop;
      frame.confirmation.reset();
      return nullptr;

    case CompactKind::completion:
      frame.type = load<FrameType>(bytes, 2);
      frame.status = static_cast<std::int32_t>(load<le32>(bytes, 4).get(false));
      frame.cookie = load<le64>(bytes, 8);
      return frame.type == FrameType::put_nak || frame.type == FrameType::put_done ||
                     frame.type == FrameType::get_done
                 ? nullptr
                 : "a compact completion of unknown type";

    case CompactKind::put_ack:
      frame.type = FrameType::put_ack;
      frame.cookie = load<le64>(bytes, 8);
      frame.peer_cookie = load<le64>(bytes, 16);
      frame.fragments[0] = {load<le64>(bytes, 24), load<le32>(bytes, 32)};
      frame.sink = {load<le32>(bytes, 4),
                    {frame.fragments, 1},
                    has(feature_remote_invalidation) && (load<le16>(bytes, 2) & 1) != 0};
      return nullptr;

    default:
      return decode_compact_immediate(kind, bytes, frame);
  }
}

Fault Codec::decode_compact_immediate(CompactKind kind, Bytes bytes, Frame& frame) const {
  wire::Header& header = frame.header;
  frame.type = FrameType::immediate;
  frame.payload = bytes.subspan(size_of(kind));
  if (frame.payload.size() > max_immediate_bytes) return "a compact frame with too much payload";
  header.destination = self_;
  header.source = peer_;
  header.header_data = header.match_bits = 0;
  header.portal = header.offset = header.length_bytes = 0;

  if (kind == CompactKind::reply) {
    header.type = wire::MessageType::reply;
    header.handle = load_handle(bytes, 8);
  } else if (kind == CompactKind::ack) {
    header.type = wire::MessageType::ack;
    header.length_bytes = load<le32>(bytes, 4);
    header.handle = load_handle(bytes, 8);
    header.match_bits = load<le64>(bytes, 24);
    frame.payload = {};
  } else {
    header.portal = load<le16>(bytes, 2);
    header.offset = load<le32>(bytes, 4);
    header.match_bits = load<le64>(bytes, 8);
    if (kind == CompactKind::get) {
      header.type = wire::MessageType::get;
      header.handle = load_handle(bytes, 16);
      header.length_bytes = load<le32>(bytes, 32);
      frame.payload = {};
    } else {
      header.type = wire::MessageType::put;
      header.header_data = load<le64>(bytes, 16);
      header.handle = kind == CompactKind::put ? wire::Handle{} : load_handle(bytes, 24);
    }
  }
  header.payload_bytes = static_cast<std::uint32_t>(frame.payload.size());
  return nullptr;
}

}  // namespace ulnet::rdma
