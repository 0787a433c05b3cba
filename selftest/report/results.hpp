// What the commands find. Each struct is also its own JSON, member for member, so a released name
// never changes; docs/selftest.md explains them. A figure that was not measured is null.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <ulnet/statistics.hpp>

#include "selftest/measure/histogram.hpp"
#include "selftest/wire/workload.hpp"

namespace ulnet::selftest {

inline constexpr unsigned results_format_version = 1;

struct RunSettings : Workload {
  std::string net{};
  std::vector<std::string> from{}, to{};
  std::optional<std::string> send_path{}, engine{};
  std::string wait{};
  unsigned workers = 1;
  std::vector<unsigned> cpus{};
  std::map<std::string, std::string> options{};
};

struct Latency {
  double mean = 0, min = 0, p50 = 0, p90 = 0, p99 = 0, p999 = 0, max = 0;
};

struct CpuCost {
  double ns_per_op = 0;  // Of the process: user plus system, or idle polling plus working.
  double user_ns_per_op = 0, system_ns_per_op = 0;
  double idle_poll_ns_per_op = 0, working_ns_per_op = 0;
  double cores = 0;
  std::optional<double> cycles_per_op{}, instructions_per_op{};
  bool counted_user_only = false;
  double machine_ns_per_op = 0, machine_softirq_ns_per_op = 0;
  std::optional<double> seconds_per_gib{}, machine_seconds_per_gib{};
};

struct CpuTotals {
  std::optional<double> client, server;
};

struct CpuCosts {
  std::optional<CpuCost> client, server;
};

struct NodeResult {
  std::string nid, role;
  bool kernel = false;
  std::string host{}, failure{};
  std::uint64_t ops = 0;
  double ops_per_s = 0, bytes_per_s = 0;
  std::optional<CpuCost> cpu{};
  Counters counters{};
  std::map<std::string, std::string> properties{};
};

struct FlowResult {
  std::string from, to;
  std::uint64_t ops = 0, errors = 0;
  double ops_per_s = 0, bytes_per_s = 0;
  std::string error{};
};

// A tenth of a run.
struct Slice {
  double ops_per_s = 0, client_cpu_ns_per_op = 0, mean_latency_us = 0;
};

struct RunResult {
  unsigned format_version = results_format_version;
  std::string kind = "run";
  RunSettings settings{};
  std::string where{};
  bool interrupted = false;
  double elapsed_s = 0;
  std::uint64_t ops = 0, errors = 0;
  double ops_per_s = 0, bytes_per_s = 0;
  std::optional<Latency> latency_us{};
  CpuTotals cpu_ns_per_op{};
  CpuCosts cpu{};
  std::optional<std::uint64_t> payload_bytes_copied{};
  std::optional<Counters> sends{}, invalidations{};
  std::vector<std::string> problems{};
  std::vector<NodeResult> nodes{};
  std::vector<FlowResult> flows{};
  std::vector<Slice> slices{};
  Buckets latency_histogram_ns{};
  // When the command ended, in UTC, and the release of its ulnet. Older results have neither.
  std::optional<std::string> date{}, version{};
};

// A change in per cent, with its 95% confidence interval.
struct Change {
  double percent = 0, low = 0, high = 0;
  bool measurable = false;  // The interval leaves out 0.

  // The smallest change that a comparison is meant to find.
  static constexpr double notable_percent = 5;
  // The interval holds 0, and also a notable change: it shows neither a difference nor its absence.
  bool is_inconclusive() const {
    return !measurable && (low < -notable_percent || high > notable_percent);
  }
};

// A geometric mean over the rounds.
struct Figure {
  double value = 0;
  std::optional<Change> change{};  // From the first variant.
};

struct VariantResult {
  std::string name;
  std::string not_measured{};  // Why there are no figures.
  std::optional<Figure> client_cpu_ns_per_op{}, server_cpu_ns_per_op{};  // Without idle polling.
  std::optional<Figure> latency_p50_us{}, ops_per_s{};
  std::map<std::string, double> counters_per_op{};  // Of both sides.
};

struct Contest {
  std::string technique{};  // If the variants are its switch, off and on.
  std::string counter{};    // The one that shows the technique at work.
  Workload workload{};      // Of one round.
  unsigned rounds = 0;
  std::vector<VariantResult> variants{};
};

struct Limit {
  std::string what, unit, tool;
  std::optional<double> ours{}, theirs{};
  std::string note{};
};

struct Threshold {
  std::string tunable;
  std::uint64_t value = 0;
  std::string reason{};
};

struct Comparison {
  unsigned format_version = results_format_version;
  std::string kind = "compare";  // Or "techniques".
  std::string net{}, where{};
  bool interrupted = false;
  std::vector<Contest> contests{};
  std::vector<Limit> limits{};
  std::vector<Threshold> thresholds{};
  std::optional<std::string> date{}, version{};
};

struct Finding {
  std::string kind;      // "node", "link", "router", "route" or "rail".
  std::string from, to;  // `to` is the other end of a link, or the gateway of a route.
  double share_of_typical = 0;
  std::string text{};
};

// One router in one direction, with the whole load of one pair.
struct RouterResult {
  std::string nid;                        // Its primary.
  std::vector<std::string> other_nids{};  // Under which the nodes' routes name it.
  std::string from_net{}, to_net{};
  std::string from{}, to{};  // The pair.
  double bytes_per_s = 0;
  std::string error{};
  // Of a ulnet router: all that it forwarded meanwhile, and the CPU of its process for that.
  std::optional<std::uint64_t> forwarded_bytes{};
  std::optional<double> seconds_per_gib{}, working_seconds_per_gib{};
};

struct Survey {
  unsigned format_version = results_format_version;
  std::string kind = "survey";
  std::string where{};
  bool interrupted = false;
  std::vector<RunResult> sweep{};
  Workload pair_workload{};
  std::vector<FlowResult> pairs{};
  std::vector<Finding> findings{};
  std::vector<std::string> problems{};
  std::vector<RouterResult> routers{};
  std::optional<std::string> date{}, version{};
};

inline constexpr std::string_view survey_was_interrupted =
    "The survey was interrupted, so its nodes and links are not judged.";

using Results = std::variant<RunResult, Comparison, Survey>;

std::span<const RunResult> runs_in(const Results& results);
bool has_failed_node(const RunResult& run);
// All that makes the command fail, a sentence each.
std::vector<std::string> problems_in(const Results& results);

// Gives new results the present date and this release's version.
void stamp(Results& results);
// "2027-01-31T09:30:00Z, with ulnet 0.2.0"; empty for results that have neither.
std::string stamp_text(const Results& results);

std::string to_json(const Results& results);
Result<Results> results_from_json(std::string_view text);

}  // namespace ulnet::selftest
