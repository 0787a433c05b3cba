// The LNet message header, as a driver carries it.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <ulnet/nid.hpp>

namespace ulnet::wire {

#pragma GCC visibility push(default)

enum class MessageType : std::uint32_t { ack = 0, put = 1, get = 2, reply = 3 };

// Only its issuer reads a handle; the responder returns it as it came.
struct Handle {
  std::uint64_t node_cookie = ~std::uint64_t{0};
  std::uint64_t object_cookie = ~std::uint64_t{0};

  bool is_none() const { return (node_cookie & object_cookie) == ~std::uint64_t{0}; }
  friend bool operator==(const Handle&, const Handle&) = default;
};

// Members that a type does not have are not sent, and decode as 0.
struct Header {
  ProcessId destination{};
  ProcessId source{};
  MessageType type = MessageType::ack;
  std::uint32_t payload_bytes = 0;  // PUT, REPLY.
  Handle handle{};                  // None in a PUT that wants no ACK.
  std::uint64_t match_bits = 0;     // All but REPLY.
  std::uint64_t header_data = 0;    // PUT.
  std::uint32_t portal = 0;         // PUT, GET.
  std::uint32_t offset = 0;         // PUT, GET.
  std::uint32_t length_bytes = 0;   // GET: the bytes wanted. ACK: the bytes kept.

  friend bool operator==(const Header&, const Header&) = default;
};

// The offset of a small PUT that only asks its target to move much bulk, so that bulk need not make
// way for it. Its buffer must not have `remote_offset`.
inline constexpr std::uint32_t bulk_request_offset = 0xffffffff;

inline constexpr std::size_t header16_bytes = 96;

// LNet's encoding with 20-byte NIDs, which holds any header.
void encode_header(const Header& header, std::span<std::byte, header16_bytes> out);
// Fails with protocol_error or too_large; either costs the sender its connections.
[[nodiscard]] Errc decode_header(std::span<const std::byte, header16_bytes> bytes, Header& header);

#pragma GCC visibility pop

}  // namespace ulnet::wire
