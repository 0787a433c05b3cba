// The ping buffer: the list of its interfaces that a node shows in a ping reply or a push.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <ulnet/nid.hpp>

namespace ulnet::wire {

inline constexpr std::uint32_t ping_portal = 0;
inline constexpr std::uint64_t ping_match_bits = std::uint64_t{1} << 63;

namespace ping_feature {
inline constexpr std::uint32_t ni_status = 0x02;
inline constexpr std::uint32_t routing_disabled = 0x04;
inline constexpr std::uint32_t multi_rail = 0x08;
inline constexpr std::uint32_t discovery = 0x10;
inline constexpr std::uint32_t large_addresses = 0x20;
inline constexpr std::uint32_t primary_is_large = 0x40;
}  // namespace ping_feature

enum class NiStatus : std::uint32_t { invalid = 0, up = 0x15aac0de, down = 0xdeadface };

// What a ulnet node tells of itself in the last bytes of a full-size answer to a ping.
struct PingReport {
  bool has_way_back = false;  // The asking NID is on a local net, or behind a live route.
  std::uint64_t dropped = 0;  // Messages, since the node started.
  Nid asked_at{};             // The NID that the ping came to, which a router may have changed.
  friend bool operator==(const PingReport&, const PingReport&) = default;
};

struct PingBuffer {
  struct Entry {
    Nid nid;
    NiStatus status = NiStatus::up;
    friend bool operator==(const Entry&, const Entry&) = default;
  };

  std::uint32_t features = ping_feature::ni_status;  // The encoder sets the two "large" bits.
  std::uint32_t pid = lustre_pid;
  std::uint32_t sequence = 1;
  std::vector<Entry> entries{};  // The primary NID first; without 0@lo.

  // Drawn anew each time that a ulnet node starts, and told only to other ulnet nodes; else 0.
  std::uint64_t instance = 0;
  std::optional<PingReport> report{};  // Only decoded; add_ping_report() writes it.

  bool has(std::uint32_t feature) const { return (features & feature) != 0; }
  bool offers_discovery() const {
    return has(ping_feature::multi_rail) && has(ping_feature::discovery);
  }
  bool lists(const Nid& nid) const {
    return std::any_of(entries.begin(), entries.end(),
                       [&](const Entry& entry) { return entry.nid == nid; });
  }
  Nid primary() const { return entries.empty() ? Nid{} : entries.front().nid; }
  friend bool operator==(const PingBuffer&, const PingBuffer&) = default;
};

// An instance follows the buffer proper, behind a magic number.
inline constexpr std::size_t ping_trailer_bytes = 16;
// A ping or push that is padded to this size shows that a path carries the largest frames.
inline constexpr std::size_t full_size_probe_bytes = 64 << 10;

// The most that a buffer of so many entries can take.
constexpr std::size_t ping_buffer_capacity(std::size_t entries) {
  return 32 + 24 * entries + ping_trailer_bytes;
}

std::vector<std::byte> encode_ping_buffer(const PingBuffer& buffer);

// Writes into the padding of a full-size buffer, if that has room.
void add_ping_report(std::span<std::byte> padded, const PingReport& report);

// The length of the buffer without its trailer, from its first 32 bytes.
Result<std::size_t> ping_buffer_length(std::span<const std::byte> bytes);

// Takes either byte order. Fails with `truncated` if the bytes are only the start of a buffer.
Result<PingBuffer> decode_ping_buffer(std::span<const std::byte> bytes, std::size_t max_entries);

}  // namespace ulnet::wire
