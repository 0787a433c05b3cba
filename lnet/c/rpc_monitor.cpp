// Seeing calls.
#include "lnet/c/rpc_boundary.hpp"

using namespace ulnet;
using namespace ulnet::c;

namespace {

static_assert(ULNET_SIDE_SERVER == static_cast<int>(rpc::Side::server) &&
              ULNET_PRIORITY_LOW == static_cast<int>(rpc::Priority::low));

void show_record(const rpc::CallRecord& record, ulnet_record_fn visit, void* context) {
  const ulnet_call_record copy{.side = static_cast<std::uint32_t>(record.side),
                               .portal = record.portal,
                               .opcode = record.opcode,
                               .priority = static_cast<std::uint32_t>(record.priority),
                               .copies = record.copies,
                               .status = to_status(record.result),
                               .peer = to_c(record.peer),
                               .trace_id = record.trace_id,
                               .bulk_bytes = record.bulk_bytes,
                               .started_ns = Duration{record.started.time_since_epoch()}.count(),
                               .total_ns = record.total.count(),
                               .queued_ns = record.queued.count(),
                               .handler_ns = record.handler.count(),
                               .bulk_ns = record.bulk.count(),
                               .network_ns = record.network.count()};
  visit(context, &copy);
}

}  // namespace

rpc::MonitorOptions ulnet::c::monitor_options(std::uint32_t flags, std::int64_t slow_call_ns,
                                              ulnet_record_fn trace, void* context) {
  rpc::MonitorOptions options{.histograms = (flags & ULNET_RPC_NO_HISTOGRAMS) == 0};
  if (slow_call_ns != 0) options.slow_call = Duration{slow_call_ns};
  if (trace == nullptr) return options;
  options.trace = [=](const rpc::CallRecord& record) { show_record(record, trace, context); };
  return options;
}

int ulnet_rpc_statistics(ulnet_node* node, void (*visit)(void*, const ulnet_opcode_statistics*),
                         void* context) {
  return guarded({{"node", node}, {"visit", visit}}, [&] {
    for (const rpc::OpcodeStatistics& entry : rpc::statistics(*node->node).opcodes) {
      ulnet_opcode_statistics copy{.side = static_cast<std::uint32_t>(entry.side),
                                   .portal = entry.portal,
                                   .opcode = entry.opcode,
                                   .other_opcodes = entry.other_opcodes,
                                   .calls = entry.calls,
                                   .errors = entry.errors,
                                   .total_ns = entry.total_time.count(),
                                   .histogram = {}};
      static_assert(sizeof copy.histogram == sizeof entry.histogram);
      std::copy(entry.histogram.begin(), entry.histogram.end(), copy.histogram);
      visit(context, &copy);
    }
    return 0;
  });
}

int ulnet_rpc_calls_in_flight(ulnet_node* node, ulnet_record_fn visit, void* context) {
  return guarded({{"node", node}, {"visit", visit}}, [&] {
    const auto records = rpc::calls_in_flight(*node->node);
    if (!records) return status_of(records);
    for (const rpc::CallRecord& record : *records) show_record(record, visit, context);
    return 0;
  });
}

int ulnet_rpc_slow_calls(ulnet_node* node, ulnet_record_fn visit, void* context) {
  return guarded({{"node", node}, {"visit", visit}}, [&] {
    for (const auto& record : rpc::slow_calls(*node->node)) show_record(record, visit, context);
    return 0;
  });
}
