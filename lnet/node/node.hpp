#pragma once

#include <ulnet/control/control.hpp>

#include "lnet/node/interfaces.hpp"
#include "lnet/node/statistics.hpp"
#include "lnet/worker/worker.hpp"

namespace ulnet::core {

// Builds and owns the parts of a node, starts its threads, and stops it. Nothing below includes it.
class Node final : WorkerAccess {
 public:
  static Result<std::unique_ptr<ulnet::Node>> create(NodeOptions options, Environment environment);
  static Node& of(ulnet::Node& node) { return *node.core_; }

  Node(ulnet::Node& face, NodeOptions options, Environment environment);
  // Ends all that is going on. The node stays whole meanwhile, since handlers may call it.
  void stop();

  // Fails with `busy` in a handler, where waiting for a worker could never end.
  Result<void> check_may_block(std::string_view call) const;
  // Drives this thread's workers meanwhile. `done` is called with Network::mutex held.
  bool block_until(const std::function<bool()>& done, Duration longest);
  // The same for a flag that a worker sets. It returns at once if this thread drives none.
  void drive_until(const std::atomic<bool>& done);
  bool is_in_handler() const;
  std::shared_ptr<void> attachment(const void* key,
                                   const std::function<std::shared_ptr<void>()>& make);

  // Destroyed bottom up: the workers' buffers and queues point into the parts above them.
  Runtime runtime;
  std::vector<std::unique_ptr<Loop>> loops;
  SharedParts parts{runtime, *this};
  Worker::All workers;
  Interfaces interfaces{parts};
  StatisticsKeeper statistics{parts.network};
  std::shared_ptr<control::Control> control;

 private:
  ulnet::Worker& first_worker() override { return *workers.front(); }
  Result<OperationId> submit(MessageType type, const PutRequest& request, Reach reach,
                             const Steering& steering) override;
  void fail_over_soon(Link& link) override { parts.monitors.front()->fail_over_soon(link); }
  std::size_t forget_idle_views(unsigned worker) override {
    return workers[worker]->parts.views.forget_idle();
  }

  Result<void> start();
  Result<void> start_thread_of(Worker& worker);
  bool may_borrow_workers() const;

  const std::thread::id creator_ = std::this_thread::get_id();
  std::vector<std::thread> threads_;
  std::recursive_mutex attachments_mutex_;
  std::map<const void*, std::shared_ptr<void>> attachments_;
};

}  // namespace ulnet::core
