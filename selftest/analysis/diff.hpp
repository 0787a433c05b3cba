// Whether later results are worse than earlier ones.
#pragma once

#include "selftest/report/table.hpp"

namespace ulnet::selftest {

struct Diff {
  Table table;
  std::vector<std::string> regressions{};
};

// Runs are matched by workload and by the numbers of nodes; it fails if none match. A figure has
// regressed if even the kind end of its confidence interval is worse by more than the tolerance.
Result<Diff> diff_results(const Results& before, const Results& after, double tolerance_percent);

}  // namespace ulnet::selftest
