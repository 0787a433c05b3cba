// What a worker offers to the layers that are built on it inside the library.
#include "lnet/node/node.hpp"

namespace ulnet::core {

TimePoint Worker::time() const { return in_turn_ ? now() : node_.now(); }

bool Worker::may_act_now() const { return is_own_thread() && !node_.is_stopping(); }

void Worker::post_for_certain(Callback<void()> task) {
  const std::lock_guard lock{retirement_mutex_};
  retired_ ? task() : post_task(std::move(task));
}

void Worker::retire() {
  const std::lock_guard lock{retirement_mutex_};
  while (turn()) continue;
  retired_ = true;
}

bool Worker::has_left(OperationId id) {
  const Operation* operation = find_operation(static_cast<std::uint64_t>(id));
  return operation->progress.response_open && !operation->progress.sending;
}

void Worker::forgo_response(OperationId id) {
  Operation& operation = *find_operation(static_cast<std::uint64_t>(id));
  if (!operation.progress.response_open) return cancel_operation(static_cast<std::uint64_t>(id));
  sample_rate(operation);  // The answer may have come through another gateway.
  settle(operation, Errc::ok);
}

}  // namespace ulnet::core
