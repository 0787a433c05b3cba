#include "lnet/initiator/answer_wait.hpp"

namespace ulnet::core {

void AnswerWait::watch(Operation& operation) {
  operation.watch_hook.unlink();
  watched_.push_back(operation);
  if (!is_armed()) loop_.timers.arm(*this, loop_.now() + LinkMonitor::probe_period);
}

// Ending one attempt can run a handler that ends others, so each is taken off a list of its own.
void AnswerWait::end_lost(Link& link) {
  auto& operations = link.part_of(loop_.index).operations;
  List<Message, &Message::link_hook> unchecked;
  unchecked.swap(operations);
  while (!unchecked.empty()) {
    auto& operation = static_cast<Operation&>(unchecked.front());
    unchecked.pop_front();
    operations.push_back(operation);
    if (operation.awaits_response() && operation.link_epoch != link.epoch.get()) {
      attempts_.failed(operation, answer_lost);
    }
  }
}

void AnswerWait::expire() {
  const TimePoint now = loop_.now();
  decltype(watched_) unchecked;
  unchecked.swap(watched_);
  while (!unchecked.empty()) {
    Operation& operation = unchecked.front();
    unchecked.pop_front();
    const auto& progress = operation.progress;
    if (!progress.response_open || progress.has_result) continue;
    watch(operation);
    if (now - operation.launched < LinkMonitor::probe_period) continue;
    // A long REPLY that is still coming in holds up the answers behind it.
    if (progress.routed && operation.response_ticket.load() == 0)
      operation.link->last_long_response.set(now);
    if (progress.routed && operation.awaits_response() && is_lost_beyond_gateway(operation)) {
      attempts_.allow_extra_resend(operation);
      attempts_.failed(operation, {Errc::unreachable, answer_lost.health});
    } else if (progress.has_other_paths) {
      monitor_.probe_soon(*operation.link);
    }
  }
}

bool AnswerWait::is_lost_beyond_gateway(Operation& operation) {
  // A gateway that has lost the far net drops what it was given, and tells only of the route.
  const ProcessId& destination = operation.header.destination;
  if (chooser_.is_dead_end(*operation.link, destination.nid.net())) return true;
  if (loop_.now() - operation.launched < RouteTrials::overdue) return false;
  // A ping starts a trial only if it is free to take another way. A trial's own pings are not.
  const auto& progress = operation.progress;
  if (operation.is_on_portal_zero() && (progress.steered || !progress.has_other_paths))
    return false;
  const TimePoint last_answer =
      operation.view != nullptr ? operation.view->last_answer(operation.gateway) : TimePoint::min();
  const std::lock_guard lock{network_.mutex};
  const auto findings = trials_.examine(operation.gateway, destination, last_answer);
  // A route that delivers is only slow, even if a ping cannot get through its queues.
  const bool delivers = findings.last_answer > loop_.now() - RouteTrials::ping_timeout;
  return findings.lost_at >= operation.launched ||
         (findings.failing_since > operation.launched && !delivers);
}

}  // namespace ulnet::core
