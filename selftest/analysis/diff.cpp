#include "selftest/analysis/diff.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "selftest/analysis/statistics.hpp"

namespace ulnet::selftest {
namespace {

struct Metric {
  const char* name;
  bool more_is_better;
  double (*total)(const RunResult&);
  // How it varied during the run. Servers report no slices, and are taken to vary as clients do.
  double Slice::*scatter;
};

double working_ns(const std::optional<CpuCost>& cost) { return cost ? cost->working_ns_per_op : 0; }

constexpr Metric compared_metrics[] = {
    {"ops/s", true, [](const RunResult& run) { return run.ops_per_s; }, &Slice::ops_per_s},
    {"p50 us", false, [](const RunResult& run) { return run.latency_us ? run.latency_us->p50 : 0; },
     &Slice::mean_latency_us},
    {"client ns/op", false, [](const RunResult& run) { return working_ns(run.cpu.client); },
     &Slice::client_cpu_ns_per_op},
    {"server ns/op", false, [](const RunResult& run) { return working_ns(run.cpu.server); },
     &Slice::client_cpu_ns_per_op}};

// The run's total, with the scatter of its slices around it. Without any, it is taken as exact.
std::vector<double> samples_of(const RunResult& run, const Metric& metric) {
  std::vector<double> samples;
  for (const Slice& slice : run.slices) {
    if (slice.*metric.scatter > 0) samples.push_back(slice.*metric.scatter);
  }
  if (samples.size() < 2) samples = {1, 1};
  const double scale = metric.total(run) / geometric_mean(samples);
  for (double& sample : samples) sample *= scale;
  return samples;
}

std::string identity_of(const RunResult& run) {
  const RunSettings& settings = run.settings;
  std::string text = workload_text(settings);
  if (settings.rate != 0) text += fmt::format(", {}/s", settings.rate);
  if (settings.from.size() + settings.to.size() > 2) {
    text += fmt::format(", {} to {} nodes", settings.from.size(), settings.to.size());
  }
  return text;
}

void diff_runs(const RunResult& before, const RunResult& after, double tolerance, Diff& diff) {
  std::string label = identity_of(before);
  if (after.errors > before.errors) {
    diff.table.push_back({std::exchange(label, ""), "errors", std::to_string(before.errors),
                          std::to_string(after.errors), "", "REGRESSION"});
    diff.regressions.push_back(fmt::format("{}: {} errors", identity_of(before), after.errors));
  }
  for (const Metric& metric : compared_metrics) {
    const auto change = unpaired_change(samples_of(before, metric), samples_of(after, metric));
    if (!change) continue;
    const double least_gain = metric.more_is_better ? change->low : -change->high;
    const double most_gain = metric.more_is_better ? change->high : -change->low;
    const bool regressed = most_gain < -tolerance;
    diff.table.push_back({std::exchange(label, ""), metric.name, number_text(metric.total(before)),
                          number_text(metric.total(after)), change_text(*change),
                          regressed                ? "REGRESSION"
                          : least_gain > tolerance ? "better"
                                                   : ""});
    if (regressed)
      diff.regressions.push_back(
          fmt::format("{}: {} {}", identity_of(before), metric.name, change_text(*change)));
  }
}

void diff_surveys(const Survey& before, const Survey& after, Diff& diff) {
  for (const std::string& problem : after.problems) {
    if (std::ranges::count(before.problems, problem) == 0) diff.regressions.push_back(problem);
  }
  if (after.interrupted) diff.regressions.emplace_back("the later survey was interrupted");
  const auto check_count = [&](std::string_view what, std::size_t earlier, std::size_t later) {
    if (later >= earlier) return;
    diff.regressions.push_back(
        fmt::format("the later survey measured {} {}, and the earlier {}", later, what, earlier));
  };
  check_count("pairs", before.pairs.size(), after.pairs.size());
  check_count("directions of routers", before.routers.size(), after.routers.size());

  for (const Finding& finding : after.findings) {
    const bool known =
        std::any_of(before.findings.begin(), before.findings.end(), [&](const Finding& old) {
          const bool has_stopped = finding.share_of_typical == 0 && old.share_of_typical != 0;
          return old.kind == finding.kind && old.from == finding.from && old.to == finding.to &&
                 !has_stopped;
        });
    if (!known) diff.regressions.push_back(finding.text);
  }
}

}  // namespace

Result<Diff> diff_results(const Results& before, const Results& after, double tolerance_percent) {
  Diff diff{{{"workload", "figure", "before", "after", "change", "verdict"}}};
  std::map<std::string, const RunResult*> later;
  for (const RunResult& run : runs_in(after)) later[identity_of(run)] = &run;
  std::size_t matched = 0;
  for (const RunResult& run : runs_in(before)) {
    const auto found = later.find(identity_of(run));
    if (found == later.end()) {
      diff.table.push_back({identity_of(run), "not in the later results"});
      continue;
    }
    diff_runs(run, *found->second, tolerance_percent, diff);
    ++matched;
  }
  if (matched == 0) {
    return fail(Errc::invalid_argument,
                "the results have no workload in common; diff takes those of run and survey");
  }
  const auto* const earlier_survey = std::get_if<Survey>(&before);
  const auto* const later_survey = std::get_if<Survey>(&after);
  if (earlier_survey != nullptr && later_survey != nullptr)
    diff_surveys(*earlier_survey, *later_survey, diff);
  return diff;
}

}  // namespace ulnet::selftest
