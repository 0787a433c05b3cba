// Operations whose response is late or can no longer come, and the links that they wait on.
#include "lnet/node/node.hpp"

namespace ulnet::core {

void Worker::probe_silent_links() {
  bool any_waits = false;
  due_.clear();
  operation_deadlines_.for_each([&](Message& each) {
    auto& operation = static_cast<Operation&>(each);
    if (!operation.progress.has_other_paths || !operation.progress.response_open) return;
    any_waits = true;
    if (operation.progress.has_result || now() - operation.started < probe_period) return;
    Link& link = *operation.link;
    // A gateway that has lost the far net drops what it was given, and tells only of the route.
    const Net net = operation.header.destination.nid.net();
    if (operation.awaits_response() && net != link.next_hop.nid.net() &&
        paths_.is_dead_end(link, net)) {
      return await_memory([&] { due_.push_back(&each); });
    }
    if (now() - link.last_probe.get() < probe_period) return;
    link.last_probe.set(now());
    node_.workers[link.worker]->post_task([held = link.shared_from_this()] {
      Port& port = *held->local.ports[held->worker];
      if (!port.is_open()) return;
      port.worker.call_driver(port, [&](lnd::Endpoint& driver) { driver.probe(held->next_hop); });
      port.needs_flush = true;
    });
  });
  next_probe_ = any_waits ? now() + probe_period : TimePoint::max();
  for (Message* each : due_) {
    attempt_failed(static_cast<Operation&>(*each), {Errc::unreachable, answer_lost.health});
  }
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
