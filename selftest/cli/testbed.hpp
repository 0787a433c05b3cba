#pragma once

#include <map>
#include <memory>
#include <vector>

#include "selftest/cli/options.hpp"

namespace ulnet::selftest {

// The nodes that the flags name, or that are started for them, and a console that has met them.
class Testbed {
 public:
  // Without --from, the client is this process, or with `servers_are_clients` each server is.
  static Result<std::unique_ptr<Testbed>> set_up(const Options& options, bool servers_are_clients);
  ~Testbed();

  Cluster& cluster() { return *cluster_; }
  const std::vector<ProcessId>& clients() const { return clients_; }
  const std::vector<ProcessId>& servers() const { return servers_; }
  // A sentence for each process of ours that did not start, or has ended.
  std::vector<std::string> casualties();

 private:
  struct Process {
    std::string description;
    std::unique_ptr<Child> child;
    std::optional<ProcessId> node{};  // Once it serves.
    std::string key{};
  };

  Result<void> start_own_server(const Options& options);
  Result<void> find_nodes(const Options& options, bool servers_are_clients);
  Result<void> launch_agents(const Options& options, const NodeSettings& settings,
                             const std::vector<std::string>& hosts);
  Result<std::vector<ProcessId>> nodes_named(const std::vector<std::string>& names, Net net) const;
  void replace_own_agent(std::span<const ProcessId> nodes);

  std::map<std::string, Process> processes_;  // By host.
  std::vector<std::string> failed_starts_;
  std::unique_ptr<Console> console_;
  std::unique_ptr<Cluster> cluster_;
  std::vector<ProcessId> clients_, servers_;
};

}  // namespace ulnet::selftest
