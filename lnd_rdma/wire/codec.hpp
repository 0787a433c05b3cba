// The messages of one connection, as plain and as compact frames.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

struct RemoteFragment {
  std::uint64_t address = 0;
  std::uint32_t size = 0;

  friend bool operator==(const RemoteFragment&, const RemoteFragment&) = default;
};

// The memory of a sink: one key, and the fragments to fill in order.
struct Descriptor {
  std::uint32_t rkey = 0;
  std::span<const RemoteFragment> fragments{};
  bool may_invalidate = false;  // The key belongs to this transfer alone.

  std::uint64_t total_bytes() const {
    std::uint64_t total = 0;
    for (const auto& fragment : fragments) total += fragment.size;
    return total;
  }
};

// A checked message. Decoding sets only the members that its type has; they refer to the received
// bytes and to this object.
struct Frame {
  FrameType type{};
  std::uint8_t credits = 0;
  bool compact = false;
  wire::Header header{};                   // IMMEDIATE, PUT_REQ, GET_REQ.
  Bytes payload{};                         // IMMEDIATE.
  std::uint64_t cookie = 0;                // Ours that PUT_ACK, PUT_NAK or a DONE answers.
  std::uint64_t peer_cookie = 0;           // To answer PUT_REQ, PUT_ACK or GET_REQ with.
  std::int32_t status = 0;                 // PUT_NAK, DONE: bytes, or a negated errno.
  Descriptor sink{};                       // PUT_ACK, GET_REQ.
  std::optional<Features> confirmation{};  // NOOP.
  RemoteFragment fragments[max_descriptor_fragments];
};

enum class CompactKind : std::uint8_t {
  noop = 0xe0,
  completion,
  put_ack,
  put,
  put_wanting_ack,
  ack,
  get,
  reply,
};

inline bool is_compact(std::byte first) {
  return (std::to_integer<unsigned>(first) & 0xf8) == 0xe0;
}

// Each encoder writes to the start of `out` and returns the bytes written.
class Codec {
 public:
  using Out = std::span<std::byte, max_frame_bytes>;

  // The source of `outgoing` is this node.
  explicit Codec(const Envelope& outgoing);

  // From now on, in both directions.
  void enable(Features features) { features_ = features; }
  bool has(Features feature) const { return (features_ & feature) != 0; }
  const ProcessId& self() const { return self_; }
  const ProcessId& peer() const { return peer_; }

  std::uint32_t noop(Out out, std::uint8_t credits) const;
  std::uint32_t confirmation(Out out, std::uint8_t credits, Features features) const;
  // Only the headers: header.payload_bytes must follow on the wire.
  std::uint32_t immediate(Out out, std::uint8_t credits, const wire::Header& header) const;
  std::uint32_t put_request(Out out, std::uint8_t credits, const wire::Header& header,
                            std::uint64_t cookie) const;
  std::uint32_t put_ack(Out out, std::uint8_t credits, std::uint64_t source_cookie,
                        std::uint64_t sink_cookie, const Descriptor& sink) const;
  std::uint32_t get_request(Out out, std::uint8_t credits, const wire::Header& header,
                            std::uint64_t cookie, const Descriptor& sink) const;
  // PUT_NAK, PUT_DONE or GET_DONE.
  std::uint32_t completion(Out out, std::uint8_t credits, FrameType type, std::uint64_t cookie,
                           std::int32_t status) const;

  [[nodiscard]] Fault decode(Bytes bytes, Frame& frame) const;

 private:
  std::uint32_t finish(Out out, FrameType type, std::uint8_t credits, std::uint32_t size) const;
  std::uint32_t append_descriptor(Out out, std::uint32_t offset, const Descriptor& sink) const;
  Fault decode_plain(Bytes bytes, Frame& frame) const;
  Fault decode_descriptor(Bytes rest, bool swapped, Frame& frame) const;

  // In compact.cpp.
  bool fits_compact(const wire::Header& header) const;
  static std::uint32_t compact_noop(Out out, std::uint8_t credits);
  static std::uint32_t compact_immediate(Out out, std::uint8_t credits, const wire::Header& header);
  static std::uint32_t compact_put_ack(Out out, std::uint8_t credits, std::uint64_t source_cookie,
                                       std::uint64_t sink_cookie, const Descriptor& sink);
  static std::uint32_t compact_completion(Out out, std::uint8_t credits, FrameType type,
                                          std::uint64_t cookie, std::int32_t status);
  Fault decode_compact(Bytes bytes, Frame& frame) const;
  Fault decode_compact_immediate(CompactKind kind, Bytes bytes, Frame& frame) const;

  Envelope outgoing_;
  ProcessId self_, peer_;
  Features features_ = 0;
};

}  // namespace ulnet::rdma
