#include <linux/perf_event.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <fstream>
#include <iterator>
#include <random>
#include <thread>

#include "selftest/analysis/statistics.hpp"
#include "selftest/analysis/thresholds.hpp"
#include "selftest/measure/meter.hpp"

namespace ulnet::selftest {
namespace {

void spend_cpu_ns(std::uint64_t amount) {
  const std::uint64_t end = process_cpu_ns() + amount;
  while (process_cpu_ns() < end) continue;
}

double cpu_ns_by_proc() {
  std::ifstream file{"/proc/self/stat"};
  const std::vector<std::string> fields{std::istream_iterator<std::string>{file}, {}};
  return (std::stod(fields.at(13)) + std::stod(fields.at(14))) * 1e9 /
         static_cast<double>(::sysconf(_SC_CLK_TCK));
}

TEST_CASE("a histogram keeps every value to within 0.4%") {
  for (std::uint64_t ns = 1; ns < 1UL << 40; ns += ns / 7 + 1) {
    Histogram histogram;
    histogram.add(ns);
    REQUIRE(histogram.quantile_ns(0.5) == Approx(ns).epsilon(0.004));
  }
}

TEST_CASE("merged histograms give the percentiles of all their samples") {
  Histogram fast, slow, merged;
  for (std::uint64_t ns = 1; ns <= 990; ++ns) fast.add(ns * 10);
  slow.add(1'000'000, 9);
  slow.add(~0UL);
  merged.merge(fast.buckets());
  merged.merge(slow.buckets());
  CHECK(merged.count() == 1000);
  CHECK(merged.quantile_ns(0) == 10);
  CHECK(merged.quantile_ns(0.5) == Approx(5000).epsilon(0.004));
  CHECK(merged.quantile_ns(0.99) == Approx(9900).epsilon(0.004));
  CHECK(merged.quantile_ns(0.991) == Approx(1e6).epsilon(0.004));
  CHECK(merged.quantile_ns(1) == Approx(1UL << 40).epsilon(0.004));
}

TEST_CASE("a paired interval is Student's") {
  // Log ratios of 0.1, 0.2 and 0.3; t is 4.3027 with two degrees of freedom.
  const auto change =
      paired_change(std::array{1.0, 10.0, 100.0},
                    std::array{std::exp(0.1), 10 * std::exp(0.2), 100 * std::exp(0.3)});
  REQUIRE(change);
  CHECK(change->percent == Approx(22.140).margin(0.01));
  CHECK(change->low == Approx(-4.726).margin(0.01));
  CHECK(change->high == Approx(56.583).margin(0.01));
  CHECK_FALSE(change->measurable);
  CHECK_FALSE(paired_change(std::array{1.0}, std::array{2.0}));
  CHECK_FALSE(paired_change(std::array{1.0, 0.0}, std::array{2.0, 2.0}));
  CHECK_FALSE(unpaired_change(std::array{2.0, 2.0}, std::array{2.0, 2.0})->measurable);
}

TEST_CASE("intervals err one time in twenty, and find 3% under drift when paired") {
  std::mt19937 random{11};
  std::lognormal_distribution noise{0.0, 0.01}, drift{0.0, 0.2};
  int paired_alarms = 0, unpaired_alarms = 0, found = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<double> base, same, dearer, elsewhen;
    for (int round = 0; round < 10; ++round) {
      const double level = drift(random);
      base.push_back(level * noise(random));
      same.push_back(level * noise(random));
      dearer.push_back(level * noise(random) * 1.03);
      elsewhen.push_back(drift(random));
    }
    paired_alarms += paired_change(base, same)->measurable ? 1 : 0;
    unpaired_alarms += unpaired_change(base, elsewhen)->measurable ? 1 : 0;
    found += paired_change(base, dearer)->measurable ? 1 : 0;
  }
  CHECK(paired_alarms == Approx(50).margin(20));
  CHECK(unpaired_alarms == Approx(50).margin(20));
  CHECK(found > 990);
}

TEST_CASE("a threshold moves only as far as the evidence pushes it") {
  const auto threshold = [](std::array<double, 3> percents, bool up_to) {
    std::vector<Contest> contests;
    for (const std::uint32_t size : {64, 512, 2048}) {
      const double percent = percents[contests.size()];
      const Figure cpu{1, Change{.percent = percent, .measurable = percent != 0}};
      contests.push_back({.workload = {.size = size},
                          .variants = {{"copy"}, {.name = "other", .client_cpu_ns_per_op = cpu}}});
    }
    return crossover("threshold", 512, contests, 1, up_to).value;
  };
  CHECK(threshold({0, 0, 0}, false) == 512);
  CHECK(threshold({5, -5, -9}, false) == 512);
  CHECK(threshold({5, 5, -9}, false) == 513);
  CHECK(threshold({-5, 0, -9}, false) == 64);
  CHECK(threshold({-5, 0, 9}, false) == 512);
  CHECK(threshold({-5, -5, -5}, true) == 2048);
  CHECK(threshold({-5, 5, 5}, true) == 511);
}

TEST_CASE("the meter agrees with the kernel's accounting, over all threads") {
  const auto node = Node::create({});
  REQUIRE(node);
  const double before = cpu_ns_by_proc();
  const Meter meter{**node};
  std::thread{spend_cpu_ns, 300'000'000}.join();
  spend_cpu_ns(300'000'000);
  const Usage usage = meter.read();
  CHECK(usage.user_ns + usage.system_ns == Approx(cpu_ns_by_proc() - before).epsilon(0.05));
  CHECK(usage.machine_ns > 300'000'000);
}

TEST_CASE("a perf counter counts, and is absent where the event is") {
  CHECK_FALSE(PerfCounter{PERF_TYPE_SOFTWARE, 1000}.read());
  // Virtual machines lack the hardware events, and containers may forbid all.
  const PerfCounter clock{PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK};
  spend_cpu_ns(50'000'000);
  if (!clock.read()) WARN("perf_event_open is not allowed here");
  if (clock.read()) CHECK(*clock.read() > 45'000'000);
}

}  // namespace
}  // namespace ulnet::selftest
