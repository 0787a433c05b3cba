// Whole LNet messages, and a good peer's answers.
#pragma once

#include <optional>

#include <ulnet/lnd/header_codec.hpp>
#include "lnet/wire/ping_buffer.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace ulnet::fuzz {

struct Message {
  wire::Header header;
  Bytes payload{};
};

// The ACK, or the REPLY with this payload.
inline Message response_to(const wire::Header& request, Bytes payload = {}) {
  const bool is_get = request.type == wire::MessageType::get;
  return {{.destination = request.source,
           .source = request.destination,
           .type = is_get ? wire::MessageType::reply : wire::MessageType::ack,
           .payload_bytes = static_cast<std::uint32_t>(payload.size()),
           .handle = request.handle,
           .match_bits = is_get ? 0 : request.match_bits,
           .length_bytes = request.payload_bytes},
          std::move(payload)};
}

inline std::optional<Message> reply_if_ping(const wire::Header& request) {
  if (request.type != wire::MessageType::get || request.portal != wire::ping_portal) return {};
  return response_to(request, wire::encode_ping_buffer({.entries = {{request.destination.nid}}}));
}

}  // namespace ulnet::fuzz
