// The command line of the one-shot commands, checked.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "selftest/analysis/contest.hpp"

namespace ulnet::selftest {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

struct Options {
  std::string command;
  NodeSettings node;
  bool net_given = false;
  std::vector<unsigned> cpus;  // The client's and the server's, or none.
  Workload workload;
  std::optional<double> seconds, warmup_seconds;
  bool json = false;

  // run
  std::vector<std::string> from, to;
  bool force = false;

  // compare and techniques
  std::vector<std::string> variants, techniques;
  std::vector<std::uint32_t> sizes, fragment_counts;
  unsigned rounds = 10;
  bool unpaced = false;

  // serve
  bool until_eof = false;

  std::optional<unsigned> server_cpu() const {
    return cpus.empty() ? std::nullopt : std::optional{cpus[1]};
  }
};

// Or the exit status, once it has printed the help or what is wrong.
std::variant<Options, int> parse_options(const std::vector<std::string>& arguments);

}  // namespace ulnet::selftest
