#include "selftest/report/text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

std::string nodes_text(const std::vector<std::string>& nids) {
  return nids.size() == 1 ? nids[0] : fmt::format("{} nodes", nids.size());
}

std::string counts_text(const Counters& counts) {
  std::vector<std::string> items;
  for (const auto& [name, count] : counts)
    items.push_back(number_text(static_cast<double>(count)) + " " + name);
  return fmt::to_string(fmt::join(items, ", "));
}

std::string describe_results(const RunResult& run, const std::string& stamp) {
  const RunSettings& settings = run.settings;
  Table facts{{"test", fmt::format("{}, from {} to {}", workload_text(settings),
                                   nodes_text(settings.from), nodes_text(settings.to))},
              {"ran on", run.where + (settings.engine ? "; engine " + *settings.engine : "")},
              {"operations",
               fmt::format("{} in {:.2f} s, {} errors{}", number_text(static_cast<double>(run.ops)),
                           run.elapsed_s, run.errors, run.interrupted ? ", interrupted" : "")},
              {"rate", number_text(run.ops_per_s) + " ops/s"}};
  if (settings.rate != 0) {
    facts.back()[1] += fmt::format(
        " ({} asked for)", number_text(settings.rate * static_cast<double>(settings.from.size())));
  }
  if (!stamp.empty()) facts.insert(facts.begin() + 2, {"date", stamp});
  if (settings.size != 0) facts.push_back({"bandwidth", bandwidth_text(run.bytes_per_s)});
  if (const auto& latency = run.latency_us) {
    facts.push_back(
        {"latency, us",
         fmt::format("p50 {}, p90 {}, p99 {}, p99.9 {}, max {}", number_text(latency->p50),
                     number_text(latency->p90), number_text(latency->p99),
                     number_text(latency->p999), number_text(latency->max))});
  }
  if (run.payload_bytes_copied) {
    facts.push_back({"copied", number_text(static_cast<double>(*run.payload_bytes_copied)) +
                                   " payload bytes, by the sending driver"});
  }
  if (run.sends) facts.push_back({"sends", counts_text(*run.sends)});
  if (run.invalidations) facts.push_back({"invalidations", counts_text(*run.invalidations)});
  std::string text = to_text(facts);
  if (run.cpu.client || run.cpu.server) text += '\n' + to_text(cpu_table(run));
  if (run.nodes.size() > 2) text += '\n' + to_text(node_table(run));
  return text;
}

std::string describe_results(const Comparison& comparison, const std::string& stamp) {
  std::string text = place_and_time(comparison.where, stamp) + '\n';
  if (comparison.interrupted) text += "The comparison was interrupted.\n";
  if (const Table table = technique_table(comparison); table.size() > 1) {
    text += "\nEach technique on against off, in alternating rounds of put:\n\n" + to_text(table);
  }
  const auto plain = std::find_if(comparison.contests.begin(), comparison.contests.end(),
                                  [](const Contest& contest) { return contest.technique.empty(); });
  if (plain != comparison.contests.end()) {
    text +=
        fmt::format("\nEach variant against the first, in {} alternating rounds of {}, {}:\n\n{}",
                    plain->rounds, name_of(plain->workload.test),
                    plain->workload.rate == 0 ? "as fast as each goes" : "at equal load",
                    to_text(contest_table(comparison)));
  }
  text += fmt::format("\n{}\nCPU is per operation, without idle polling.\n", change_legend);
  if (!comparison.limits.empty()) text += '\n' + to_text(limit_table(comparison));
  if (!comparison.thresholds.empty()) {
    text += fmt::format("\nThresholds for this device, for its interface in the config:\n\n{}\n",
                        fmt::join(threshold_lines(comparison), "\n"));
  }
  return text;
}

// For a survey that has no findings.
std::string routers_verdict(const Survey& survey) {
  std::map<std::pair<std::string, std::string>, std::size_t> counts;
  for (const RouterResult& router : survey.routers) ++counts[{router.from_net, router.to_net}];
  for (const auto& [nets, count] : counts) {
    if (count > 1) continue;
    return fmt::format("The one router between {} and {} has no other to be compared with.\n",
                       printable(nets.first), printable(nets.second));
  }
  if (!counts.empty()) return "No slow router.\n";
  const bool spans_nets = std::ranges::any_of(survey.pairs, [](const FlowResult& pair) {
    return pair.from.substr(pair.from.find('@') + 1) != pair.to.substr(pair.to.find('@') + 1);
  });
  return spans_nets ? "No router was measured: that needs a ulnet node, or the console, on one of "
                      "the nets, with routes to the other.\n"
                    : "";
}

std::string describe_results(const Survey& survey, const std::string& stamp) {
  std::string text = place_and_time(survey.where, stamp) + '\n';
  if (!survey.sweep.empty()) text += '\n' + to_text(sweep_table(survey.sweep));
  const std::string ending =
      survey.interrupted ? fmt::format("\n{}\n", survey_was_interrupted) : "";
  if (survey.pairs.empty()) return text + ending;
  std::vector<double> rates;
  for (const FlowResult& pair : survey.pairs) rates.push_back(pair.bytes_per_s);
  std::sort(rates.begin(), rates.end());
  text += fmt::format("\n{} pairs, {}: least {}, median {}, most {}\n", rates.size(),
                      workload_text(survey.pair_workload), bandwidth_text(rates.front()),
                      bandwidth_text(rates[rates.size() / 2]), bandwidth_text(rates.back()));
  if (!survey.routers.empty()) {
    text += "\nEach router alone, with the load of one pair:\n\n" + to_text(router_table(survey)) +
            '\n';
  }
  for (const Finding& finding : survey.findings) text += printable(finding.text) + '\n';
  if (std::ranges::count(survey.findings, "router", &Finding::kind) != 0) {
    text +=
        "The nodes and links behind a slow or failing router are not judged: survey again once it "
        "is mended.\n";
  }
  if (survey.findings.empty() && !survey.interrupted) {
    text += rates.size() < 3 ? "Too few pairs to tell whether one is slow.\n"
                             : "No slow node or link.\n";
    text += routers_verdict(survey);
  }
  return text + ending;
}

}  // namespace

std::string place_and_time(const std::string& where, const std::string& stamp) {
  return printable("Ran on " + where + "." + (stamp.empty() ? "" : " Measured at " + stamp + "."));
}

std::string to_text(const Results& results) {
  return std::visit(
      [&](const auto& record) { return describe_results(record, stamp_text(results)); }, results);
}

}  // namespace ulnet::selftest
