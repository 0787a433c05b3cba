#include "selftest/report/csv.hpp"

#include <fmt/format.h>

#include <algorithm>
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
                                 "where",
                                 "date",
                                 "version",
                                 "working_cpu_seconds_per_gib"};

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

using CsvRows = std::vector<CsvRow>;

CsvRow flow_row(CsvRow row, const FlowResult& flow) {
  return row.text("name", flow.from).text("peer", flow.to).traffic(flow).text("note", flow.error);
}

CsvRows csv_rows(const RunResult& run) {
  CsvRow total{"run", run.settings, run.where};
  total.traffic(run).text("note", run.problems.empty() ? "" : run.problems[0]);
  total.number("client_cpu_ns_per_op", run.cpu_ns_per_op.client)
      .number("server_cpu_ns_per_op", run.cpu_ns_per_op.server);
  if (run.latency_us)
    total.number("latency_p50_us", run.latency_us->p50)
        .number("latency_p99_us", run.latency_us->p99);
  CsvRows rows{total};
  for (const NodeResult& node : run.nodes) {
    CsvRow row{"node", run.settings, run.where};
    row.text("name", node.nid).text("host", node.host).traffic(node).text("note", node.failure);
    if (node.cpu) {
      row.number("node_cpu_ns_per_op", node.cpu->ns_per_op)
          .number("node_cpu_seconds_per_gib", node.cpu->seconds_per_gib);
      row.number("machine_cpu_seconds_per_gib", node.cpu->machine_seconds_per_gib);
    }
    rows.push_back(row);
  }
  for (const FlowResult& flow : run.flows)
    rows.push_back(flow_row({"flow", run.settings, run.where}, flow));
  return rows;
}

CsvRows csv_rows(const Comparison& comparison) {
  const auto value = [](const std::optional<Figure>& figure) {
    return figure ? std::optional{figure->value} : std::nullopt;
  };
  CsvRows rows;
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
      rows.push_back(row);
    }
  }
  return rows;
}

CsvRows csv_rows(const Survey& survey) {
  CsvRows rows;
  for (const RunResult& run : survey.sweep)
    std::ranges::move(csv_rows(run), std::back_inserter(rows));
  for (const FlowResult& pair : survey.pairs)
    rows.push_back(flow_row({"pair", survey.pair_workload, survey.where}, pair));
  for (const RouterResult& router : survey.routers) {
    CsvRow& row = rows.emplace_back("router", survey.pair_workload, survey.where);
    row.text("name", router.nid).text("peer", router.from_net + " to " + router.to_net);
    row.number("bytes_per_s", router.bytes_per_s).text("note", router.error);
    row.number("node_cpu_seconds_per_gib", router.seconds_per_gib);
    row.number("working_cpu_seconds_per_gib", router.working_seconds_per_gib);
  }
  for (const Finding& finding : survey.findings) {
    CsvRow row{"finding", survey.pair_workload, survey.where};
    rows.push_back(
        row.text("name", finding.from).text("peer", finding.to).text("note", finding.text));
  }
  return rows;
}

}  // namespace

std::string to_csv(std::span<const Results> all) {
  std::string text = fmt::format("{}\n", fmt::join(csv_columns, ","));
  const auto add_rows = [&](const auto& record) {
    for (CsvRow& row : csv_rows(record)) {
      text += row.text("date", record.date.value_or(""))
                  .text("version", record.version.value_or(""))
                  .line();
    }
  };
  for (const Results& results : all) std::visit(add_rows, results);
  return text;
}

}  // namespace ulnet::selftest
