// The calls of <ulnet/rpc_monitor.hpp>.
#include <condition_variable>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/rpc/node_state.hpp"

namespace ulnet::rpc {
namespace {

// The workers' answers to one calls_in_flight(), which may have stopped waiting for them.
struct Census {
  void add_calls_of(Worker& worker) {
    const std::lock_guard lock{mutex};
    is_whole &= if_memory_allows([&] {
      for (const CallList& list : node_state->of_worker(worker.index()).call_lists) {
        list.describe_calls(worker.node().now(), records);
      }
    });
    awaited &= ~(std::uint64_t{1} << worker.index());
    answered.notify_one();
  }

  std::shared_ptr<NodeState> node_state;
  std::mutex mutex;
  std::condition_variable answered;
  std::uint64_t awaited = 0;  // A bit for each worker.
  bool is_whole = true;
  std::vector<CallRecord> records;
};

}  // namespace

CallStatistics statistics(Node& node) {
  return node.is_inherited() ? CallStatistics{} : NodeState::of(node)->statistics();
}

std::vector<CallRecord> slow_calls(Node& node) {
  return node.is_inherited() ? std::vector<CallRecord>{} : NodeState::of(node)->slow_calls();
}

Result<std::vector<CallRecord>> calls_in_flight(Node& node) try {
  if (node.is_inherited()) return Errc::shut_down;
  if (node.is_in_handler()) {
    return fail(Errc::busy, "listing the calls blocks, so a handler cannot do it");
  }
  const auto census = std::make_shared<Census>();
  census->node_state = NodeState::of(node);
  census->awaited = ~std::uint64_t{0} >> (64 - node.worker_count());
  for (unsigned index = 0; index < node.worker_count(); ++index) {
    Worker& worker = node.worker(index);
    if (worker.is_own_thread()) {
      census->add_calls_of(worker);
    } else {
      worker.post_for_certain([census, &worker] { census->add_calls_of(worker); });
    }
  }
  std::unique_lock lock{census->mutex};
  if (!census->answered.wait_for(lock, std::chrono::seconds{2},
                                 [&] { return census->awaited == 0; })) {
    return fail(Errc::timed_out,
                "worker {} has not turned for 2 s: a handler is blocking it, or nothing drives it",
                std::countr_zero(census->awaited));
  }
  if (!census->is_whole) return Errc::no_memory;
  std::sort(census->records.begin(), census->records.end(),
            [](const CallRecord& a, const CallRecord& b) { return a.started < b.started; });
  return std::move(census->records);
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

std::string_view to_string(Side side) { return side == Side::server ? "server" : "client"; }

std::string_view to_string(Priority priority) {
  return priority == Priority::high ? "high" : priority == Priority::low ? "low" : "normal";
}

}  // namespace ulnet::rpc
