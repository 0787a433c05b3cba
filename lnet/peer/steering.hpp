// What an operation may ask of the choice of its path.
#pragma once

#include <ulnet/nid.hpp>

namespace ulnet::core {

// Which of the target's NIDs may stand in for the one that was named.
enum class Reach : std::uint8_t { any_nid, same_net, same_nid };

// Narrows the routes that an operation may take. The wildcard is no condition.
struct Steering {
  Nid through{}, avoid{};  // Gateways.
  bool other_nid = false;  // Any NID of the peer but the one that is named.
};

}  // namespace ulnet::core
