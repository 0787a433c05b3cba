#include "tests/rig/device/transport.hpp"

namespace rig {

// A request waits for a whole sweep, which gives a program the time to spoil a buffer too early.
bool Transport::sweep() {
  bool progress = false;
  for (auto& [fd, context] : contexts_) {
    if (context.dead) continue;
    for (auto& [number, queue_pair] : context.queue_pairs) {
      progress |= requester_.advance(queue_pair);
      progress |= requester_.collect(queue_pair);
      if (queue_pair.state() == IBV_QPS_ERR) progress |= completer_.flush(queue_pair);
    }
    for (auto& [handle, queue] : context.completion_queues) Completer::notify_if_due(queue);
  }
  return progress;
}

bool Transport::take(Wire::Message& message) {
  if (message.subject == Wire::Subject::request) {
    const auto request = load<Request>(message.head);
    Answer answer{request.ticket, request.source, IBV_WC_RETRY_EXC_ERR};
    if (QueuePair* queue_pair = find_queue_pair(contexts_, request.destination)) {
      answer.status = responder_.respond(*queue_pair, request, message.payload);
      answer.rnr_timer = queue_pair->attributes.min_rnr_timer;
    }
    if (request.opcode != IBV_WR_RDMA_READ) message.payload.clear();
    wire_.send(message.from, Wire::Subject::answer, bytes_of(answer), std::move(message.payload));
    return answer.status == IBV_WC_SUCCESS;
  }
  if (message.subject == Wire::Subject::answer) {
    const auto answer = load<Answer>(message.head);
    QueuePair* queue_pair = find_queue_pair(contexts_, answer.requester);
    return queue_pair != nullptr && requester_.take_answer(*queue_pair, answer, message.payload);
  }
  if (message.subject == Wire::Subject::process_gone) {
    for (auto& [fd, context] : contexts_) {
      if (context.dead) continue;
      for (auto& [number, each] : context.queue_pairs) requester_.lose_process(each, message.from);
    }
  }
  return false;
}

}  // namespace rig
