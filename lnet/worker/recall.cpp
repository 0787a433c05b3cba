// Takes memory back from messages that are under way, once its owner has given up on them.
//
// The data path keeps no list of a buffer's messages, and they may be on any worker. So the owner
// only marks the buffer or operation, and for a short while every worker looks for such marks.
#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Most transfers end by themselves within this time, and many recalls share one sweep.
constexpr std::chrono::milliseconds sweep_period{50};

// When the message's connection must be closed to free its memory; never, unless it is recalled.
TimePoint force_time(const Message& message) {
  if (message.role == Role::request) return message.buffer->force_at.load();
  if (message.role != Role::response) return TimePoint::max();
  const Operation& operation = *message.operation;
  return operation.recalled_id == operation.id ? operation.force_at.load() : TimePoint::max();
}

bool is_reply_from_buffer(const Message& message) {
  return message.role == Role::request && message.header.type == MessageType::reply;
}

}  // namespace

void Worker::recall(BufferId id) {
  const auto buffer = node_.portals.table(index_).unlink(id);
  if (!buffer) return;
  if (*buffer != nullptr) return announce_unlink(**buffer);
  node_.portals.table(index_).force_by(id, time() + lnd::release_grace);
  start_sweeps();
}

void Worker::recall(Operation& operation) {
  operation.force_at = now() + lnd::release_grace;
  operation.recalled_id = operation.id.load();
  start_sweeps();
}

void Worker::start_sweeps() {
  if (node_.is_stopping()) return;
  for (const auto& each : node_.workers) {
    if (each->sweeper_.asked.exchange(true)) continue;
    each->post_task([&worker = *each] {
      if (!worker.sweeper_.is_armed()) {
        worker.timers_.arm(worker.sweeper_, worker.now() + sweep_period);
      }
    });
  }
}

void Worker::sweep() {
  // A message that is passing between two workers is missed, so one sweep is not enough.
  if (sweeper_.asked.exchange(false)) sweeper_.until = now() + lnd::release_grace;
  const bool found_sends = sweep_replies();
  const bool found_receives = sweep_receives();
  const bool found_delayed = faults_.hurry_if([](const Message& each) {
    return each.role == Role::operation ? each.aborted.load()
                                        : force_time(each) != TimePoint::max();
  });
  if (found_sends || found_receives || found_delayed || now() < sweeper_.until) {
    timers_.arm(sweeper_, now() + sweep_period);
  }
}

bool Worker::sweep_replies() {
  due_.clear();
  send_deadlines_.for_each([&](Message& each) {
    if (is_reply_from_buffer(each) && force_time(each) != TimePoint::max()) {
      with_reserve([&] { due_.push_back(&each); });
    }
  });
  for (Message* reply : due_) {
    abort_send(*reply, false);
    if (now() >= force_time(*reply)) abort_send(*reply, true);
  }
  return !due_.empty();
}

bool Worker::sweep_receives() {
  bool found = false;
  for (std::uint32_t slot = 0; slot < messages_.capacity(); ++slot) {
    Message& message = *messages_.find(slot);
    if (!message.receiving || message.held || force_time(message) == TimePoint::max()) continue;
    found = true;
    Link& arrival = *message.arrival;
    Port& port = *arrival.local.ports[index_];
    port.needs_flush = true;
    call_driver(port, [&](lnd::Endpoint& driver) { driver.abort_receive(message); });
    if (message.receiving && now() >= force_time(message)) {
      message.receiving = false;  // Asking again could close the next connection.
      disconnect(arrival);
    }
  }
  return found;
}

}  // namespace ulnet::core
