// What travels on the fabric. A frame is one message of libfabric: a header, then records.
#pragma once

#include <ulnet/lnd/header_codec.hpp>

namespace ulnet::ofi {

struct FrameHeader {
  enum Flag : std::uint8_t {
    unnumbered = 1,  // It has no records, and only acknowledges.
    wants_ack = 2,   // Its sender waits for the acknowledgement.
  };

  le64 secret;  // This and the slot are the receiver's Token.
  le32 slot;
  le32 number;    // Frames are taken in this order, and once.
  le32 taken;     // The number of the next frame that the sender expects.
  le32 released;  // All the credits that the sender has ever given back.
  std::uint8_t flags;
};
static_assert(sizeof(FrameHeader) == 25);

// The first byte of a record.
enum class RecordType : std::uint8_t {
  message = 1,  // An LNet header, then its payload.
  offer,        // An LNet header, then an OfferBody and its pieces, which the receiver reads.
  renewal,      // An OfferBody and its pieces: the keys of an offer on a reopened endpoint.
  revocation,   // An OfferVerdict: the sender wants the memory of an offer back.
  done,         // An OfferVerdict: the receiver will not read an offer any more.
  request,      // A ChunkHead: the receiver cannot read, and wants so many bytes of an offer sent.
  chunk,        // A ChunkHead, then the next bytes of an offer that was requested.
};
// Added to a record's type.
inline constexpr std::uint8_t long_header_bit = 0x80;  // Its LNet header has 96 bytes, not 72.
inline constexpr std::uint8_t channel_bit = 0x40;      // Only its sender reads this one.

struct OfferBody {
  le32 id;
  le32 generation;  // Of the endpoint to which the keys belong.
  std::uint8_t pieces;
};
struct OfferPiece {
  le64 address, key;
  le32 size_bytes;
};
struct OfferVerdict {
  le32 id;
  std::uint8_t failed;  // The payload was wanted, and has not been read.
};
struct ChunkHead {
  le32 id, size_bytes;
};
static_assert(sizeof(OfferBody) == 9 && sizeof(OfferPiece) == 20 && sizeof(OfferVerdict) == 5);

// Frames that may be unacknowledged. The receiver acknowledges a frame whatever becomes of it.
inline constexpr std::uint32_t frame_window = 64;

// Credits bound what a receiver holds for one peer: 1 MiB of messages, or 256 offers. Requests
// leave a part to responses, because a receiver may hold requests until its responses have left.
inline constexpr std::uint32_t credit_window = 4096, request_credit_window = 3072;
inline constexpr std::uint32_t offer_credits = 16;
constexpr std::uint32_t message_credits(std::uint32_t payload_bytes) {
  return 1 + payload_bytes / 256;
}

// A payload in more pieces than this is copied, which costs less than a registration and a read
// for each.
constexpr std::size_t max_pieces_for(std::size_t payload_bytes) {
  return 4 + payload_bytes / 32768;
}
inline constexpr std::size_t max_pieces = max_pieces_for(max_message_bytes);

// Takes the fields of a frame in turn. A call that finds too few bytes fails, with no effect.
class FrameReader {
 public:
  explicit FrameReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  const std::byte* take_bytes(std::size_t count) {
    if (count > rest_.size()) return nullptr;
    return std::exchange(rest_, rest_.subspan(count)).data();
  }
  template <class Field>
  bool take(Field& field) {
    const std::byte* bytes = take_bytes(sizeof field);
    if (bytes != nullptr) field = load<Field>({bytes, sizeof field});
    return bytes != nullptr;
  }
  bool take_header(std::uint8_t type, wire::Header& header) {
    using Short = std::span<const std::byte, wire::header4_bytes>;
    using Long = std::span<const std::byte, wire::header16_bytes>;
    const bool is_long = (type & long_header_bit) != 0;
    const std::byte* bytes = take_bytes(is_long ? Long::extent : Short::extent);
    if (bytes == nullptr) return false;
    return (is_long ? wire::decode_header16(Long{bytes, Long::extent}, header)
                    : wire::decode_header4(Short{bytes, Short::extent}, header)) == Errc::ok;
  }

 private:
  std::span<const std::byte> rest_;
};

constexpr RecordType record_type(std::uint8_t first_byte) {
  return static_cast<RecordType>(first_byte & ~(long_header_bit | channel_bit));
}

}  // namespace ulnet::ofi
