#include "lnet/rpc/node_state.hpp"

#include <pthread.h>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::rpc {
namespace {

constexpr std::size_t max_slow_calls = 256;

std::string slow_call_line(const CallRecord& call) {
  const auto seconds = [](Duration time) { return std::chrono::duration<double>{time}.count(); };
  const bool at_server = call.side == Side::server;
  return fmt::format(
      "slow call {} {}, portal {}, opcode {}, trace id {:#x}: {} after {:.3f} s (queued {:.3f}, "
      "handler {:.3f}, {} {:.3f})",
      at_server ? "from" : "to", call.peer, call.portal, call.opcode, call.trace_id, call.result,
      seconds(call.total), seconds(call.queued), seconds(call.handler),
      at_server ? "bulk" : "network", seconds(at_server ? call.bulk : call.network));
}

}  // namespace

std::shared_ptr<NodeState> NodeState::of(Node& node) {
  // The node holds the only reference to this, and so reports its own end.
  struct Attachment {
    explicit Attachment(Node& node) : state(std::make_shared<NodeState>(node)) {}
    ~Attachment() { state->node_exists_ = false; }
    std::shared_ptr<NodeState> state;
  };
  static constexpr char key = 0;
  const auto attached = node.attachment(&key, [&] { return std::make_shared<Attachment>(node); });
  return static_cast<Attachment*>(attached.get())->state;
}

NodeState::NodeState(Node& node)
    : instance(node.draw_secret()), node_(node), workers_(node.worker_count()) {
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
}

void NodeState::add_slow_call(const CallRecord& record) {
  if_memory_allows([&] {
    {
      const std::lock_guard lock{mutex_};
      slow_calls_.push_back(record);
      if (slow_calls_.size() > max_slow_calls) slow_calls_.pop_front();
      const TimePoint ended = record.started + record.total;
      if (ended < next_log_line_) return;
      next_log_line_ = ended + std::chrono::seconds{1};
    }
    node_.log(LogLevel::info, slow_call_line(record));
  });
}

void NodeState::list_service(std::uint32_t portal, std::function<Counters()> counters) {
  const std::lock_guard lock{mutex_};
  if (counters) {
    services_[portal] = std::move(counters);
  } else {
    services_.erase(portal);
  }
}

CallStatistics NodeState::statistics() const {
  OpcodeTable::Totals totals;
  for (const OfWorker& worker : workers_) worker.opcodes.add_to(totals);
  CallStatistics statistics;
  for (const auto& entry : totals) statistics.opcodes.push_back(entry.second);
  const std::lock_guard lock{mutex_};
  for (const auto& [portal, counters] : services_) statistics.services[portal] = counters();
  return statistics;
}

std::vector<CallRecord> NodeState::slow_calls() const {
  const std::lock_guard lock{mutex_};
  return {slow_calls_.begin(), slow_calls_.end()};
}

}  // namespace ulnet::rpc
