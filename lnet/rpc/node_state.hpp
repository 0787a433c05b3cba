#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include <ulnet/rpc_monitor.hpp>
#include <ulnet/support/list.hpp>

#include "lnet/rpc/opcode_table.hpp"

namespace ulnet::rpc {

// Something that has calls in flight on one worker.
class CallList {
 public:
  // On the worker.
  virtual void describe_calls(TimePoint now, std::vector<CallRecord>& records) const = 0;

  ListHook listed_hook;

 protected:
  ~CallList() = default;
};

// What all the clients and services of one node share. It can outlive the node.
class NodeState {
 public:
  struct OfWorker {
    OpcodeTable opcodes;
    List<CallList, &CallList::listed_hook> call_lists;  // The worker's.
  };

  static std::shared_ptr<NodeState> of(Node& node);
  explicit NodeState(Node& node);

  // False once the node has been destroyed, and in a forked child. Nothing may touch the node then,
  // nor take a lock that one of its threads may have held. So what still exists is leaked.
  bool is_usable() const {
    return node_exists_.load(std::memory_order_relaxed) && !is_in_forked_child();
  }
  // The node cannot be asked, since the child may have destroyed it.
  bool is_in_forked_child() const {
    return forks.load(std::memory_order_relaxed) != forks_at_start_;
  }

  OfWorker& of_worker(unsigned index) { return workers_[index]; }
  void add_slow_call(const CallRecord& record);
  // An empty function takes the service off the list.
  void list_service(std::uint32_t portal, std::function<Counters()> counters);

  CallStatistics statistics() const;
  std::vector<CallRecord> slow_calls() const;

  // Tells this run of the node from any other.
  const std::uint64_t instance;

 private:
  // How many forks lie between the first process that used RPC and this one.
  static inline std::atomic<unsigned> forks{0};

  Node& node_;
  const unsigned forks_at_start_ = forks;
  std::atomic<bool> node_exists_{true};
  std::vector<OfWorker> workers_;

  mutable std::mutex mutex_;
  std::map<std::uint32_t, std::function<Counters()>> services_;
  std::deque<CallRecord> slow_calls_;
  TimePoint next_log_line_{};
};

}  // namespace ulnet::rpc
