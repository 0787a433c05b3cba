#include "selftest/report/results.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "selftest/wire/json.hpp"

namespace ulnet::selftest {

struct SavedHeading {
  unsigned format_version = 0;
  std::string kind;
};

BOOST_DESCRIBE_STRUCT(SavedHeading, (), (format_version, kind))
BOOST_DESCRIBE_STRUCT(RunSettings, (Workload),
                      (net, from, to, send_path, engine, wait, workers, cpus, options))
BOOST_DESCRIBE_STRUCT(Latency, (), (mean, min, p50, p90, p99, p999, max))
BOOST_DESCRIBE_STRUCT(CpuCost, (),
                      (ns_per_op, user_ns_per_op, system_ns_per_op, idle_poll_ns_per_op,
                       working_ns_per_op, cores, cycles_per_op, instructions_per_op,
                       counted_user_only, machine_ns_per_op, machine_softirq_ns_per_op,
                       seconds_per_gib, machine_seconds_per_gib))
BOOST_DESCRIBE_STRUCT(CpuTotals, (), (client, server))
BOOST_DESCRIBE_STRUCT(CpuCosts, (), (client, server))
BOOST_DESCRIBE_STRUCT(NodeResult, (),
                      (nid, role, kernel, host, failure, ops, ops_per_s, bytes_per_s, cpu, counters,
                       properties))
BOOST_DESCRIBE_STRUCT(FlowResult, (), (from, to, ops, errors, ops_per_s, bytes_per_s, error))
BOOST_DESCRIBE_STRUCT(Slice, (), (ops_per_s, client_cpu_ns_per_op, mean_latency_us))
BOOST_DESCRIBE_STRUCT(RunResult, (),
                      (format_version, kind, settings, where, interrupted, elapsed_s, ops, errors,
                       ops_per_s, bytes_per_s, latency_us, cpu_ns_per_op, cpu, payload_bytes_copied,
                       sends, invalidations, problems, nodes, flows, slices, latency_histogram_ns,
                       date, version))
BOOST_DESCRIBE_STRUCT(Change, (), (percent, low, high, measurable))
BOOST_DESCRIBE_STRUCT(Figure, (), (value, change))
BOOST_DESCRIBE_STRUCT(VariantResult, (),
                      (name, not_measured, client_cpu_ns_per_op, server_cpu_ns_per_op,
                       latency_p50_us, ops_per_s, counters_per_op))
BOOST_DESCRIBE_STRUCT(Contest, (), (technique, counter, workload, rounds, variants))
BOOST_DESCRIBE_STRUCT(Limit, (), (what, unit, tool, ours, theirs, note))
BOOST_DESCRIBE_STRUCT(Threshold, (), (tunable, value, reason))
BOOST_DESCRIBE_STRUCT(Comparison, (),
                      (format_version, kind, net, where, interrupted, contests, limits, thresholds,
                       date, version))
BOOST_DESCRIBE_STRUCT(Finding, (), (kind, from, to, share_of_typical, text))
BOOST_DESCRIBE_STRUCT(RouterResult, (),
                      (nid, other_nids, from_net, to_net, from, to, bytes_per_s, error,
                       forwarded_bytes, seconds_per_gib, working_seconds_per_gib))
BOOST_DESCRIBE_STRUCT(Survey, (),
                      (format_version, kind, where, interrupted, sweep, pair_workload, pairs,
                       findings, problems, routers, date, version))

namespace {

template <class Record>
Result<Results> read_results(std::string_view text) {
  auto record = json::read<Record>(text);
  if (!record) return record.error();
  return *std::move(record);
}

}  // namespace

std::span<const RunResult> runs_in(const Results& results) {
  if (const auto* run = std::get_if<RunResult>(&results)) return {run, 1};
  if (const auto* survey = std::get_if<Survey>(&results)) return survey->sweep;
  return {};
}

bool has_failed_node(const RunResult& run) {
  return std::ranges::any_of(run.nodes,
                             [](const NodeResult& node) { return !node.failure.empty(); });
}

std::vector<std::string> problems_in(const Results& results) {
  if (const auto* run = std::get_if<RunResult>(&results)) return run->problems;
  const auto* const survey = std::get_if<Survey>(&results);
  if (survey == nullptr) return {};
  std::vector<std::string> problems = survey->problems;
  for (const Finding& finding : survey->findings) problems.push_back(finding.text);
  if (survey->interrupted) problems.emplace_back(survey_was_interrupted);
  return problems;
}

void stamp(Results& results) {
  std::visit(
      [](auto& record) {
        record.date = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
        record.version = ULNET_VERSION;
      },
      results);
}

std::string stamp_text(const Results& results) {
  return std::visit(
      [](const auto& record) -> std::string {
        if (!record.date || !record.version) return {};
        return fmt::format("{}, with ulnet {}", *record.date, *record.version);
      },
      results);
}

std::string to_json(const Results& results) {
  return std::visit([](const auto& record) { return json::write(record) + '\n'; }, results);
}

Result<Results> results_from_json(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return fail(Errc::invalid_argument, "it is UTF-16: save it as UTF-8");
  }
  const auto heading = json::read<SavedHeading>(text);
  if (!heading) return heading.error();
  if (heading->format_version == 0) {
    return fail(Errc::invalid_argument, "no format_version: not results of lnet-selftest");
  }
  if (heading->format_version > results_format_version) {
    return fail(Errc::not_supported, "format_version {} needs a newer lnet-selftest",
                heading->format_version);
  }
  if (heading->kind == "run") return read_results<RunResult>(text);
  if (heading->kind == "survey") return read_results<Survey>(text);
  if (heading->kind == "compare" || heading->kind == "techniques") {
    return read_results<Comparison>(text);
  }
  return fail(Errc::invalid_argument, "unknown kind \"{}\"", heading->kind);
}

}  // namespace ulnet::selftest
