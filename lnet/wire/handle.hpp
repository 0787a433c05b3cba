// What one ulnet node tells another in the handle of a request, and in the ACK that refuses one.
// A kernel node returns or forwards both unread.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include <ulnet/lnd/header.hpp>

namespace ulnet::wire {

// The bits of Handle::node_cookie.
namespace handle_bit {
// A kernel's cookie is a time in nanoseconds, which never has this bit.
inline constexpr std::uint64_t from_ulnet = std::uint64_t{1} << 63;
// A request with a sequence number, by which its target recognises a copy. A REPLY keeps the bit
// only to ask for a receipt.
inline constexpr std::uint64_t numbered = std::uint64_t{1} << 62;
// A PUT that wants no ACK, although it has a handle.
inline constexpr std::uint64_t no_ack = std::uint64_t{1} << 61;
// The same bit in a GET: a ping that tests a route, which a router answers with what it has lost.
inline constexpr std::uint64_t route_trial = no_ack;
// The addressee's tag is that of a node's instance, and not that of a NID.
inline constexpr std::uint64_t for_instance = std::uint64_t{1} << 60;
// The same bit with no tag: a ping or a push, which its sender may give up without any loss.
inline constexpr std::uint64_t portal_zero = for_instance;
// A router may use another NID of the destination only if the one in the header is down.
inline constexpr std::uint64_t pinned = std::uint64_t{1} << 59;
// 20 bits that say for whom the request is meant; 0 is whoever gets it.
inline constexpr unsigned addressee_shift = 39;
inline constexpr std::uint64_t addressee = std::uint64_t{0xfffff} << addressee_shift;
// A PUT that is to be refused if no service has its portal.
inline constexpr std::uint64_t needs_service = std::uint64_t{1} << 38;
// Random, and told only to the process that is asked.
inline constexpr std::uint64_t secret = needs_service - 1;
}  // namespace handle_bit

// The upper 36 bits of a numbered request's Handle::object_cookie are its sequence number. Each
// worker of the sender counts its PUTs and its GETs apart, and these bits say which count it is.
inline constexpr unsigned sequence_shift = 28;
inline constexpr std::uint64_t counter_bits = 0xfd;

// How long a target remembers a numbered PUT. A sender makes a copy only in the first half of that.
inline constexpr std::chrono::minutes copy_memory{10};

inline bool is_from_ulnet(const Handle& handle) {
  return (handle.node_cookie & handle_bit::from_ulnet) != 0 && !handle.is_none();
}
inline bool has_any(const Handle& handle, std::uint64_t bits) {
  return (handle.node_cookie & bits) != 0 && is_from_ulnet(handle);
}
inline bool is_of_portal_zero(const Handle& handle) {
  return has_any(handle, handle_bit::portal_zero) && !has_any(handle, handle_bit::addressee);
}
inline bool is_route_trial(const Header& header) {
  return header.type == MessageType::get && has_any(header.handle, handle_bit::route_trial);
}
inline bool wants_ack(const Handle& handle) {
  return !handle.is_none() && !has_any(handle, handle_bit::no_ack);
}

// Names the numbered PUTs, or GETs, that one worker sends to one process.
inline std::uint64_t stream_of(const Handle& handle) {
  return (handle.node_cookie & handle_bit::secret) << 8 | (handle.object_cookie & counter_bits);
}
inline std::uint64_t sequence_of(const Handle& handle) {
  return handle.object_cookie >> sequence_shift;
}

// Each is in place for Handle::node_cookie, and never 0.
inline std::uint64_t addressee_tag(std::uint64_t instance) {
  const std::uint64_t tag = instance * 0x9e3779b97f4a7c15U >> 44;
  return (tag == 0 ? 1 : tag) << handle_bit::addressee_shift;
}
inline std::uint64_t addressee_tag(const Nid& nid) {
  std::uint64_t digest = 0xcbf29ce484222325U;  // FNV-1a, which is the same on every host.
  for (const auto byte : nid.bytes()) {
    digest = (digest ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3U;
  }
  return addressee_tag(digest);
}

// In place of an ACK's length, which cannot be so large. A GET is refused by an ACK too.
enum class Refusal : std::uint32_t {
  wrong_node = 0xffffff00,  // Another node than the addressee got it. The time is its uptime.
  unreachable,              // A router had no way on. The request has not arrived.
  busy,                     // It was not placed, and may be sent again after a pause.
  lost,                     // A router's connection broke. The request may have arrived.
  disputed_source,  // It matched nothing, and the target knows two nodes that list its source NID.
  no_service,       // It matched nothing, and no service has its portal.
  // Beside the answer to a route trial: the router lost a connection to that destination, and
  // the time says how long ago.
  recent_loss,
  // Likewise: the last router has passed the trial on, by a connection that has not stalled.
  passed_on,
  // Likewise, by a router that cannot vouch for the rest of the way.
  passed_on_blindly,
  // For no request: the router is still reading, or holding, an earlier message of that neighbour.
  holding,
  // Likewise, and it holds that message for a next hop that has stalled.
  blocked,
  // From the initiator of a numbered GET: the REPLY has arrived, so no copy will follow.
  receipt,
};

// A refusal's match bits hold a time, in milliseconds.
inline void set_time_in_refusal(Header& header, std::chrono::nanoseconds time) {
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time).count();
  header.match_bits =
      static_cast<std::uint64_t>(std::clamp<std::int64_t>(milliseconds, 0, INT32_MAX));
}
inline std::chrono::milliseconds time_in_refusal(const Header& header) {
  return std::chrono::milliseconds{static_cast<std::uint32_t>(header.match_bits)};
}

inline std::optional<Refusal> refusal_in(const Header& header) {
  const auto value = Refusal{header.length_bytes};
  if (value < Refusal::wrong_node || value > Refusal::receipt || header.type != MessageType::ack)
      [[likely]] {
    return std::nullopt;
  }
  return value;
}

}  // namespace ulnet::wire
