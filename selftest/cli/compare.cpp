#include <algorithm>

#include <ulnet/support/format.hpp>

#include "selftest/analysis/techniques.hpp"
#include "selftest/cli/commands.hpp"
#include "selftest/cli/output.hpp"
#include "selftest/report/table.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::size_t max_variants = 16;

ContestRules rules_of(const Options& options) {
  return {options.node, options.server_cpu(), options.rounds, !options.unpaced,
          options.workload.timeout_seconds};
}

double seconds_each(const Options& options, std::size_t contests) {
  const auto count = static_cast<double>(contests);
  return options.seconds.value_or(std::min(5 * count, 60.0)) / count;
}

Result<std::vector<Variant>> variants_of(const Options& options) {
  if (options.variants.empty() && options.node.is_rdma()) {
    return std::vector{send_path_variant("copy"), send_path_variant("chain"),
                       send_path_variant("inline")};
  }
  if (options.variants.empty() && options.node.is_shm()) {
    return std::vector<Variant>{{"buffers", {{"one_copy", "0"}}},
                                {"one-copy", {{"one_copy", "1"}}}};
  }
  if (options.variants.empty() && options.node.net.type == NetType::ofi) {
    return fail(Errc::invalid_argument, "on ofi, name what to compare with --variant");
  }
  if (options.variants.empty()) {
    return std::vector<Variant>{{"epoll", {{"engine", "epoll"}}}, {"uring", {{"engine", "uring"}}}};
  }
  if (options.variants.size() > max_variants) {
    return fail(Errc::invalid_argument, "compare takes at most {} variants", max_variants);
  }
  std::vector<Variant> variants;
  if (options.variants.size() == 1) variants.push_back({"default"});
  for (const std::string& text : options.variants) {
    const auto variant = parse_variant(text);
    if (!variant) return variant.error();
    NodeSettings node = options.node;
    Workload workload;
    if (auto applied = apply_variant(*variant, node, workload); !applied) return applied.error();
    if (auto resolved = resolve_tunables(node); !resolved) return resolved.error();
    if (auto valid = validate(workload); !valid) return valid.error();
    variants.push_back(*variant);
  }
  return variants;
}

Result<std::vector<Workload>> grid_of(const Options& options) {
  const bool send_paths = options.variants.empty() && options.node.is_rdma();
  std::vector<std::uint32_t> sizes = options.sizes, fragment_counts = options.fragment_counts;
  if (sizes.empty() && options.variants.empty() && options.node.is_shm())
    sizes = {64 << 10, 1 << 20};
  if (sizes.empty()) sizes = send_paths ? std::vector{64U, 256U, 1024U, 3976U} : std::vector{8U};
  if (fragment_counts.empty()) fragment_counts = send_paths ? std::vector{1U, 4U} : std::vector{1U};
  std::vector<Workload> grid;
  for (const std::uint32_t size : sizes) {
    for (const std::uint32_t fragments : fragment_counts) {
      Workload& workload = grid.emplace_back(options.workload);
      workload.size = size;
      workload.fragments = fragments;
      if (auto valid = validate(workload); !valid) return valid.error();
    }
  }
  return grid;
}

Result<void> compare_variants(const Options& options, Comparison& results, ProgressBar& bar) {
  const auto grid = grid_of(options);
  if (!grid) return grid.error();
  const auto variants = variants_of(options);
  if (!variants) return variants.error();
  Arena arena{rules_of(options), *variants};
  if (!arena.failure(0).empty()) return Error{Errc::io_error, arena.failure(0)};
  for (Workload workload : *grid) {
    bar.show(workload_text(workload),
             static_cast<double>(results.contests.size()) / static_cast<double>(grid->size()));
    workload.seconds = seconds_each(options, grid->size());
    auto contest = arena.hold(workload);
    if (!contest) return contest.error();
    results.contests.push_back(*std::move(contest));
    results.where = arena.where();
  }
  return {};
}

Result<void> compare_techniques(const Options& options, Comparison& results, ProgressBar& bar) {
  const std::vector<Technique> known = techniques_of(options.node.net.type);
  std::vector<Technique> chosen;
  for (const std::string& name : options.techniques) {
    const std::size_t before = chosen.size();
    std::string names;
    for (const Technique& technique : known) {
      if (name == "all" || name == technique.name) chosen.push_back(technique);
      names += technique.name + ", ";
    }
    if (chosen.size() != before) continue;
    return fail(Errc::invalid_argument, "{} has no technique \"{}\": use {}or all",
                options.node.net, name, names);
  }
  return measure_techniques(rules_of(options), chosen, seconds_each(options, chosen.size()),
                            results,
                            [&](const std::string& step, double done) { bar.show(step, done); });
}

// What was complete before a failure or an interrupt is still shown.
int conclude(const Options& options, Comparison& results, const Result<void>& outcome) {
  results.net = to_string(options.node.net);
  results.interrupted = stop_requested();
  const int status = results.contests.empty() ? exit_failure : present(options, results);
  return outcome ? status : complain(outcome.error());
}

}  // namespace

int compare_command(const Options& options) {
  Comparison results;
  ProgressBar bar;
  const auto outcome = options.techniques.empty() ? compare_variants(options, results, bar)
                                                  : compare_techniques(options, results, bar);
  bar.clear();
  return conclude(options, results, outcome);
}

int techniques_command(const Options& options) {
  Comparison results{.kind = "techniques"};
  ProgressBar bar;
  const auto outcome =
      examine_device(rules_of(options), options.seconds.value_or(options.node.is_rdma() ? 90 : 15),
                     results, [&](const std::string& step, double done) { bar.show(step, done); });
  bar.clear();
  return conclude(options, results, outcome);
}

}  // namespace ulnet::selftest
