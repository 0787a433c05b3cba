// Compact frames: between ulnet peers, a message without what its connection already fixes.
#pragma once

#include "lnd_rdma/wire/frame.hpp"

namespace ulnet::rdma::compact {

enum class Kind : std::uint8_t {
  noop = 0xe0,
  completion,
  put_ack,
  put,
  put_wanting_ack,
  ack,
  get,
  reply,
};

// A batch is several LNet messages in one frame. Each but the last has this bit in its kind, and
// the size of its payload in place of the credits.
inline constexpr std::byte followed{8};
inline constexpr std::uint32_t max_batched_bytes = UINT8_MAX;
inline constexpr std::uint32_t max_header_bytes = 40;

inline bool is_kind(std::byte first) { return (std::to_integer<unsigned>(first) & 0xf0) == 0xe0; }

// Every frame starts with its kind and the credits. The LNet kinds go on with a 16-bit portal and
// a 32-bit offset or length, and then have 64-bit words. Indexed by kind:
inline constexpr std::uint32_t sizes[] = {2, 16, 36, 24, 40, 32, 36, 24};

constexpr std::uint32_t size_of(Kind kind) {
  return sizes[static_cast<unsigned>(kind) - static_cast<unsigned>(Kind::noop)];
}

// Writes the first eight bytes at once, and returns the size of the kind.
inline std::uint32_t start(FrameBuffer out, Kind kind, std::uint8_t credits, std::uint64_t at_2,
                           std::uint64_t at_4) {
  store<le64>(out, static_cast<std::uint64_t>(kind) | std::uint64_t{credits} << 8 | at_2 << 16 |
                       at_4 << 32);
  return size_of(kind);
}

inline void store_handle(FrameBuffer out, const wire::Handle& handle, std::size_t offset) {
  store<le64>(out, handle.node_cookie, offset);
  store<le64>(out, handle.object_cookie, offset + 8);
}

inline wire::Handle load_handle(Bytes bytes, std::size_t offset) {
  return {load<le64>(bytes, offset), load<le64>(bytes, offset + 8)};
}

inline std::uint32_t noop(FrameBuffer out, std::uint8_t credits) {
  return start(out, Kind::noop, credits, 0, 0);
}

[[gnu::always_inline]] inline std::uint32_t immediate(FrameBuffer out, std::uint8_t credits,
                                                      const wire::Header& header) {
  switch (header.type) {
    case wire::MessageType::put: {
      store<le64>(out, header.match_bits, 8);
      store<le64>(out, header.header_data, 16);
      const bool wants_ack = !header.handle.is_none();
      if (wants_ack) store_handle(out, header.handle, 24);
      return start(out, wants_ack ? Kind::put_wanting_ack : Kind::put, credits, header.portal,
                   header.offset);
    }
    case wire::MessageType::ack:
      store_handle(out, header.handle, 8);
      store<le64>(out, header.match_bits, 24);
      return start(out, Kind::ack, credits, 0, header.length_bytes);
    case wire::MessageType::get:
      store<le64>(out, header.match_bits, 8);
      store_handle(out, header.handle, 16);
      store<le32>(out, header.length_bytes, 32);
      return start(out, Kind::get, credits, header.portal, header.offset);
    case wire::MessageType::reply:
      break;
  }
  store_handle(out, header.handle, 8);
  return start(out, Kind::reply, credits, 0, 0);
}

inline std::uint32_t put_ack(FrameBuffer out, std::uint8_t credits, std::uint64_t source_cookie,
                             std::uint64_t sink_cookie, const Descriptor& sink) {
  store<le64>(out, source_cookie, 8);
  store<le64>(out, sink_cookie, 16);
  store<le64>(out, sink.fragments[0].address, 24);
  store<le32>(out, sink.fragments[0].size, 32);
  return start(out, Kind::put_ack, credits, sink.may_invalidate ? 1 : 0, sink.rkey);
}

inline std::uint32_t completion(FrameBuffer out, std::uint8_t credits, FrameType type,
                                std::uint64_t cookie, std::int32_t status) {
  store<le64>(out, cookie, 8);
  return start(out, Kind::completion, credits, static_cast<std::uint8_t>(type),
               static_cast<std::uint32_t>(status));
}

inline constexpr Fault too_short = "a compact frame too short for its kind";

// Takes one LNet message off the front of `bytes`, which start with its kind. The two ends of the
// header are left as they are. Only the last message of a frame sets `credits`.
[[nodiscard, gnu::always_inline]] inline Fault take_message(Bytes& bytes, wire::Header& header,
                                                            const std::byte*& payload,
                                                            std::uint8_t& credits) {
  const auto kind = static_cast<Kind>(bytes[0] & ~followed);
  const std::size_t header_bytes = sizes[std::to_integer<unsigned>(bytes[0]) % std::size(sizes)];
  if (bytes.size() < header_bytes) return too_short;
  std::size_t payload_bytes = bytes.size() - header_bytes;
  if (const auto second = load<std::uint8_t>(bytes, 1); (bytes[0] & followed) != std::byte{}) {
    if (second >= payload_bytes) return "a batch that ends too soon";
    payload_bytes = second;
  } else {
    if (payload_bytes > max_immediate_bytes) return "a compact frame with too much payload";
    credits = second;
  }

  const auto set = [&](wire::MessageType type, std::size_t size, std::uint32_t length_bytes) {
    const bool addressed = type == wire::MessageType::put || type == wire::MessageType::get;
    header.type = type;
    header.payload_bytes = static_cast<std::uint32_t>(size);
    header.length_bytes = length_bytes;
    header.portal = addressed ? load<le16>(bytes, 2).get(false) : 0;
    header.offset = addressed ? load<le32>(bytes, 4).get(false) : 0;
    header.match_bits = addressed ? load<le64>(bytes, 8).get(false) : 0;
    header.header_data = type == wire::MessageType::put ? load<le64>(bytes, 16).get(false) : 0;
  };
  if (kind <= Kind::put_wanting_ack) {
    set(wire::MessageType::put, payload_bytes, 0);
    header.handle = kind == Kind::put ? wire::Handle{} : load_handle(bytes, 24);
  } else if (kind == Kind::ack) {
    set(wire::MessageType::ack, 0, load<le32>(bytes, 4));
    header.handle = load_handle(bytes, 8);
    header.match_bits = load<le64>(bytes, 24);
  } else if (kind == Kind::get) {
    set(wire::MessageType::get, 0, load<le32>(bytes, 32));
    header.handle = load_handle(bytes, 16);
  } else {
    set(wire::MessageType::reply, payload_bytes, 0);
    header.handle = load_handle(bytes, 8);
  }
  payload = bytes.data() + header_bytes;
  bytes = bytes.subspan(header_bytes + payload_bytes);
  return nullptr;
}

// A NOOP, a completion or a PUT_ACK.
inline Fault decode_control(Bytes bytes, Features features, Frame& frame) {
  const auto kind = load<Kind>(bytes);
  if (kind > Kind::put_ack) return "a compact frame of unknown kind";
  if (bytes.size() < size_of(kind)) return too_short;
  frame.credits = load<std::uint8_t>(bytes, 1);

  switch (kind) {
    case Kind::noop:
      frame.type = FrameType::noop;
      frame.confirmation.reset();
      return nullptr;

    case Kind::completion:
      frame.type = load<FrameType>(bytes, 2);
      frame.status = static_cast<std::int32_t>(load<le32>(bytes, 4).get(false));
      frame.cookie = load<le64>(bytes, 8);
      return frame.type == FrameType::put_nak || frame.type == FrameType::put_done ||
                     frame.type == FrameType::get_done
                 ? nullptr
                 : "a compact completion of unknown type";

    default:
      frame.type = FrameType::put_ack;
      frame.cookie = load<le64>(bytes, 8);
      frame.peer_cookie = load<le64>(bytes, 16);
      frame.fragments[0] = {load<le64>(bytes, 24), load<le32>(bytes, 32)};
      frame.sink = {
          load<le32>(bytes, 4),
          {frame.fragments, 1},
          (features & feature_remote_invalidation) != 0 && (load<le16>(bytes, 2) & 1) != 0};
      return nullptr;
  }
}

}  // namespace ulnet::rdma::compact
