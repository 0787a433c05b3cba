// Where one way of sending starts to beat another on this RDMA device.
#pragma once

#include "selftest/analysis/contest.hpp"

namespace ulnet::selftest {

// Appends the contests, which belong to no technique, and the thresholds that follow from them.
Result<void> find_thresholds(const ContestRules& rules, double seconds, Comparison& results);

// The size from which `variant` should be used instead of the first, or with `up_to` the size up to
// which it should. The contests are in order of size. `present` moves only as far as a measurable
// difference in the sender's CPU pushes it.
Threshold crossover(const std::string& tunable, std::uint64_t present,
                    std::span<const Contest> contests, std::size_t variant, bool up_to);

}  // namespace ulnet::selftest
