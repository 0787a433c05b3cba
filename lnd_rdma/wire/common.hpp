// What all o2iblnd messages share: the limits, the 48-byte header and the extension block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <ulnet/lnd/header_codec.hpp>
#include <ulnet/support/bytes.hpp>

namespace ulnet::rdma {

using Bytes = std::span<const std::byte>;

// What is wrong with a peer's bytes, as a phrase; null if nothing is.
using Fault = const char*;

inline constexpr std::uint32_t protocol_magic = 0x0be91b91;
inline constexpr std::uint16_t protocol_version = 0x12;
inline constexpr std::uint32_t max_frame_bytes = 4096;
inline constexpr std::uint32_t common_bytes = 48;
inline constexpr std::uint32_t immediate_header_bytes = common_bytes + wire::header4_bytes;
inline constexpr std::uint32_t max_immediate_bytes = max_frame_bytes - immediate_header_bytes;
inline constexpr std::uint16_t max_descriptor_fragments = 257;

enum class FrameType : std::uint8_t {
  connection_request = 0xc0,
  connection_accept = 0xc1,
  noop = 0xd0,
  immediate = 0xd1,
  put_request = 0xd2,
  put_nak = 0xd3,
  put_ack = 0xd4,
  put_done = 0xd5,
  get_request = 0xd6,
  get_done = 0xd7,
};

// The two ends of one hop. A stamp is an interface's incarnation.
struct Envelope {
  std::uint64_t source_nid = 0, source_stamp = 0;
  std::uint64_t destination_nid = 0, destination_stamp = 0;

  Envelope reversed() const {
    return {destination_nid, destination_stamp, source_nid, source_stamp};
  }
  friend bool operator==(const Envelope&, const Envelope&) = default;
};

struct RawCommon {
  le32 magic;
  le16 version;
  FrameType type;
  std::uint8_t credits;
  le32 size_bytes, checksum;
  le64 source_nid, source_stamp, destination_nid, destination_stamp;
};
static_assert(sizeof(RawCommon) == common_bytes && offsetof(RawCommon, source_nid) == 16);

struct Common {
  FrameType type{};
  std::uint8_t credits = 0;
  std::uint32_t size_bytes = 0;
  Envelope envelope{};
  bool swapped = false;  // The sender is big-endian. We never send that.
};

inline void encode_common(std::span<std::byte> out, const Common& common) {
  const Envelope& ends = common.envelope;
  store<le32>(out, protocol_magic, offsetof(RawCommon, magic));
  store<le16>(out, protocol_version, offsetof(RawCommon, version));
  store(out, common.type, offsetof(RawCommon, type));
  store(out, common.credits, offsetof(RawCommon, credits));
  store<le64>(out, common.size_bytes, offsetof(RawCommon, size_bytes));  // And no checksum.
  store<le64>(out, ends.source_nid, offsetof(RawCommon, source_nid));
  store<le64>(out, ends.source_stamp, offsetof(RawCommon, source_stamp));
  store<le64>(out, ends.destination_nid, offsetof(RawCommon, destination_nid));
  store<le64>(out, ends.destination_stamp, offsetof(RawCommon, destination_stamp));
}

// Kernels sum signed or unsigned bytes, as their `char` is.
std::uint32_t checksum_of(Bytes frame, bool signed_bytes);

[[nodiscard]] inline Fault decode_common(Bytes bytes, Common& common) {
  if (bytes.size() < common_bytes) return "a message shorter than its header";
  const auto raw = load<RawCommon>(bytes);
  const bool swapped = raw.magic != protocol_magic;
  if (raw.magic.get(swapped) != protocol_magic) return "an unknown magic number";
  if (raw.version.get(swapped) != protocol_version) return "an unsupported protocol version";
  common = {raw.type,
            raw.credits,
            raw.size_bytes.get(swapped),
            {raw.source_nid.get(swapped), raw.source_stamp.get(swapped),
             raw.destination_nid.get(swapped), raw.destination_stamp.get(swapped)},
            swapped};
  if (common.size_bytes < common_bytes || common.size_bytes > bytes.size()) {
    return "a length that does not fit what arrived";
  }
  if (const std::uint32_t sum = raw.checksum.get(swapped); sum != 0) [[unlikely]] {
    const Bytes frame = bytes.first(common.size_bytes);
    if (sum != checksum_of(frame, false) && sum != checksum_of(frame, true)) {
      return "a wrong checksum";
    }
  }
  return nullptr;
}

// The extension's feature bits.
using Features = std::uint32_t;
inline constexpr Features feature_remote_invalidation = 1;
inline constexpr Features feature_compact_frames = 2;
inline constexpr Features feature_batches = 4;  // Of compact frames.
inline constexpr Features feature_dc = 8;       // The block goes on with a DcAddress.
inline constexpr std::uint32_t extension_block_bytes = 16;

// How to reach one end of a DC connection, beside the path that rdma_cm has found.
struct DcAddress {
  std::uint64_t key = 0;
  std::uint32_t target = 0;  // The number of the DCT.
  std::uint32_t name = 0;    // What each frame must give as its sender.

  friend bool operator==(const DcAddress&, const DcAddress&) = default;
};

// Queue pair numbers lie below this, and the names of DC senders from it up.
inline constexpr std::uint32_t first_dc_name = 1U << 24;
inline constexpr std::uint32_t dc_address_bytes = 16;

// Returns the size of the block, which an address makes longer.
std::uint32_t encode_extension(std::span<std::byte> out, Features features,
                               const std::optional<DcAddress>& address = {});
// For both, `rest` starts with the block and ends where its message does.
std::optional<Features> decode_extension(Bytes rest);
std::optional<DcAddress> decode_dc_address(Bytes rest);

}  // namespace ulnet::rdma
