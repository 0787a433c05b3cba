// Variants of a setting, each on a client and server of its own, that take turns at one workload.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "selftest/console/cluster.hpp"
#include "selftest/console/launcher.hpp"

namespace ulnet::selftest {

struct Variant {
  std::string name;
  // Tunables for both sides, and `memory`, `wait` and `work_ns`.
  Tunables settings{};
  // A counter that grows with each operation if the variant took effect.
  std::string proof{};
};

// "chain:send_path=chain,send_sge=4", or without the name.
Result<Variant> parse_variant(std::string_view text);
Variant send_path_variant(const std::string& path);
Result<void> apply_variant(const Variant& variant, NodeSettings& node, Workload& workload);

struct ContestRules {
  NodeSettings node{};
  std::optional<unsigned> server_cpu{};
  unsigned rounds = 10;
  // Each variant gets the same operations per second: the workload's rate, or else what all can
  // keep up. Otherwise each goes as fast as it can at the same concurrency.
  bool paced = true;
  double timeout_seconds = 5;
};

class Arena {
 public:
  // A variant that cannot start is not measured, and the contests say why.
  Arena(const ContestRules& rules, const std::vector<Variant>& variants);

  // `workload.seconds` is for all rounds of all variants. Fails if any operation does.
  Result<Contest> hold(const Workload& workload);
  Result<RunResult> run_alone(std::size_t variant, Workload workload);

  const std::string& where() const { return where_; }
  // Of a variant's client; empty if it did not start.
  std::map<std::string, std::string> properties(std::size_t variant) const;
  const std::string& failure(std::size_t variant) const { return entrants_[variant].failure; }
  Nid server_nid(std::size_t variant) const { return entrants_[variant].pair->server.nid; }

 private:
  struct Entrant {
    Variant variant;
    std::string failure{};
    std::optional<LocalPair> pair{};
    std::unique_ptr<Cluster> cluster{};
  };

  Result<std::vector<std::size_t>> qualify(Contest& contest);

  ContestRules rules_;
  std::vector<Entrant> entrants_;
  std::string where_;
};

}  // namespace ulnet::selftest
