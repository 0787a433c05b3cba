#include "lnet/admin/rpc_metrics.hpp"

namespace ulnet::admin {

void add_rpc_metrics(Exposition& out, Node& node) {
  const rpc::CallStatistics statistics = rpc::statistics(node);
  for (const rpc::OpcodeStatistics& entry : statistics.opcodes) {
    const Labels labels{{"side", std::string{to_string(entry.side)}},
                        {"portal", std::to_string(entry.portal)},
                        {"opcode", entry.other_opcodes ? "other" : std::to_string(entry.opcode)}};
    out.add("rpc_calls_total", "Calls that have ended.", labels, entry.calls);
    out.add("rpc_errors_total", "Calls that have ended without a reply.", labels, entry.errors);
    out.add_histogram("rpc_duration_seconds", "From the start of a call to its end.", labels,
                      entry.histogram, entry.total_time);
  }
  for (const auto& [number, counters] : statistics.services) {
    const std::string portal = std::to_string(number);
    for (const auto& [name, value] : counters) {
      if (name == "in_progress") {
        out.add("rpc_requests_in_progress", "Requests that have a place in a service.",
                {{"portal", portal}}, value);
      } else if (name == "sessions") {
        out.add("rpc_sessions", "Clients that a service follows.", {{"portal", portal}}, value);
      } else {
        out.add("rpc_service_events_total", "What became of a service's requests.",
                {{"portal", portal}, {"event", name}}, value);
      }
    }
  }
}

}  // namespace ulnet::admin
