#include "selftest/analysis/contest.hpp"

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <cmath>
#include <random>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "selftest/analysis/statistics.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

// Low enough that no variant falls behind, so that latency is not mostly queueing.
constexpr double paced_share_of_peak = 0.5;

std::map<std::string, double> counters_per_op(std::span<const RunResult> runs) {
  double ops = 0;
  for (const RunResult& run : runs) ops += static_cast<double>(run.ops);
  std::map<std::string, double> rates;
  for (const RunResult& run : runs) {
    for (const NodeResult& node : run.nodes) {
      for (const auto& [name, count] : node.counters) {
        if (count != 0 && ops > 0) rates[name] += static_cast<double>(count) / ops;
      }
    }
  }
  return rates;
}

std::string why_not_applied(const std::string& proof, const RunResult& run) {
  std::map<std::string, double> rates = counters_per_op({&run, 1});
  if (proof.empty() || rates[proof] >= 0.5) return {};
  if (!proof.starts_with("sends_")) return fmt::format("does not apply: {} stayed at 0", proof);
  if (rates["sends_rdma"] >= 0.5) return "does not apply: this size goes by RDMA write";
  if (rates["inline_too_large"] >= 0.5) return "does not apply: too large or too many fragments";
  if (rates["copies_too_many_fragments"] >= 0.5) return "does not apply: too many fragments";
  if (rates["copies_unregistered"] >= 0.5) return "does not apply: the memory is not registered";
  return "does not apply: the messages took another path";
}

std::optional<Figure> figure_of(std::span<const RunResult> runs,
                                std::span<const RunResult> baseline,
                                double (*measure)(const RunResult&)) {
  const auto values_of = [&](std::span<const RunResult> some) {
    std::vector<double> values;
    for (const RunResult& run : some) values.push_back(measure(run));
    return values;
  };
  const std::vector<double> values = values_of(runs);
  if (values.empty() || *std::min_element(values.begin(), values.end()) <= 0) return std::nullopt;
  return Figure{geometric_mean(values), paired_change(values_of(baseline), values)};
}

void fill_figures(VariantResult& result, std::span<const RunResult> runs,
                  std::span<const RunResult> baseline) {
  result.client_cpu_ns_per_op = figure_of(runs, baseline, [](const RunResult& run) {
    return run.cpu.client.value_or(CpuCost{}).working_ns_per_op;
  });
  result.server_cpu_ns_per_op = figure_of(runs, baseline, [](const RunResult& run) {
    return run.cpu.server.value_or(CpuCost{}).working_ns_per_op;
  });
  result.latency_p50_us = figure_of(
      runs, baseline, [](const RunResult& run) { return run.latency_us.value_or(Latency{}).p50; });
  result.ops_per_s = figure_of(runs, baseline, [](const RunResult& run) { return run.ops_per_s; });
  result.counters_per_op = counters_per_op(runs);
}

}  // namespace

Result<Variant> parse_variant(std::string_view text) {
  const std::size_t colon = text.find(':');
  const bool named = colon != std::string_view::npos && colon < text.find('=');
  Variant variant{std::string{named ? text.substr(0, colon) : text}};
  const std::string_view list = named ? text.substr(colon + 1) : text;
  std::vector<std::string> items;
  if (!list.empty()) boost::split(items, list, [](char letter) { return letter == ','; });
  for (const std::string& item : items) {
    const std::size_t equals = item.find('=');
    if (equals == std::string::npos || equals == 0) {
      return fail(Errc::invalid_argument, "\"{}\" is not a variant: write [NAME:]KEY=VALUE,...",
                  text);
    }
    variant.settings[item.substr(0, equals)] = item.substr(equals + 1);
  }
  const auto path = variant.settings.find("send_path");
  if (path != variant.settings.end() && path->second != "auto")
    variant.proof = "sends_" + path->second;
  return variant;
}

Variant send_path_variant(const std::string& path) {
  return {path, {{"send_path", path}}, "sends_" + path};
}

Result<void> apply_variant(const Variant& variant, NodeSettings& node, Workload& workload) {
  for (const auto& [key, value] : variant.settings) {
    const auto set = [](auto& setting, const auto& parsed) {
      if (parsed) setting = *parsed;
      return parsed.has_value();
    };
    const bool valid = key == "memory" ? set(workload.memory, from_name<MemoryKind>(value))
                       : key == "wait" ? set(node.wait, wait_from_name(value))
                       : key == "work_ns"
                           ? set(workload.work_ns, parse_number<std::uint32_t>(value))
                           : set(node.tunables[key], std::optional{value});
    if (!valid) return fail(Errc::invalid_argument, "\"{}\" is not a value of {}", value, key);
  }
  return {};
}

Arena::Arena(const ContestRules& rules, const std::vector<Variant>& variants) : rules_(rules) {
  for (const Variant& variant : variants) {
    Entrant& entrant = entrants_.emplace_back(Entrant{variant});
    NodeSettings settings = rules.node;
    Workload unused;
    const Result<void> applied = apply_variant(variant, settings, unused);
    auto pair = applied ? LocalPair::start(settings, rules.server_cpu) : applied.error();
    if (!pair) {
      entrant.failure = pair.error().message();
      continue;
    }
    entrant.pair = *std::move(pair);
    entrant.cluster =
        std::make_unique<Cluster>(*entrant.pair->client, from_seconds(rules.timeout_seconds));
    entrant.cluster->enrol(std::array{entrant.pair->client->id(), entrant.pair->server});
  }
}

std::map<std::string, std::string> Arena::properties(std::size_t variant) const {
  const Entrant& entrant = entrants_[variant];
  if (!entrant.pair) return {};
  return entrant.cluster->member(entrant.pair->client->id()).info.interfaces.at(0).properties;
}

Result<RunResult> Arena::run_alone(std::size_t variant, Workload workload) {
  Entrant& entrant = entrants_[variant];
  if (!entrant.pair) return Error{Errc::not_supported, entrant.failure};
  NodeSettings unused;
  if (auto applied = apply_variant(entrant.variant, unused, workload); !applied)
    return applied.error();
  workload.timeout_seconds = rules_.timeout_seconds;
  workload.warmup_seconds = std::min(workload.seconds / 8, 0.2);
  const Assignment assignment{entrant.pair->client->id(), {entrant.pair->server}};
  auto run = entrant.cluster->run(workload, {&assignment, 1});
  if (!run) return run;
  if (run->interrupted) return fail(Errc::cancelled, "interrupted");
  if (run->errors != 0)
    return fail(Errc::io_error, "{}: {}", entrant.variant.name, run->problems.at(0));
  where_ = run->where;
  return run;
}

// A run at full speed shows which variants take effect, and what rate all of those can keep up.
Result<std::vector<std::size_t>> Arena::qualify(Contest& contest) {
  std::vector<std::size_t> qualified;
  Workload full_speed = contest.workload;
  full_speed.rate = 0;
  double slowest = max_rate;
  for (std::size_t index = 0; index < entrants_.size(); ++index) {
    const Entrant& entrant = entrants_[index];
    VariantResult& result = contest.variants.emplace_back(VariantResult{entrant.variant.name});
    if (!entrant.pair) {
      result.not_measured = "unavailable: " + entrant.failure;
      continue;
    }
    const auto run = run_alone(index, full_speed);
    if (!run) return run.error();
    result.not_measured = why_not_applied(entrant.variant.proof, *run);
    if (!result.not_measured.empty()) continue;
    qualified.push_back(index);
    slowest = std::min(slowest, run->ops_per_s);
  }
  if (rules_.paced && contest.workload.rate == 0 && !qualified.empty()) {
    contest.workload.rate = std::max(1.0, std::round(slowest * paced_share_of_peak));
  }
  return qualified;
}

Result<Contest> Arena::hold(const Workload& workload) {
  Contest contest{.workload = workload, .rounds = rules_.rounds};
  contest.workload.seconds /= (rules_.rounds + 1.0) * static_cast<double>(entrants_.size());
  const auto qualified = qualify(contest);
  if (!qualified) return qualified.error();

  std::vector<std::vector<RunResult>> runs(entrants_.size());
  std::vector<std::size_t> order = *qualified;
  std::mt19937 random{std::random_device{}()};
  for (unsigned round = 0; round < rules_.rounds; ++round) {
    // Each order is followed by its mirror image, which cancels a steady drift.
    if (round % 2 == 0) std::shuffle(order.begin(), order.end(), random);
    if (round % 2 == 1) std::reverse(order.begin(), order.end());
    for (const std::size_t index : order) {
      auto run = run_alone(index, contest.workload);
      if (!run) return run.error();
      runs[index].push_back(*std::move(run));
    }
  }
  for (const std::size_t index : *qualified) {
    fill_figures(contest.variants[index], runs[index],
                 index == 0 ? std::span<const RunResult>{} : runs[0]);
  }
  return contest;
}

}  // namespace ulnet::selftest
