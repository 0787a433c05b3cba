#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <ulnet/portals.hpp>

namespace ulnet::core {

// All that the core asks of the machine, so that a simulator can stand in for it.
struct Environment {
  static Environment of_this_machine();

  std::function<TimePoint()> clock{};  // Empty: the steady clock. A node with one never sleeps.
  std::uint64_t seed = 0;
  // What no peer can predict. Empty: numbers that follow from the seed.
  std::function<std::uint64_t()> secrets{};
  // From the calling thread to a device on this NUMA node, which may be -1.
  std::function<int(int)> numa_distance = [](int) { return 0; };
  // Told whenever a worker that may be waiting has something to do.
  std::function<void(unsigned worker)> on_wake{};
  // How many peers may be added before the node looks for those that it can forget.
  std::size_t growth_between_sweeps = 1024;
};

// By `nodes`, sysfs's folder of NUMA nodes. A device whose place is unknown counts as near.
int numa_distance_in(const std::string& nodes, unsigned own_node, int device_node);

}  // namespace ulnet::core
