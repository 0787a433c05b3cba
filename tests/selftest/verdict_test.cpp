// What a comparison says when its interval holds zero.
#include <catch2/catch.hpp>

#include "selftest/analysis/statistics.hpp"
#include "selftest/analysis/thresholds.hpp"
#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

Change change_from_100(const std::array<double, 4>& after) {
  return paired_change(std::array{100.0, 100.0, 100.0, 100.0}, after).value();
}

TEST_CASE("an interval that could hide a notable change is inconclusive") {
  const Change noisy = change_from_100({70, 140, 80, 125});
  const Change level = change_from_100({99, 101, 100, 100});
  CHECK_THAT(change_text(noisy), Catch::StartsWith("inconclusive ["));
  CHECK_THAT(change_text(level), Catch::StartsWith("~ ["));
  CHECK_THAT(change_text(change_from_100({150, 250, 180, 220})), Catch::StartsWith("+"));

  const auto reason = [](const Change& change) {
    const Contest contest{
        .workload = {.size = 64},
        .variants = {{"copy"}, {.name = "chain", .client_cpu_ns_per_op = Figure{1, change}}}};
    const auto& [tunable, value, why] = crossover("threshold", 512, {&contest, 1}, 1, false);
    return why;
  };
  CHECK_THAT(reason(noisy), Catch::Contains("inconclusive"));
  CHECK_THAT(reason(level), Catch::Contains("no measurable difference"));
}

}  // namespace
}  // namespace ulnet::selftest
