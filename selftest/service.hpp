// The node's side of the selftest: it answers lst consoles and lnet-selftest on portals 50 to 54.
// Whoever can reach the node can then make it generate load.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include <ulnet/node.hpp>

namespace ulnet::selftest {

std::uint64_t half_of_physical_memory();

struct ServiceOptions {
  // An lst session ends after this long without a word from its console. 0 is never.
  std::chrono::seconds session_timeout{100};
  // For all the loads and targets that it runs. One that does not fit is refused.
  std::uint64_t max_memory_bytes = half_of_physical_memory();
};

// Serves until it is destroyed. The node's workers must turn on other threads all that time, as
// they do with `own_threads` on, and the node must outlive it.
class Service {
 public:
  static Result<std::unique_ptr<Service>> start(Node& node, const ServiceOptions& options = {});

  // Ends all load, and blocks until the node has released every buffer.
  virtual ~Service() = default;
};

}  // namespace ulnet::selftest
