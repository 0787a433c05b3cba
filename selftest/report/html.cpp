#include "selftest/report/html.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "selftest/report/charts.hpp"
#include "selftest/report/table.hpp"
#include "selftest/report/text.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::string_view page_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>LNet selftest</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1f23; max-width: 1160px; margin: 2em auto; padding: 0 1em }
h2 { border-bottom: 1px solid #d0d7de; margin-top: 1.8em }
.table { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; margin: 1em 0 }
th, td { padding: 3px 10px; text-align: left; white-space: nowrap; border-bottom: 1px solid #eaeef2 }
th { background: #f6f8fa }
td[colspan] { white-space: normal; color: #57606a }
figure { display: inline-block; vertical-align: top; margin: 1em 1em 0 0; max-width: 100% }
figcaption { font-weight: 600 }
svg { font-size: 11px; max-width: 100% }
polyline { fill: none; stroke-width: 2 }
.grid { stroke: #e1e4e8 }
.bad { border-left: 4px solid #d7191c; background: #fff1f0; padding: 6px 12px; margin: 6px 0 }
pre { background: #f6f8fa; padding: 1em; overflow-x: auto }
</style></head><body><h1>LNet selftest</h1>
)";

std::string element(std::string_view tag, const std::string& text) {
  return fmt::format("<{}>{}</{}>\n", tag, escape_html(text), tag.substr(0, tag.find(' ')));
}

std::string warning(const std::string& text) { return element(R"(p class="bad")", text); }

std::string html_table(const Table& table) {
  if (table.size() < 2) return {};
  std::string html = R"(<div class="table"><table>)";
  for (const auto& row : table) {
    html += "<tr>";
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t span = column + 1 == row.size() ? table[0].size() - column : 1;
      html += element(&row == table.data() ? "th"
                      : span > 1           ? fmt::format(R"(td colspan="{}")", span)
                                           : "td",
                      row[column]);
    }
    html += "</tr>";
  }
  return html + "</table></div>\n";
}

// Runs that differ only in size.
using Families =
    std::map<std::tuple<std::uint32_t, Test, std::uint32_t>, std::vector<const RunResult*>>;

std::string family_name(const RunResult& run) {
  return fmt::format("{}, {} in flight", name_of(run.settings.test), run.settings.concurrency) +
         (run.settings.fragments > 1 ? fmt::format(", {} fragments", run.settings.fragments) : "");
}

std::string chart_by_size(const Families& families, const std::string& title, Scale scale,
                          std::optional<double> (*measure)(const RunResult&)) {
  LineChart chart{title, "size", 4, [](double bytes) { return size_text(std::llround(bytes)); }};
  chart.y_scale = scale;
  std::size_t style = 0;  // A family looks the same in every chart.
  for (const auto& [key, runs] : families) {
    Series series{family_name(*runs[0]), {}, style++};
    for (const RunResult* run : runs) {
      const auto value = measure(*run);
      if (value && run->settings.size != 0) series.points.emplace_back(run->settings.size, *value);
    }
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  }
  return to_svg(chart);
}

std::string latency_chart(const Families& families) {
  LineChart chart{"Latency distribution: per cent of operations that took no longer",
                  "microseconds",
                  10,
                  number_text,
                  {},
                  false};
  std::size_t style = 0;
  for (const auto& [key, runs] : families) {
    const RunResult& smallest = *runs[0];
    Histogram histogram;
    histogram.merge(smallest.latency_histogram_ns);
    Series series{family_name(smallest), {}, style++};
    series.name += ", " + size_text(smallest.settings.size);
    const auto total = static_cast<double>(histogram.count());
    double seen = 0;
    for (const auto& [ns, count] : histogram.buckets()) {
      seen += static_cast<double>(count);
      series.points.emplace_back(static_cast<double>(ns) / 1e3, 100 * seen / total);
    }
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  }
  return to_svg(chart);
}

std::string runs_section(const std::vector<RunResult>& runs) {
  if (runs.empty()) return {};
  Families families;
  for (const RunResult& run : runs) {
    families[{run.settings.concurrency, run.settings.test, run.settings.fragments}].push_back(&run);
  }
  for (auto& [key, family] : families) {
    std::stable_sort(family.begin(), family.end(),
                     [](auto* a, auto* b) { return a->settings.size < b->settings.size; });
  }
  return element("h2", "Bandwidth, CPU and latency") +
         chart_by_size(
             families, "Bandwidth of all nodes, MiB/s", Scale::linear,
             [](const RunResult& run) { return std::optional{run.bytes_per_s / (1 << 20)}; }) +
         latency_chart(families) +
         chart_by_size(families, "Client CPU, seconds per GiB (log scale)", Scale::logarithmic,
                       [](const RunResult& run) {
                         return run.cpu.client.value_or(CpuCost{}).seconds_per_gib;
                       }) +
         chart_by_size(families, "Server CPU, seconds per GiB (log scale)", Scale::logarithmic,
                       [](const RunResult& run) {
                         return run.cpu.server.value_or(CpuCost{}).seconds_per_gib;
                       }) +
         html_table(sweep_table(runs));
}

std::string nodes_section(const RunResult& run) {
  return element("h2", "Nodes: " + workload_text(run.settings)) + html_table(cpu_table(run)) +
         html_table(node_table(run));
}

std::string section_of(const RunResult& run) {
  std::vector<FlowResult> flows = run.flows;
  for (FlowResult& flow : flows) {
    if (run.settings.server_sends_data()) std::swap(flow.from, flow.to);
  }
  return nodes_section(run) +
         (flows.size() > 1 && run.settings.size != 0 ? heat_map_svg(flows) : "");
}

std::string section_of(const Survey& survey) {
  std::string html;
  if (!survey.pairs.empty())
    html +=
        element("h2", "Pairs: " + workload_text(survey.pair_workload)) + heat_map_svg(survey.pairs);
  if (!survey.routers.empty()) {
    html += element("h2", "Each router alone: " + workload_text(survey.pair_workload)) +
            html_table(router_table(survey));
  }
  return survey.sweep.empty() ? html : html + nodes_section(survey.sweep.back());
}

std::string section_of(const Comparison& comparison) {
  std::string html =
      element("h2", (comparison.kind == "techniques" ? "Techniques on " : "Variants on ") +
                        comparison.where) +
      element("p", std::string{change_legend}) + html_table(technique_table(comparison)) +
      html_table(contest_table(comparison)) + html_table(limit_table(comparison));
  if (comparison.thresholds.empty()) return html;
  html += "<pre>";
  for (const std::string& line : threshold_lines(comparison)) html += escape_html(line) + '\n';
  return html + "</pre>\n";
}

}  // namespace

std::string to_html(std::span<const Results> all) {
  std::map<std::string, std::set<std::string>> stamps_by_place;
  std::string warnings, sections;
  std::vector<RunResult> runs;
  for (const Results& results : all) {
    std::visit(
        [&](const auto& record) {
          auto& stamps = stamps_by_place[record.where];
          if (std::string stamp = stamp_text(results); !stamp.empty())
            stamps.insert(std::move(stamp));
          // That of a survey is among its problems.
          if (record.interrupted && !std::holds_alternative<Survey>(results))
            warnings += warning("The " + record.kind + " was interrupted.");
          sections += section_of(record);
        },
        results);
    for (const std::string& problem : problems_in(results)) warnings += warning(problem);
    const auto own = runs_in(results);
    runs.insert(runs.end(), own.begin(), own.end());
  }
  std::string html{page_head};
  for (const auto& [place, stamps] : stamps_by_place) {
    std::string span = stamps.empty() ? "" : *stamps.begin();
    if (stamps.size() > 1) span += ", and last at " + *stamps.rbegin();
    html += element("p", place_and_time(place, span));
  }
  return html + warnings + runs_section(runs) + sections + "</body></html>\n";
}

}  // namespace ulnet::selftest
