// The messages of one connection, as plain and as compact frames.
#pragma once

#include <cstdint>

#include "lnd_rdma/wire/compact.hpp"
#include "lnd_rdma/wire/frame.hpp"

namespace ulnet::rdma {

// Each encoder writes to the start of `out` and returns the bytes written.
class Codec {
 public:
  using Out = FrameBuffer;

  // The source of `outgoing` is this node. A peer with an alias does not know it: it replaces the
  // source of all that arrives, and is taken out of what leaves.
  explicit Codec(const Envelope& outgoing, const std::optional<ProcessId>& alias = {});

  // From now on, in both directions.
  void enable(Features features);
  bool has(Features feature) const { return (features_ & feature) != 0; }
  const Envelope& outgoing() const { return outgoing_; }
  const ProcessId& self() const { return self_; }
  const ProcessId& peer() const { return peer_; }

  std::uint32_t noop(Out out, std::uint8_t credits) const;
  std::uint32_t confirmation(Out out, std::uint8_t credits, Features features,
                             const std::optional<DcAddress>& address = {}) const;
  // Only the headers: header.payload_bytes must follow on the wire.
  [[gnu::always_inline]] std::uint32_t immediate(Out out, std::uint8_t credits,
                                                 const wire::Header& header) const {
    return fits_compact(header) ? compact::immediate(out, credits, header)
                                : plain_immediate(out, credits, header);
  }
  bool fits_compact(const wire::Header& header) const {
    return has(feature_compact_frames) && header.destination == peer_ && header.source == self_ &&
           header.portal <= UINT16_MAX;
  }
  std::uint32_t plain_immediate(Out out, std::uint8_t credits, const wire::Header& header) const;
  std::uint32_t put_request(Out out, std::uint8_t credits, const wire::Header& header,
                            std::uint64_t cookie) const;
  std::uint32_t put_ack(Out out, std::uint8_t credits, std::uint64_t source_cookie,
                        std::uint64_t sink_cookie, const Descriptor& sink) const;
  std::uint32_t get_request(Out out, std::uint8_t credits, const wire::Header& header,
                            std::uint64_t cookie, const Descriptor& sink) const;
  // PUT_NAK, PUT_DONE or GET_DONE.
  std::uint32_t completion(Out out, std::uint8_t credits, FrameType type, std::uint64_t cookie,
                           std::int32_t status) const;

  // Whether the bytes start with a compact LNet message of a kind that both sides have agreed on.
  bool starts_with_message(Bytes bytes) const {
    if (bytes.empty()) return false;
    const unsigned kind = std::to_integer<unsigned>(bytes[0]) - 0xe0;
    return kind < 32 && (message_kinds_ >> kind & 1) != 0;
  }
  // Of a batch, it decodes the first message.
  [[nodiscard]] Fault decode(Bytes bytes, Frame& frame) const;

 private:
  void encode_lnet_header(Out out, const wire::Header& header) const;
  Fault decode_lnet_header(Bytes bytes, wire::Header& header) const;
  std::uint32_t finish(Out out, FrameType type, std::uint8_t credits, std::uint32_t size) const;
  std::uint32_t append_descriptor(Out out, std::uint32_t offset, const Descriptor& sink) const;
  Fault decode_plain(Bytes bytes, Frame& frame) const;
  Fault decode_descriptor(Bytes rest, bool swapped, Frame& frame) const;

  Envelope outgoing_;
  ProcessId self_, peer_;
  bool aliased_;
  Features features_ = 0;
  std::uint32_t message_kinds_ = 0;  // A bit for each first byte from 0xe0 on.
};

}  // namespace ulnet::rdma
