// The drivers' techniques, each as a switch with a workload that shows it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "selftest/analysis/contest.hpp"

namespace ulnet::selftest {

struct Technique {
  std::string name;  // Also the driver's property, if that has one, which says if it is available.
  Variant off, on;   // Nameless if it cannot be measured here.
  Workload workload{};
  std::string counter{};
  bool needs_bursts = false;  // It acts on batches, which a steady rate does not make.
};

std::vector<Technique> techniques_of(NetType net);

// Hears what is being measured now, and how far all is, from 0 to 1.
using StepListener = std::function<void(const std::string& step, double fraction)>;

// Appends a contest for each. An interrupt leaves those that were complete.
Result<void> measure_techniques(const ContestRules& rules, const std::vector<Technique>& techniques,
                                double seconds_each, Comparison& results,
                                const StepListener& on_step);

// All techniques, and on RDMA the thresholds and the device's limits too.
Result<void> examine_device(const ContestRules& rules, double seconds, Comparison& results,
                            const StepListener& on_step);

}  // namespace ulnet::selftest
