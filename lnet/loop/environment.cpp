#include "lnet/loop/environment.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace ulnet::core {
namespace {

constexpr int same_node_distance = 10;

int numa_distance_from_here(int device_node) {
  unsigned own_node = 0;
  if (::getcpu(nullptr, &own_node) != 0) return same_node_distance;
  return numa_distance_in("/sys/devices/system/node", own_node, device_node);
}

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  ::arc4random_buf(&bits, sizeof bits);
  return bits;
}

}  // namespace

// A row has a column for each node that exists, and their ids need not be consecutive.
int numa_distance_in(const std::string& nodes, unsigned own_node, int device_node) {
  const auto folder = [&](unsigned node) { return nodes + "/node" + std::to_string(node); };
  const auto exists = [&](unsigned node) { return ::access(folder(node).c_str(), F_OK) == 0; };
  if (device_node < 0 || !exists(device_node)) return same_node_distance;
  std::ifstream row{folder(own_node) + "/distance"};
  int distance = same_node_distance;
  for (int node = 0; node <= device_node; ++node) {
    if (exists(node)) row >> distance;
  }
  return row ? distance : same_node_distance;
}

Environment Environment::of_this_machine() {
  return {.seed = random_bits(), .secrets = random_bits, .numa_distance = numa_distance_from_here};
}

}  // namespace ulnet::core
