#pragma once

#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>

#include <ulnet/support/no_memory.hpp>

#include "lnet/rpc/node_state.hpp"

namespace ulnet::rpc {

// Runs the task in a later turn of the worker, even if the node is stopping.
template <class Task>
void post_to(Worker& worker, const Task& task) {
  worker.post_for_certain(Callback<void()>{task}.release());
}

// Runs the task at once if the caller is on that worker, and otherwise hands it over.
template <class Task>
void run_on(Worker& worker, const Task& task) {
  worker.is_own_thread() && !worker.node().is_stopping() ? task() : post_to(worker, task);
}

// Owns work that runs on one worker. Each piece of work holds a reference to its owner, so closing
// a client or a service never has to wait for the network.
class WorkOwner {
 public:
  explicit WorkOwner(Worker& worker)
      : worker(worker), node(worker.node()), node_state(NodeState::of(node)) {}
  virtual ~WorkOwner() = default;

  bool is_usable() const { return node_state->is_usable(); }

  Worker& worker;
  Node& node;
  const std::shared_ptr<NodeState> node_state;

 protected:
  // Set once the owner is in none of its worker's lists, and will never be again.
  bool has_left_worker_ = false;

 private:
  bool may_be_destroyed() const {
    return is_usable() || (has_left_worker_ && !node_state->is_in_forked_child());
  }

  friend void intrusive_ptr_add_ref(WorkOwner* owner) {
    owner->references_.fetch_add(1, std::memory_order_relaxed);
  }
  // An owner that is still linked to a worker that has gone can only be left as it is.
  friend void intrusive_ptr_release(WorkOwner* owner) {
    const bool was_last = owner->references_.fetch_sub(1, std::memory_order_acq_rel) == 1;
    if (was_last && owner->may_be_destroyed()) delete owner;
  }

  std::atomic<unsigned> references_{0};
};

}  // namespace ulnet::rpc
