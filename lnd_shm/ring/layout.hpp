// What two processes share. Any change to it needs a new `layout_version`.
#pragma once

#include <array>

#include <ulnet/lnd/header_codec.hpp>

#include "lnd_shm/ring/ring.hpp"

namespace ulnet::shm {

inline constexpr std::uint32_t layout_version = 1;

// A payload up to this size travels with its header in the message ring. A larger one is a
// transfer: it is announced in the transfer ring, and moves once the receiver has a buffer for it.
inline constexpr std::size_t max_small_bytes = 16 << 10;
inline constexpr std::size_t max_chunk_bytes = 32 << 10;

// The kinds of frame in the message ring. The payload follows the header.
enum MessageKind : std::uint8_t {
  direct_message,     // A RawDirect: from the one process's NID to the other's.
  addressed_message,  // LNet's header of 96 bytes.
};

// With its stamp and 8 bytes of payload it fills one cache line.
struct RawDirect {
  le32 destination_pid;
  le16 type, payload_bytes;
  std::array<std::byte, 40> rest;  // The end of LNet's header.
};
using RawHeader = std::array<std::byte, wire::header16_bytes>;
static_assert(stamp_bytes + sizeof(RawDirect) + 8 == line_bytes);

// The kinds of frame in the transfer ring.
enum TransferKind : std::uint8_t { announcement, chunk };

// A ticket names a transfer. It is a rising number times `slot_count`, plus the transfer's slot.
// The sender uses a slot again only after the receiver has answered `finished`.
inline constexpr unsigned slot_count = 32;
using SlotMask = std::uint32_t;

struct RawAnnouncement {
  le64 ticket;
  le64 witness_address;  // Of Direction::witness in the sender's process.
  le32 piece_count;      // 0 if the receiver may not read the sender's memory.
  RawHeader header;
};

// The next bytes of a transfer. They start on the frame's second cache line.
struct RawChunk {
  le64 ticket;
  le32 size_bytes;
};

struct RawPiece {
  le64 address, size_bytes;
};

enum class Answer : std::uint8_t { send_chunks = 1, finished };
constexpr std::uint64_t answer_word(std::uint64_t ticket, Answer answer) {
  return ticket << 2 | static_cast<std::uint64_t>(answer);
}

// What a process has done for the other one, and so what a sleeper can ask to be woken for.
enum News : std::uint8_t { has_written = 1, has_read = 2 };

using MessageRing = Ring<128 << 10, stamp_bytes + sizeof(RawHeader) + max_small_bytes>;
using TransferRing = Ring<256 << 10, line_bytes + max_chunk_bytes>;

// All that carries messages from one process, the sender, to the other.
struct Direction {
  using Word = std::atomic<std::uint64_t>;

  // The News for which the receiver wants a byte on the socket. Whoever sends that byte clears it.
  alignas(line_pair_bytes) Word alarm;
  // Answers and revocations need no room in a ring, so neither ever waits for the other process.
  alignas(line_pair_bytes) Word answers[slot_count];
  alignas(line_pair_bytes) Word revoked_tickets[slot_count];
  alignas(line_pair_bytes) Word witness;  // See PeerMemory.
  MessageRing messages;
  TransferRing transfers;
  RawPiece pieces[slot_count][max_fragments];  // Where each payload lies in the sender's process.
};
static_assert(Direction::Word::is_always_lock_free);

struct Layout {
  Direction from_maker, to_maker;
};

}  // namespace ulnet::shm
