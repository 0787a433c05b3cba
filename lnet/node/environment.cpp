#include "lnet/node/environment.hpp"

#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace ulnet::core {
namespace {

// A device whose place is unknown counts as near.
int numa_distance_from_here(int device_node) {
  constexpr int same_node = 10;
  unsigned own_node = 0;
  if (device_node < 0 || ::getcpu(nullptr, &own_node) != 0) return same_node;
  std::ifstream row{"/sys/devices/system/node/node" + std::to_string(own_node) + "/distance"};
  int distance = same_node;
  for (int node = 0; node <= device_node; ++node) row >> distance;
  return row ? distance : same_node;
}

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  ::arc4random_buf(&bits, sizeof bits);
  return bits;
}

}  // namespace

Environment Environment::of_this_machine() {
  return {.seed = random_bits(), .secrets = random_bits, .numa_distance = numa_distance_from_here};
}

}  // namespace ulnet::core
