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
  void enable(Features features) { features_ = features; }
  bool has(Features feature) const { return (features_ & feature) != 0; }
  const ProcessId& self() const { return self_; }
  const ProcessId& peer() const { return peer_; }

  std::uint32_t noop(Out out, std::uint8_t credits) const;
  std::uint32_t confirmation(Out out, std::uint8_t credits, Features features) const;
  // Only the headers: header.payload_bytes must follow on the wire.
  [[gnu::always_inline]] std::uint32_t immediate(Out out, std::uint8_t credits,
                                                 const wire::Header& header) const {
    const bool fits_compact = has(feature_compact_frames) && header.destination == peer_ &&
                              header.source == self_ && header.portal <= UINT16_MAX;
    return fits_compact ? compact::immediate(out, credits, header)
                        : plain_immediate(out, credits, header);
  }
  std::uint32_t put_request(Out out, std::uint8_t credits, const wire::Header& header,
                            std::uint64_t cookie) const;
  std::uint32_t put_ack(Out out, std::uint8_t credits, std::uint64_t source_cookie,
                        std::uint64_t sink_cookie, const Descriptor& sink) const;
  std::uint32_t get_request(Out out, std::uint8_t credits, const wire::Header& header,
                            std::uint64_t cookie, const Descriptor& sink) const;
  // PUT_NAK, PUT_DONE or GET_DONE.
  std::uint32_t completion(Out out, std::uint8_t credits, FrameType type, std::uint64_t cookie,
                           std::int32_t status) const;

  [[nodiscard, gnu::always_inline]] Fault decode(Bytes bytes, Frame& frame) const {
    frame.compact = has(feature_compact_frames) && !bytes.empty() && compact::is_kind(bytes[0]);
    if (!frame.compact) return decode_plain(bytes, frame);
    frame.header.destination = self_;
    frame.header.source = peer_;
    return compact::decode(bytes, features_, frame);
  }

 private:
  std::uint32_t plain_immediate(Out out, std::uint8_t credits, const wire::Header& header) const;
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
};

}  // namespace ulnet::rdma
