// The node's side of the selftest, on portals 50 to 55.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include <ulnet/node.hpp>

namespace ulnet::selftest {

std::uint64_t half_of_physical_memory();

struct ServiceOptions {
  // An lst session ends after this long without a word from its console. 0 is never.
  std::chrono::seconds session_timeout{100};
  // For all the loads and targets that it runs. One that does not fit is refused.
  std::uint64_t max_memory_bytes = half_of_physical_memory();
  // Whoever can reach the node can make it generate load. If this is off, only a console on the
  // node's own host can.
  bool is_public = true;
};

// Serves until it is stopped. The node's workers must turn on other threads all that time, as they
// do with `own_threads` on, and the node must outlive it.
class Service {
 public:
  // The name under which lnet-selftest expects answer_console() on the admin socket.
  static const char* const admin_command;

  static Result<std::unique_ptr<Service>> start(Node& node, const ServiceOptions& options = {});
  // Stops the service first.
  virtual ~Service() = default;

  // Blocks. Carries out a request of a console on this host. Several threads may call at once.
  virtual Result<std::string> answer_console(const std::string& request) = 0;
  // Ends all load and all requests, and blocks until the node has released every buffer.
  virtual void stop() = 0;
};

}  // namespace ulnet::selftest
