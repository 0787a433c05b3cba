// Operations whose response is late or can no longer come, and the links that they wait on.
#include "lnet/node/node.hpp"

namespace ulnet::core {

void Worker::probe_silent_links() {
  bool any_waits = false;
  due_.clear();
  operation_deadlines_.for_each([&](Message& each) {
    auto& operation = static_cast<Operation&>(each);
    const auto& progress = operation.progress;
    if (!(progress.has_other_paths || progress.routed) || !progress.response_open) return;
    any_waits = true;
    if (progress.has_result || now() - operation.launched < probe_period) return;
    if (progress.routed && operation.awaits_response() && is_lost_beyond_gateway(operation)) {
      return await_memory([&] { due_.push_back(&each); });
    }
    if (progress.has_other_paths) probe_soon(*operation.link);
  });
  next_probe_ = any_waits ? now() + probe_period : TimePoint::max();
  for (Message* each : due_) {
    attempt_failed(static_cast<Operation&>(*each), {Errc::unreachable, answer_lost.health});
  }
}

bool Worker::is_lost_beyond_gateway(Operation& operation) {
  // A gateway that has lost the far net drops what it was given, and tells only of the route.
  const ProcessId& destination = operation.header.destination;
  if (paths_.is_dead_end(*operation.link, destination.nid.net())) return true;
  // Portal 0 repeats its own messages, and a process with a PID of its own answers no ping.
  if (operation.view == nullptr || destination.pid != lustre_pid ||
      now() - operation.launched < RouteTrials::overdue) {
    return false;
  }
  const std::lock_guard lock{node_.network.mutex};
  const auto findings = node_.route_trials.examine(operation.gateway, destination.nid);
  // A route that delivers is only slow, even if a ping cannot get through its queues.
  const bool delivers =
      operation.view->last_answer(operation.gateway) > now() - RouteTrials::ping_timeout;
  return findings.lost_at >= operation.launched ||
         (findings.failing_since > operation.launched && !delivers);
}

void Worker::probe_soon(Link& link) {
  if (now() - link.last_probe.get() < probe_period) return;
  link.last_probe.set(now());
  node_.workers[link.worker]->post_task([held = link.shared_from_this()] {
    Port& port = *held->local.ports[held->worker];
    if (!port.is_open()) return;
    port.worker.call_driver(port, [&](lnd::Endpoint& driver) { driver.probe(held->next_hop); });
    port.needs_flush = true;
  });
}

void Worker::end_lost_operations() {
  due_.clear();
  operation_deadlines_.for_each([&](Message& each) {
    if (static_cast<Operation&>(each).awaits_response() &&
        each.link_epoch != each.link->epoch.get()) {
      await_memory([&] { due_.push_back(&each); });
    }
  });
  for (Message* each : due_) attempt_failed(static_cast<Operation&>(*each), answer_lost);
}

void Worker::disconnect(Link& link) {
  Port& port = *link.local.ports[index_];
  if (!port.is_open()) return;
  call_driver(port, [&](lnd::Endpoint& driver) { driver.disconnect(link.next_hop); });
  port.needs_flush = true;
}

void Worker::disconnect_soon(Link& link) {
  post_task([this, held = link.shared_from_this()] { disconnect(*held); });
}

void Worker::fail_over_soon(Link& link) {
  post_task([this, held = link.shared_from_this()] {
    if (!held->local.ports[index_]->is_open() || settings_.health_sensitivity == 0) return;
    if (paths_.has_alternative(*held)) disconnect(*held);
  });
}

}  // namespace ulnet::core
