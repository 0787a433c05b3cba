// The life of lnetd's node: start, reload, drain.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <ulnet/admin.hpp>

#include "selftest/service.hpp"

namespace ulnet::lnetd {

struct DaemonOptions {
  std::vector<std::string> config_paths;
  std::string admin_socket;  // Empty: none.
  std::string admin_group;
  std::string metrics_address;
  AdminOptions admin;
  NodeOptions node;  // Its log is set.
  std::chrono::seconds interface_wait{0};
  std::chrono::seconds drain_limit{10};
  ulnet::selftest::ServiceOptions selftest;
  bool check_only = false;
  bool lenient = false;
};

// Returns whether all went well. Call it before any thread is started: it blocks signals.
bool run_daemon(const DaemonOptions& options);

}  // namespace ulnet::lnetd
