// Whether two sets of measurements differ. Timings scatter by a factor, not by an amount, so all
// this works on logarithms. It gives nothing for fewer than two values, or for one of 0 or less.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "selftest/report/results.hpp"

namespace ulnet::selftest {

// For values taken side by side, a pair in each round: drift that hits both cancels.
std::optional<Change> paired_change(std::span<const double> before, std::span<const double> after);
// For values taken at different times (Welch's interval).
std::optional<Change> unpaired_change(std::span<const double> before,
                                      std::span<const double> after);

// These take one value too, and give 0 for none.
double geometric_mean(std::span<const double> values);
double median(std::vector<double> values);
// 0 if there are no values.
double upper_quartile(std::vector<double> values);

}  // namespace ulnet::selftest
