// The command line of the one-shot commands, checked.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "selftest/analysis/contest.hpp"
#include "selftest/system/exit_status.hpp"

namespace ulnet::selftest {

struct Options {
  std::string command;
  NodeSettings node;

  std::vector<unsigned> cpus;  // The client's and the server's, or none.
  Workload workload;
  std::optional<double> seconds, warmup_seconds;
  bool has_timeout = false;  // The workload's timeout was given, and is not the default.
  bool json = false, csv = false;
  std::vector<std::string> outputs;

  // run and survey
  std::vector<std::string> from, to;
  std::string distribution;
  bool force = false;
  Launcher launcher;
  std::string agent_interface, agent_config;

  // survey
  std::vector<std::uint32_t> concurrencies;
  unsigned parallel_pairs = 0;
  double slow_percent = 70;

  // report and diff
  std::vector<std::string> inputs;
  double tolerance_percent = 5;

  // compare and techniques
  std::vector<std::string> variants, techniques;
  std::vector<std::uint32_t> sizes, fragment_counts;
  unsigned rounds = 10;
  bool unpaced = false;

  // serve
  bool until_eof = false;
  bool is_private = false;

  std::optional<unsigned> server_cpu() const {
    return cpus.empty() ? std::nullopt : std::optional{cpus[1]};
  }
};

// Or the exit status, once it has printed the help or what is wrong.
std::variant<Options, int> parse_options(const std::vector<std::string>& arguments);

// The flags that set up a node, by themselves.
Result<NodeSettings> parse_node_flags(const std::vector<std::string>& arguments);

}  // namespace ulnet::selftest
