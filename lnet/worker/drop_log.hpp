#pragma once

#include <array>

#include <ulnet/lnd/header.hpp>
#include <ulnet/portals.hpp>

namespace ulnet::core {

class Node;

enum class DropCause : std::uint8_t {
  no_match,
  wrong_node,
  late_response,
  broken_off,
  response_failed,
  fault_rule,
  bad_source,
  asymmetric_route,
  unprotected,
  unread_responses,
  no_room,
  not_a_router,
  no_way_on,
  forwarding_failed,
  next_hop_silent,
  destination_stalled,
};

// Tells why one worker drops messages: at most one line for each cause in each period.
class DropLog {
 public:
  static constexpr std::chrono::seconds period{10};

  explicit DropLog(Node& node) : node_(node) {}

  void add(const wire::Header& header, DropCause cause, TimePoint now);

 private:
  struct Tally {
    TimePoint next_line = TimePoint::min();
    std::uint64_t untold = 0;
  };

  Node& node_;
  std::array<Tally, static_cast<std::size_t>(DropCause::destination_stalled) + 1> tallies_;
};

}  // namespace ulnet::core
