#include "lnet/loop/environment.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <string>

namespace ulnet::core {
namespace {

constexpr int same_node_distance = 10;

int numa_distance_from_here(int device_node) {
  unsigned own_node = 0;
  if (::syscall(SYS_getcpu, nullptr, &own_node, nullptr) != 0) return same_node_distance;
  return numa_distance_in("/sys/devices/system/node", own_node, device_node);
}

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof bits) == 0) return bits;
  std::random_device device{"/dev/urandom"};  // Where a seccomp filter forbids that call.
  return std::uint64_t{device()} << 32 | device();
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
