#include "selftest/report/csv.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>

#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

// A release may only append to these.
constexpr std::array csv_columns{"format_version",
                                 "record",
                                 "test",
                                 "size",
                                 "fragments",
                                 "concurrency",
                                 "rate",
                                 "name",
                                 "peer",
                                 "host",
                                 "ops",
                                 "errors",
                                 "ops_per_s",
                                 "bytes_per_s",
                                 "latency_p50_us",
                                 "latency_p99_us",
                                 "client_cpu_ns_per_op",
                                 "server_cpu_ns_per_op",
                                 "node_cpu_ns_per_op",
                                 "node_cpu_seconds_per_gib",
                                 "machine_cpu_seconds_per_gib",
                                 "client_cpu_change_percent",
                                 "client_cpu_change_low",
                                 "client_cpu_change_high",
                                 "note",
                                 "where"};

class CsvRow {
 public:
  CsvRow(const std::string& record, const Workload& workload, const std::string& where) {
    number("format_version", results_format_version).text("record", record).text("where", where);
    text("test", std::string{name_of(workload.test)}).number("size", workload.data_bytes());
    number("fragments", workload.fragments).number("concurrency", workload.concurrency);
    number("rate", workload.rate);
  }

  // A spreadsheet runs a cell that starts like a formula, even in quotes.
  CsvRow& text(const char* column, const std::string& value) {
    const std::string clean = printable(value);
    const std::size_t first = clean.find_first_not_of(' ');
    const bool like_formula = first != std::string::npos && clean.find_first_of("=+-@") == first;
    if (!clean.empty()) {
      cells_[column] = fmt::format("\"{}{}\"", like_formula ? "'" : "",
                                   boost::replace_all_copy(clean, "\"", "\"\""));
    }
    return *this;
  }

  CsvRow& number(const char* column, std::optional<double> value) {
    if (value) cells_[column] = fmt::to_string(*value);
    return *this;
  }

  template <class Counted>
  CsvRow& traffic(const Counted& counted) {
    number("ops", static_cast<double>(counted.ops)).number("ops_per_s", counted.ops_per_s);
    if constexpr (requires { counted.errors; })
      number("errors", static_cast<double>(counted.errors));
    return number("bytes_per_s", counted.bytes_per_s);
  }

  std::string line() {
    std::vector<std::string> ordered;
    ordered.reserve(csv_columns.size());
    for (const char* column : csv_columns) ordered.push_back(cells_[column]);
    return fmt::format("{}\n", fmt::join(ordered, ","));
  }

 private:
  std::map<std::string, std::string> cells_;
};

std::string flow_line(CsvRow row, const FlowResult& flow) {
  return row.text("name", flow.from)
      .text("peer", flow.to)
      .traffic(flow)
      .text("note", flow.error)
      .line();
}

std::string csv_lines(const RunResult& run) {
  CsvRow total{"run", run.settings, run.where};
  total.traffic(run).text("note", run.problems.empty() ? "" : run.problems[0]);
  total.number("client_cpu_ns_per_op", run.cpu_ns_per_op.client)
      .number("server_cpu_ns_per_op", run.cpu_ns_per_op.server);
  if (run.latency_us)
    total.number("latency_p50_us", run.latency_us->p50)
        .number("latency_p99_us", run.latency_us->p99);
  std::string lines = total.line();
  for (const NodeResult& node : run.nodes) {
    CsvRow row{"node", run.settings, run.where};
    row.text("name", node.nid).text("host", node.host).traffic(node).text("note", node.failure);
    if (node.cpu) {
      row.number("node_cpu_ns_per_op", node.cpu->ns_per_op)
          .number("node_cpu_seconds_per_gib", node.cpu->seconds_per_gib);
      row.number("machine_cpu_seconds_per_gib", node.cpu->machine_seconds_per_gib);
    }
    lines += row.line();
  }
  for (const FlowResult& flow : run.flows)
    lines += flow_line({"flow", run.settings, run.where}, flow);
  return lines;
}

std::string csv_lines(const Comparison& comparison) {
  const auto value = [](const std::optional<Figure>& figure) {
    return figure ? std::optional{figure->value} : std::nullopt;
  };
  std::string lines;
  for (const Contest& contest : comparison.contests) {
    for (const VariantResult& variant : contest.variants) {
      CsvRow row{"variant", contest.workload, comparison.where};
      row.text("name", variant.name)
          .text("peer", contest.technique)
          .text("note", variant.not_measured);
      row.number("ops_per_s", value(variant.ops_per_s))
          .number("latency_p50_us", value(variant.latency_p50_us));
      row.number("client_cpu_ns_per_op", value(variant.client_cpu_ns_per_op));
      row.number("server_cpu_ns_per_op", value(variant.server_cpu_ns_per_op));
      if (const auto change = variant.client_cpu_ns_per_op.value_or(Figure{}).change) {
        row.number("client_cpu_change_percent", change->percent);
        row.number("client_cpu_change_low", change->low)
            .number("client_cpu_change_high", change->high);
      }
      lines += row.line();
    }
  }
  return lines;
}

std::string csv_lines(const Survey& survey) {
  std::string lines;
  for (const RunResult& run : survey.sweep) lines += csv_lines(run);
  for (const FlowResult& pair : survey.pairs)
    lines += flow_line({"pair", survey.pair_workload, survey.where}, pair);
  for (const Finding& finding : survey.findings) {
    CsvRow row{"finding", survey.pair_workload, survey.where};
    lines +=
        row.text("name", finding.from).text("peer", finding.to).text("note", finding.text).line();
  }
  return lines;
}

}  // namespace

std::string to_csv(std::span<const Results> all) {
  std::string text = fmt::format("{}\n", fmt::join(csv_columns, ","));
  for (const Results& results : all)
    text += std::visit([](const auto& record) { return csv_lines(record); }, results);
  return text;
}

}  // namespace ulnet::selftest
