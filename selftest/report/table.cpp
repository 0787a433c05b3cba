#include "selftest/report/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ulnet::selftest {
namespace {

using Row = Table::value_type;

std::string optional_text(const std::optional<double>& value) {
  return value ? number_text(*value) : "-";
}

std::string value_cell(const std::optional<Figure>& figure) {
  return figure ? number_text(figure->value) : "-";
}

std::string change_cell(const std::optional<Figure>& figure) {
  return figure && figure->change ? change_text(*figure->change) : "";
}

std::string load_cell(const Workload& workload) {
  return workload.rate == 0 ? "unpaced" : number_text(workload.rate) + "/s";
}

std::string counter_cell(const VariantResult& variant, const std::string& counter) {
  const auto found = variant.counters_per_op.find(counter);
  return found == variant.counters_per_op.end() || found->second < 0.005
             ? "0"
             : number_text(found->second);
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < ' ' || letter == 0x7f; },
      '?');
  return text;
}

std::string to_text(const Table& table) {
  std::vector<std::size_t> widths(table.at(0).size());
  for (const Row& row : table) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : table) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line +=
          fmt::format("{:{}}  ", printable(row[column]), std::max<std::size_t>(widths[column], 1));
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string number_text(double value) {
  if (value == std::round(value) && value < 100) return fmt::format("{:.0f}", value);
  if (!(value >= 100)) return fmt::format("{:.{}f}", value, value < 10 ? 2 : 1);
  std::string digits = fmt::format("{:.0f}", value);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string size_text(std::uint64_t bytes) {
  if (bytes != 0 && bytes % (1 << 20) == 0) return fmt::format("{} MiB", bytes >> 20);
  if (bytes != 0 && bytes % 1024 == 0) return fmt::format("{} KiB", bytes >> 10);
  return fmt::format("{} B", bytes);
}

std::string bandwidth_text(double bytes_per_s) {
  return number_text(bytes_per_s / (1 << 20)) + " MiB/s";
}

std::string change_text(const Change& change) {
  const std::string interval = fmt::format("[{:+.1f}, {:+.1f}]", change.low, change.high);
  if (change.measurable) return fmt::format("{:+.1f}% {}", change.percent, interval);
  return (change.is_inconclusive() ? "inconclusive " : "~ ") + interval;
}

std::string workload_text(const Workload& workload) {
  std::string text{name_of(workload.test)};
  if (workload.test != Test::ping) text += " of " + size_text(workload.size);
  if (workload.fragments > 1) text += fmt::format(" in {} fragments", workload.fragments);
  if (workload.memory != MemoryKind::pool)
    text += fmt::format(", {} memory", name_of(workload.memory));
  text += fmt::format(", {} in flight", workload.concurrency);
  return workload.check == DataCheck::none ? text : text + ", checked";
}

Table cpu_table(const RunResult& run) {
  const bool counted = run.cpu.client && run.cpu.client->cycles_per_op;
  Table table{
      {"CPU, ns/op", "total", "user", "system", "idle polling", "working", "s/GiB", "cores"}};
  const std::string scope = counted && run.cpu.client->counted_user_only ? "user " : "";
  if (counted) table[0].insert(table[0].end(), {scope + "cycles", scope + "instructions"});
  for (const auto& [side, cost] :
       {std::pair{"client", run.cpu.client}, {"server", run.cpu.server}}) {
    if (!cost) {
      table.push_back({side, "not reported"});
      continue;
    }
    Row& row = table.emplace_back(
        Row{side, number_text(cost->ns_per_op), number_text(cost->user_ns_per_op),
            number_text(cost->system_ns_per_op), number_text(cost->idle_poll_ns_per_op),
            number_text(cost->working_ns_per_op), optional_text(cost->seconds_per_gib),
            number_text(cost->cores)});
    if (counted)
      row.insert(row.end(),
                 {optional_text(cost->cycles_per_op), optional_text(cost->instructions_per_op)});
  }
  return table;
}

Table node_table(const RunResult& run) {
  Table table{{"node", "host", "role", "ops/s", "MiB/s", "CPU ns/op", "idle polling", "s/GiB",
               "machine ns/op", "softirq", "machine s/GiB"}};
  for (const NodeResult& node : run.nodes) {
    Row& row = table.emplace_back(Row{node.nid, node.kernel ? "(kernel)" : node.host, node.role});
    if (!node.failure.empty()) {
      row.push_back("FAILED: " + node.failure);
      continue;
    }
    row.insert(row.end(), {number_text(node.ops_per_s), number_text(node.bytes_per_s / (1 << 20))});
    if (!node.cpu) {
      row.resize(table[0].size(), "-");
      continue;
    }
    const CpuCost& cpu = *node.cpu;
    row.insert(row.end(), {number_text(cpu.ns_per_op), number_text(cpu.idle_poll_ns_per_op),
                           optional_text(cpu.seconds_per_gib), number_text(cpu.machine_ns_per_op),
                           number_text(cpu.machine_softirq_ns_per_op),
                           optional_text(cpu.machine_seconds_per_gib)});
  }
  return table;
}

Table contest_table(const Comparison& comparison) {
  Table table{{"size", "frags", "variant", "ops/s", "copied B/op", "client ns/op", "change",
               "server ns/op", "change", "p50 us", "change"}};
  for (const Contest& contest : comparison.contests) {
    if (!contest.technique.empty()) continue;
    for (const VariantResult& variant : contest.variants) {
      const bool first = &variant == contest.variants.data();
      Row& row = table.emplace_back(Row{first ? size_text(contest.workload.data_bytes()) : "",
                                        first ? std::to_string(contest.workload.fragments) : "",
                                        variant.name});
      if (!variant.not_measured.empty()) {
        row.push_back(variant.not_measured);
        continue;
      }
      row.push_back(value_cell(variant.ops_per_s));
      if (contest.workload.rate == 0 && !first) row.back() += " " + change_cell(variant.ops_per_s);
      row.push_back(counter_cell(variant, "payload_bytes_copied"));
      for (const auto& figure :
           {variant.client_cpu_ns_per_op, variant.server_cpu_ns_per_op, variant.latency_p50_us}) {
        row.insert(row.end(), {value_cell(figure), change_cell(figure)});
      }
    }
  }
  return table;
}

Table technique_table(const Comparison& comparison) {
  Table table{{"technique", "size", "load", "client CPU", "server CPU", "p50 latency",
               "per operation, off -> on"}};
  for (const Contest& contest : comparison.contests) {
    if (contest.technique.empty()) continue;
    const auto missing =
        std::find_if(contest.variants.rbegin(), contest.variants.rend(),
                     [](const VariantResult& variant) { return !variant.not_measured.empty(); });
    if (missing != contest.variants.rend() || contest.variants.size() != 2) {
      table.push_back(
          {contest.technique, missing == contest.variants.rend() ? "" : missing->not_measured});
      continue;
    }
    const VariantResult& on = contest.variants[1];
    table.push_back({contest.technique, size_text(contest.workload.size),
                     load_cell(contest.workload), change_cell(on.client_cpu_ns_per_op),
                     change_cell(on.server_cpu_ns_per_op), change_cell(on.latency_p50_us),
                     contest.counter.empty()
                         ? ""
                         : fmt::format("{} {} -> {}", contest.counter,
                                       counter_cell(contest.variants[0], contest.counter),
                                       counter_cell(on, contest.counter))});
  }
  return table;
}

Table limit_table(const Comparison& comparison) {
  Table table{{"limit", "unit", "ulnet", "bare verbs", "by"}};
  for (const Limit& limit : comparison.limits) {
    table.push_back({limit.what, limit.unit, optional_text(limit.ours), optional_text(limit.theirs),
                     limit.note.empty() ? limit.tool : limit.tool + ": " + limit.note});
  }
  return table;
}

Table sweep_table(const std::vector<RunResult>& runs) {
  Table table{{"test", "size", "in flight", "ops/s", "MiB/s", "p50 us", "p99 us", "client ns/op",
               "server ns/op", "errors"}};
  for (const RunResult& run : runs) {
    const auto& latency = run.latency_us;
    table.push_back(
        {std::string{name_of(run.settings.test)}, size_text(run.settings.size),
         std::to_string(run.settings.concurrency), number_text(run.ops_per_s),
         number_text(run.bytes_per_s / (1 << 20)), latency ? number_text(latency->p50) : "-",
         latency ? number_text(latency->p99) : "-", optional_text(run.cpu_ns_per_op.client),
         optional_text(run.cpu_ns_per_op.server), std::to_string(run.errors)});
  }
  return table;
}

Table router_table(const Survey& survey) {
  Table table{{"router", "from", "to", "MiB/s", "CPU s/GiB", "working s/GiB"}};
  for (const RouterResult& router : survey.routers) {
    Row& row = table.emplace_back(Row{router.nid, router.from_net, router.to_net});
    if (!router.error.empty()) {
      row.push_back("FAILED: " + router.error);
      continue;
    }
    row.insert(row.end(),
               {number_text(router.bytes_per_s / (1 << 20)), optional_text(router.seconds_per_gib),
                optional_text(router.working_seconds_per_gib)});
  }
  return table;
}

std::vector<std::string> threshold_lines(const Comparison& comparison) {
  std::vector<std::string> lines{"lnd tunables:"};
  for (const Threshold& threshold : comparison.thresholds) {
    lines.push_back(printable(
        fmt::format("    {}: {}  # {}", threshold.tunable, threshold.value, threshold.reason)));
  }
  return lines;
}

}  // namespace ulnet::selftest
