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
    // A long REPLY that is still coming in holds up the answers behind it.
    if (progress.routed && operation.response_ticket.load() == 0) {
      operation.link->last_long_response.set(now());
    }
    if (progress.routed && operation.awaits_response() && is_lost_beyond_gateway(operation)) {
      return with_reserve([&] { due_.push_back(&each); });
    }
    if (progress.has_other_paths) probe_soon(*operation.link);
  });
  next_probe_ = any_waits ? now() + probe_period : TimePoint::max();
  for (Message* each : due_) {
    allow_extra_resend(static_cast<Operation&>(*each));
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
  const auto findings = node_.route_trials.examine(operation.gateway, destination.nid,
                                                   operation.view->last_answer(operation.gateway));
  // A route that delivers is only slow, even if a ping cannot get through its queues.
  const bool delivers = findings.last_answer > now() - RouteTrials::ping_timeout;
  return findings.lost_at >= operation.launched ||
         (findings.failing_since > operation.launched && !delivers);
}

void Worker::report_losses(const Message& ping, PeerView& peer) {
  TimePoint last_loss = TimePoint::min();
  paths_.for_each_next_hop(peer, [&](Link& link) {
    last_loss = std::max(last_loss, link.last_loss.get());
    probe_soon(link);  // The other end may have given the connection up unseen.
  });
  if (last_loss > now() - PutLedger::memory) {
    notify_sender(ping.header, *ping.arrival, wire::Refusal::recent_loss, now() - last_loss);
  }
}

// A kernel router tells nobody what died with a connection, and no router need notice that a
// response did. So the destination of a trial reports on its side of the last hop.
void Worker::report_last_hop(const Message& ping) {
  const ProcessId& last_hop = ping.arrival->next_hop;
  if (last_hop == ping.header.source || ping.arrival->remote == nullptr) return;
  PeerView* router = paths_.view(last_hop);
  if (router != nullptr && router->ni != nullptr) report_losses(ping, *router);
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
      with_reserve([&] { due_.push_back(&each); });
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
