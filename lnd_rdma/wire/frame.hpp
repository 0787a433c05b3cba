#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

using FrameBuffer = std::span<std::byte, max_frame_bytes>;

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
  Bytes rest{};                            // IMMEDIATE: the later messages of its batch.
  std::uint64_t cookie = 0;                // Ours that PUT_ACK, PUT_NAK or a DONE answers.
  std::uint64_t peer_cookie = 0;           // To answer PUT_REQ, PUT_ACK or GET_REQ with.
  std::int32_t status = 0;                 // PUT_NAK, DONE: bytes, or a negated errno.
  Descriptor sink{};                       // PUT_ACK, GET_REQ.
  std::optional<Features> confirmation{};  // NOOP.
  std::optional<DcAddress> dc_address{};   // NOOP with a confirmation.
  RemoteFragment fragments[max_descriptor_fragments];
};

}  // namespace ulnet::rdma
