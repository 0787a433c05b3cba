#pragma once

#include <memory>
#include <vector>

#include "selftest/cli/options.hpp"

namespace ulnet::selftest {

// The nodes that the flags name, or that are started for them, and a console that has met them.
class Testbed {
 public:
  static Result<std::unique_ptr<Testbed>> set_up(const Options& options);

  Cluster& cluster() { return *cluster_; }
  const std::vector<ProcessId>& clients() const { return clients_; }
  const std::vector<ProcessId>& servers() const { return servers_; }
  // Of the processes that we started and that have ended.
  std::vector<std::string> obituaries();

 private:
  Result<void> start_own_server(const Options& options);
  Result<void> find_nodes(const Options& options);

  // Destroyed bottom up: sessions end, then our node, then the processes.
  std::map<ProcessId, std::unique_ptr<Child>> processes_;
  std::unique_ptr<LocalNode> console_;
  std::unique_ptr<Cluster> cluster_;
  std::vector<ProcessId> clients_, servers_;
};

}  // namespace ulnet::selftest
