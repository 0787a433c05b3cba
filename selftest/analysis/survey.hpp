// Accepting a fabric: a sweep of workloads over all nodes at once, and then each pair and each
// router by itself.
#pragma once

#include "selftest/analysis/techniques.hpp"

namespace ulnet::selftest {

inline constexpr std::size_t max_survey_pairs = 1 << 18;

struct SurveyPlan {
  std::vector<ProcessId> clients, servers;
  Workload workload{};  // Of a pair. Each step of the sweep takes as long.
  std::vector<std::uint32_t> sizes{}, concurrencies{};
  std::size_t parallel_pairs = 0;  // The most at once; 0 is all that share no node.
  double slow_share = 0.7;         // Of the typical pair's bandwidth.
};

Result<Survey> run_survey(Cluster& cluster, const SurveyPlan& plan, const StepListener& on_step);

// A pair may have been slowed by chance, or by the others of its round, so a slow one gets two more
// tries alone. Those tries can raise the typical rate, and so make further pairs slow.
Result<void> retry_slow_pairs(std::span<FlowResult> pairs, double slow_share,
                              const std::function<Result<FlowResult>(std::size_t)>& measure_alone);

// A node is at fault if most pairs into it, or most out of it, are slow. Other slow pairs are
// links.
std::vector<Finding> find_slow(std::span<const FlowResult> pairs, double slow_share);

}  // namespace ulnet::selftest
