#pragma once

#include "selftest/analysis/contest.hpp"

namespace ulnet::selftest {

// Our latency and bandwidth beside those of bare verbs, as perftest's programs measure them.
Result<void> measure_limits(const ContestRules& rules, double seconds, Comparison& results);

}  // namespace ulnet::selftest
