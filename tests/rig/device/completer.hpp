// Writes completion entries, raises the events that follow from them, and flushes queue pairs.
#pragma once

#include "tests/rig/device/objects.hpp"
#include "tests/rig/device/violations.hpp"

namespace rig {

class Completer {
 public:
  explicit Completer(Violations& violations) : violations_(violations) {}

  // Ends the oldest pending request. A failure takes the queue pair to the error state.
  void finish_send(QueuePair& queue_pair, ibv_wc_status status);
  void finish_receive(QueuePair& queue_pair, const Receive& receive, const Arrival& arrival,
                      bool solicited);
  void enter_error(QueuePair& queue_pair);
  // Flushes what has been posted to a queue pair in the error state. Returns whether anything was.
  bool flush(QueuePair& queue_pair);

  static void fail(Context& context, CompletionQueue& queue);
  // A queue that is armed while it holds unread entries raises its event at once, as mlx5's do.
  static void notify_if_due(CompletionQueue& queue);

 private:
  void push(Context& context, CompletionQueue& queue, Bytes entry, bool solicited);
  static void notify(CompletionQueue& queue);

  Violations& violations_;
};

}  // namespace rig
