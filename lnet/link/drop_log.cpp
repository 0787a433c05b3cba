#include "lnet/link/drop_log.hpp"

namespace ulnet::core {
namespace {

std::string_view explain_drop(DropCause cause) {
  switch (cause) {
    case DropCause::no_match:
      return "no buffer takes it";
    case DropCause::wrong_node:
      return "it is meant for another node, or for this one before it restarted";
    case DropCause::late_response:
      return "its operation has ended";
    case DropCause::broken_off:
      return "its payload did not arrive whole";
    case DropCause::response_failed:
      return "it could not be sent";
    case DropCause::unreported_put_failed:
      return "it could not be sent, and has no event to say so";
    case DropCause::unreported_put_in_doubt:
      return "its connection broke, and it may not have arrived";
    case DropCause::fault_rule:
      return "a fault rule matches it";
    case DropCause::bad_source:
      return "its source is this node's own NID, or no NID";
    case DropCause::asymmetric_route:
      return "drop_asym_route is set, and it came through a node that is no gateway to its source";
    case DropCause::unprotected:
      return "it came in clear, in the name of a NID on a net with TLS";
    case DropCause::unread_responses:
      return "its sender has too many requests in progress, and does not read the responses";
    case DropCause::no_room:
      return "this node is out of memory, or knows as many peers as it may";
    case DropCause::not_a_router:
      return "it is for another node, and routing is off here";
    case DropCause::no_way_on:
      return "the destination is down, or there is no route to it";
    case DropCause::forwarding_failed:
      return "the connection to the next hop failed";
    case DropCause::next_hop_silent:
      return "it tests the route, and the next hop acknowledges nothing";
    case DropCause::destination_stalled:
      return "the destination has stopped taking messages";
  }
  return {};
}

std::string describe_message(const wire::Header& header) {
  constexpr std::array names{"an ACK", "a PUT", "a GET", "a REPLY"};
  std::string text = fmt::format("{} from {} to {}", names.at(static_cast<unsigned>(header.type)),
                                 header.source, header.destination);
  if (header.type == MessageType::put || header.type == MessageType::get) {
    text += fmt::format(" (portal {}, match bits {:#x}, {} bytes)", header.portal,
                        header.match_bits, header.payload_bytes + header.length_bytes);
  }
  return text;
}

}  // namespace

void DropLog::add(const wire::Header& header, DropCause cause, TimePoint now) {
  Tally& tally = tallies_[static_cast<std::size_t>(cause)];
  if (now < tally.next_line || runtime_.is_stopping()) {
    ++tally.untold;
    return;
  }
  tally.next_line = now + period;
  // Whoever timed out, cancelled, set a rule or stopped a peer expects these.
  const bool expected = cause == DropCause::late_response || cause == DropCause::fault_rule ||
                        cause == DropCause::unreported_put_in_doubt;
  if_memory_allows([&] {
    const std::uint64_t untold = std::exchange(tally.untold, 0);
    runtime_.log(expected ? LogLevel::info : LogLevel::warning, "dropped {}: {}{}",
                 describe_message(header), explain_drop(cause),
                 untold == 0 ? "" : fmt::format("; and {} more since the last such line", untold));
  });
}

}  // namespace ulnet::core
