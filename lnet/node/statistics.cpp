#include "lnet/node/statistics.hpp"

#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

using CounterMember = Counter WorkerCounters::*;

constexpr std::pair<const char*, CounterMember> resettable_counters[] = {
    {"errors", &WorkerCounters::errors},
    {"send_count", &WorkerCounters::sent},
    {"resend_count", &WorkerCounters::resends},
    {"response_timeout_count", &WorkerCounters::response_timeouts},
    {"failed_resends", &WorkerCounters::failed_resends},
    {"successful_resends", &WorkerCounters::successful_resends},
    {"recv_count", &WorkerCounters::received},
    {"route_count", &WorkerCounters::forwarded},
    {"drop_count", &WorkerCounters::dropped},
    {"send_length", &WorkerCounters::sent_bytes},
    {"recv_length", &WorkerCounters::received_bytes},
    {"route_length", &WorkerCounters::forwarded_bytes},
    {"drop_length", &WorkerCounters::dropped_bytes},
    {"recognised_copies", &WorkerCounters::copies},
    {"idle_poll_ns", &WorkerCounters::idle_poll_ns},
};

constexpr std::pair<const char*, CounterMember> level_counters[] = {
    {"msgs_alloc", &WorkerCounters::messages},
    {"msgs_max", &WorkerCounters::most_messages},
    {"rst_alloc", &WorkerCounters::awaiting_responses},
};

// In the order of lnd::Health, after `ok`.
constexpr const char* failure_counters[] = {
    "local_interrupt_count", "local_dropped_count",  "local_aborted_count",  "local_no_route_count",
    "local_timeout_count",   "local_error_count",    "remote_dropped_count", "remote_error_count",
    "remote_timeout_count",  "network_timeout_count"};

}  // namespace

Counters StatisticsKeeper::totals() const {
  Counters totals;
  for (Loop* loop : network_.runtime.loops) {
    const WorkerCounters& counters = loop->counters;
    for (const auto& [name, member] : resettable_counters) totals[name] += (counters.*member).get();
    for (std::size_t i = 0; i < std::size(failure_counters); ++i) {
      totals[failure_counters[i]] += counters.failures[i + 1].get();
    }
  }
  return totals;
}

Statistics StatisticsKeeper::read() const {
  Statistics statistics;
  std::vector<LocalNi*> interfaces;
  {
    const std::lock_guard lock{network_.mutex};
    statistics.counters = totals();
    for (const auto& [name, value] : totals_at_reset_) statistics.counters[name] -= value;
    interfaces = network_.interfaces;
  }
  for (Loop* loop : network_.runtime.loops) {
    for (const auto& [name, member] : level_counters) {
      statistics.counters[name] += (loop->counters.*member).get();
    }
  }
  for (LocalNi* local : interfaces) {
    const std::lock_guard lock{local->driver_mutex};
    if (!local->driver) continue;
    statistics.interfaces.push_back({local->nid, {}, {}});
    local->driver->report(statistics.interfaces.back());
  }
  return statistics;
}

void StatisticsKeeper::reset() {
  const std::lock_guard lock{network_.mutex};
  totals_at_reset_ = totals();
  for (Loop* loop : network_.runtime.loops) loop->counters.most_messages.set(0);
}

}  // namespace ulnet::core
