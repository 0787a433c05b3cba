#include "selftest/analysis/thresholds.hpp"

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

namespace ulnet::selftest {
namespace {

// inline_threshold counts the header of a plain IMMEDIATE too.
constexpr std::uint64_t immediate_header_bytes = 120;

Result<std::vector<Contest>> hold_at_sizes(Arena& arena, Workload workload,
                                           std::initializer_list<std::uint32_t> sizes,
                                           Comparison& results) {
  std::vector<Contest> contests;
  workload.seconds /= static_cast<double>(sizes.size());
  for (const std::uint32_t size : sizes) {
    workload.size = size;
    auto contest = arena.hold(workload);
    if (!contest) return contest.error();
    contests.push_back(*contest);
    results.contests.push_back(*std::move(contest));
  }
  return contests;
}

std::uint64_t number_in(const std::map<std::string, std::string>& values, const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? 0 : parse_number<std::uint64_t>(found->second).value_or(0);
}

}  // namespace

Threshold crossover(const std::string& tunable, std::uint64_t present,
                    std::span<const Contest> contests, std::size_t variant, bool up_to) {
  // The boundary is the first size that goes to the way meant for large messages.
  std::optional<std::uint64_t> small_way_wins_at, large_way_wins_at;
  bool inconclusive = false;
  for (const Contest& contest : contests) {
    const auto& cpu = contest.variants.at(variant).client_cpu_ns_per_op;
    if (cpu && (!cpu->change || cpu->change->is_inconclusive())) inconclusive = true;
    if (!cpu || !cpu->change || !cpu->change->measurable) continue;
    if ((cpu->change->percent < 0) == up_to) {
      small_way_wins_at = contest.workload.size;
    } else if (!large_way_wins_at) {
      large_way_wins_at = contest.workload.size;
    }
  }
  const std::uint64_t shift = up_to ? 1 : 0;
  if (small_way_wins_at && large_way_wins_at && *small_way_wins_at > *large_way_wins_at) {
    return {tunable, present, "unchanged: the measurements conflict; give them more --seconds"};
  }
  const auto winner = [&](bool small_way) {
    return contests[0].variants[small_way == up_to ? variant : 0].name;
  };
  if (small_way_wins_at && *small_way_wins_at >= present + shift) {
    return {tunable, *small_way_wins_at + 1 - shift,
            fmt::format("{} still costs less at {} bytes", winner(true), *small_way_wins_at)};
  }
  if (large_way_wins_at && *large_way_wins_at < present + shift) {
    return {tunable, *large_way_wins_at - shift,
            fmt::format("{} already costs less at {} bytes", winner(false), *large_way_wins_at)};
  }
  return {tunable, present,
          small_way_wins_at || large_way_wins_at ? "unchanged: the measurements agree with it"
          : inconclusive ? "unchanged: inconclusive; give the measurements more --seconds"
                         : "unchanged: no measurable difference"};
}

Result<void> find_thresholds(const ContestRules& rules, double seconds, Comparison& results) {
  const auto present = resolve_tunables(rules.node);
  if (!present) return present.error();
  {
    Arena paths{
        rules,
        {send_path_variant("copy"), send_path_variant("chain"), send_path_variant("inline")}};
    const auto contests = hold_at_sizes(paths, {.concurrency = 8, .seconds = seconds * 0.7},
                                        {32, 112, 256, 512, 1024, 3976}, results);
    if (!contests) return contests.error();
    const std::uint64_t inline_bytes = number_in(paths.properties(0), "inline_threshold");
    if (inline_bytes >= immediate_header_bytes) {
      results.thresholds.push_back(
          crossover("inline_threshold", inline_bytes - immediate_header_bytes, *contests, 2, true));
      results.thresholds.back().value += immediate_header_bytes;
    }
    results.thresholds.push_back(
        crossover("chain_threshold", number_in(*present, "chain_threshold"), *contests, 1, false));
  }
  Arena bulk{rules,
             {{"bounce", {{"register_threshold", "2097152"}}},
              {"register", {{"register_threshold", "0"}}, "source_registrations"}}};
  const auto contests =
      hold_at_sizes(bulk, {.memory = MemoryKind::unregistered, .seconds = seconds * 0.3},
                    {16384, 131072, 1048576}, results);
  if (!contests) return contests.error();
  results.thresholds.push_back(crossover(
      "register_threshold", number_in(*present, "register_threshold"), *contests, 1, false));
  return {};
}

}  // namespace ulnet::selftest
