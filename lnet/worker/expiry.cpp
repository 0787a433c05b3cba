// Operations that end before their time: by their deadline, by a cancel, or with their node.
#include "lnet/node/node.hpp"

namespace ulnet::core {

// Called again while the operation lasts: to give its result one turn after the abort, in which
// most sends end so that result and release are one event, and then to force it.
void Worker::operation_due(Operation& operation) {
  auto& progress = operation.progress;
  if (!progress.has_result) {
    if (operation.awaits_response()) {
      ++counters_.response_timeouts;
      // A gateway is not at fault for a silent node behind it.
      if (operation.header.destination.nid == operation.next_hop.nid) {
        blame(*operation.link, {Errc::timed_out, lnd::Health::remote_timeout});
      }
    }
    progress.has_result = true;
    operation.result = Errc::timed_out;
  }
  operation.close_response();
  if (!progress.sending && !progress.response_open) {
    operation.wait_hook.unlink();
    return report(operation, true);
  }
  if (!std::exchange(progress.abort_asked, true)) {
    ask_abort(operation, false);
    operation_deadlines_.arm(operation, now());
  } else if (!progress.reported) {
    operation_deadlines_.arm(operation, now() + lnd::release_grace);
    recall(operation);
    report(operation, false);
  } else {
    ask_abort(operation, true);
  }
}

void Worker::ask_abort(Operation& operation, bool expired) {
  if (!operation.progress.sending || operation.link == nullptr) return;
  operation.aborted = true;
  Worker& owner = *node_.workers[operation.link->worker];
  if (&owner == this) return abort_send(operation, expired);
  owner.post_task([&owner, &operation, expired, id = operation.id.load()] {
    if (operation.id == id) owner.abort_send(operation, expired);
  });
}

void Worker::cancel_operation(std::uint64_t id) {
  if (!is_own_thread()) return post_task([this, id] { cancel_operation(id); });
  Operation* operation = find_operation(id);
  if (operation == nullptr || id == 0 || operation->id != id || operation->progress.has_result) {
    return;
  }
  operation->progress.has_result = true;
  operation->result = node_.is_stopping() ? Errc::shut_down : Errc::cancelled;
  // One that is not armed has not started, or is among those that are being found due just now.
  if (operation_deadlines_.disarm(*operation)) operation_deadlines_.arm(*operation, now());
  if (!in_turn_) wake();
}

void Worker::end_everything() {
  with_reserve([&] {
    faults_.set_rules({});
    // Another thread's work is either in the mailbox or the table by now, or it is refused.
    const std::lock_guard no_posters{foreign_mutex_};
    std::vector<std::uint64_t> ids;
    operation_deadlines_.for_each(
        [&](Message& each) { ids.push_back(static_cast<Operation&>(each).id); });
    for (const std::uint64_t id : ids) cancel_operation(id);
    for (const BufferId buffer : node_.portals.table(index_).linked_ids()) (void)unlink(buffer);
  });
}

}  // namespace ulnet::core
