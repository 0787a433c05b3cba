// Serves GET /metrics over HTTP, on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <ulnet/result.hpp>

namespace ulnet::lnetd {

class MetricsServer {
 public:
  // "192.0.2.1:9988" or "[::1]:9988".
  static Result<void> check_address(const std::string& address);
  static Result<std::unique_ptr<MetricsServer>> start(const std::string& address,
                                                      std::function<std::string()> metrics);
  virtual ~MetricsServer() = default;
};

}  // namespace ulnet::lnetd
