#pragma once

#include "tests/chaos/board.hpp"

namespace ulnet::chaos {

struct NodeSettings {
  std::size_t index = 0;
  std::string config_path, admin_path;
  std::uint64_t seed = 0;
  unsigned workers = 1;
  unsigned slowness = 1;  // Stretches the pauses between operations, and their timeouts.
  bool plants_bugs = false;
};

// Until SIGTERM, which stops the node with its traffic in flight.
void run_node(Board& board, const NodeSettings& settings);

}  // namespace ulnet::chaos
