#include "tests/rig/device/completer.hpp"

namespace rig {

void Completer::finish_send(QueuePair& queue_pair, ibv_wc_status status) {
  const Posted request = std::move(queue_pair.pending.front());
  queue_pair.pending.pop_front();
  queue_pair.attempt = {};
  const bool failed = status != IBV_WC_SUCCESS;
  if (request.signalled || failed) {
    push(*queue_pair.context, *queue_pair.send_completions,
         queue_pair.rings->encode_send(request, status), failed);
  }
  if (!failed) return;
  ++queue_pair.context->adapter->counters.failed_requests;
  enter_error(queue_pair);
}

void Completer::finish_receive(QueuePair& queue_pair, const Receive& receive,
                               const Arrival& arrival, bool solicited) {
  push(*queue_pair.context, *queue_pair.receive_completions,
       queue_pair.rings->encode_receive(receive, arrival),
       solicited || arrival.status != IBV_WC_SUCCESS);
}

void Completer::enter_error(QueuePair& queue_pair) {
  if (std::exchange(queue_pair.attributes.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  Context& context = *queue_pair.context;
  queue_pair.attempt = {};
  if (context.adapter->model->flush == Flush::terminal_entry) {
    for (CompletionQueue* queue :
         std::set{queue_pair.send_completions, queue_pair.receive_completions}) {
      push(context, *queue, queue_pair.rings->encode_terminal(), true);
    }
  }
  flush(queue_pair);
  if (queue_pair.shared != nullptr) context.raise(IBV_EVENT_QP_LAST_WQE_REACHED, queue_pair);
}

bool Completer::flush(QueuePair& queue_pair) {
  const Flush style = queue_pair.context->adapter->model->flush;
  const auto has_entry = [&](unsigned earlier) {
    return style == Flush::entry_for_each || (style == Flush::entry_for_queue && earlier == 0);
  };
  unsigned sends = 0, receives = 0;
  for (const Posted& request : std::exchange(queue_pair.pending, {})) {
    if (!has_entry(sends++)) continue;
    push(*queue_pair.context, *queue_pair.send_completions,
         queue_pair.rings->encode_send(request, IBV_WC_WR_FLUSH_ERR), true);
  }
  while (queue_pair.shared == nullptr) {
    const auto receive = queue_pair.rings->next_receive();
    if (!receive) break;
    if (has_entry(receives++)) {
      finish_receive(queue_pair, *receive, {.status = IBV_WC_WR_FLUSH_ERR}, false);
    }
  }
  return sends + receives != 0;
}

void Completer::push(Context& context, CompletionQueue& queue, Bytes entry, bool solicited) {
  if (queue.failed) return;
  if (!queue.ignores_overrun && !queue.ring->has_room_for(entry)) {
    violations_.add(context.adapter->name() + ": a completion queue was overrun");
    return fail(context, queue);
  }
  const auto armed = queue.ring->arm_request();
  queue.ring->push(std::move(entry));
  ++context.adapter->counters.completions;
  queue.entries_since_solicited = solicited ? 0 : queue.entries_since_solicited + 1;
  if (armed && (solicited || !armed->solicited_only)) notify(queue);
}

void Completer::fail(Context& context, CompletionQueue& queue) {
  if (!std::exchange(queue.failed, true)) context.raise(IBV_EVENT_CQ_ERR, queue);
}

void Completer::notify_if_due(CompletionQueue& queue) {
  const auto armed = queue.ring->arm_request();
  if (armed && armed->unread > (armed->solicited_only ? queue.entries_since_solicited : 0)) {
    notify(queue);
  }
}

void Completer::notify(CompletionQueue& queue) {
  queue.ring->disarm();
  if (queue.channel && queue.channel->post({queue.user_handle})) ++queue.completion_events;
}

}  // namespace rig
