// Pings and pushes that a caller waits for.
#pragma once

#include <ulnet/control/topology.hpp>

namespace ulnet::core {

class Node;

// Blocks. An error's text starts with "failed to ping NID: ".
Result<control::ProbeAnswer> send_probe(Node& node, const control::Probe& probe);

}  // namespace ulnet::core
