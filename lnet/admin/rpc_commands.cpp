// Commands that show the node's remote procedure calls.
#include <ulnet/rpc_monitor.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/admin/table.hpp"

namespace ulnet::admin {
namespace {

std::int64_t whole_microseconds(Duration time) { return time / std::chrono::microseconds{1}; }

// The upper end of the bucket that holds the call of this rank.
std::uint64_t percentile_us(const rpc::OpcodeStatistics& entry, unsigned percent) {
  std::size_t bucket = 0;
  for (std::uint64_t calls = 0; bucket + 1 < entry.histogram.size(); ++bucket) {
    calls += entry.histogram[bucket];
    if (calls * 100 >= entry.calls * percent) break;
  }
  return std::uint64_t{1} << bucket;
}

json::object opcode_row(const rpc::OpcodeStatistics& entry) {
  return {
      {"side", std::string{to_string(entry.side)}},
      {"portal", entry.portal},
      {"opcode", entry.other_opcodes ? json::value("other") : json::value(entry.opcode)},
      {"calls", entry.calls},
      {"errors", entry.errors},
      {"mean_us", whole_microseconds(entry.total_time) / std::max<std::uint64_t>(entry.calls, 1)},
      {"p50_us", percentile_us(entry, 50)},
      {"p99_us", percentile_us(entry, 99)},
      {"max_us", percentile_us(entry, 100)}};
}

json::object call_row(const rpc::CallRecord& record) {
  return {{"side", std::string{to_string(record.side)}},
          {"peer", to_string(record.peer)},
          {"portal", record.portal},
          {"opcode", record.opcode},
          {"priority", std::string{to_string(record.priority)}},
          {"trace_id", fmt::format("{:#x}", record.trace_id)},
          {"bulk_bytes", record.bulk_bytes},
          {"copies", record.copies},
          {"total_us", whole_microseconds(record.total)},
          {"queued_us", whole_microseconds(record.queued)},
          {"handler_us", whole_microseconds(record.handler)},
          {"bulk_us", whole_microseconds(record.bulk)},
          {"network_us", whole_microseconds(record.network)}};
}

}  // namespace

Result<void> rpc_stats(Call& call) {
  const rpc::CallStatistics statistics = rpc::statistics(call.node);
  json::array services, opcodes;
  for (const auto& [portal, counters] : statistics.services) {
    json::object row{{"portal", portal}};
    for (const auto& [name, value] : counters) row[name] = value;
    services.push_back(std::move(row));
  }
  for (const auto& entry : statistics.opcodes) opcodes.push_back(opcode_row(entry));
  call.reply.text = as_table(services) + (services.empty() ? "" : "\n") + as_table(opcodes);
  // The histograms are too wide for the table, and show only in JSON.
  for (std::size_t i = 0; i < opcodes.size(); ++i) {
    const auto& histogram = statistics.opcodes[i].histogram;
    opcodes[i].as_object()["histogram"] = json::array(histogram.begin(), histogram.end());
  }
  call.reply.result["rpc_services"] = std::move(services);
  call.reply.result["rpc_opcodes"] = std::move(opcodes);
  return {};
}

Result<void> rpc_calls(Call& call) {
  constexpr std::size_t max_rows = 10'000;
  const auto records = rpc::calls_in_flight(call.node);
  if (!records) return records.error();
  auto& rows = call.reply.result["rpc_calls"].emplace_array();
  for (const auto& record : std::span{*records}.first(std::min(records->size(), max_rows))) {
    rows.push_back(call_row(record));
  }
  if (records->size() > max_rows) {
    call.reply.warnings.push_back(
        fmt::format("only the oldest {} of {} calls are listed", max_rows, records->size()));
  }
  call.reply.text = as_table(rows);
  return {};
}

Result<void> rpc_slow(Call& call) {
  auto& rows = call.reply.result["rpc_slow"].emplace_array();
  for (const auto& record : rpc::slow_calls(call.node)) {
    json::object row = call_row(record);
    row["ago_s"] = (call.node.now() - record.started - record.total) / std::chrono::seconds{1};
    row["result"] = std::string{to_string(record.result)};
    rows.push_back(std::move(row));
  }
  call.reply.text = as_table(rows);
  return {};
}

}  // namespace ulnet::admin
