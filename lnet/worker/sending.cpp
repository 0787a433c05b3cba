// An outgoing message on its link's worker: credits, the driver, and what its outcome means.
#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Anything but this node's own pings and pushes, and its answers to those of others.
bool is_cargo(const Message& message) {
  return message.header.portal != wire::ping_portal || message.role == Role::forwarded;
}

}  // namespace

void Worker::send_by(Message& message, Link& link) {
  message.link = &link;
  message.next_hop = link.next_hop;
  if (faults_.has_rules() && message.role != Role::forwarded) [[unlikely]] {
    message.stage = Stage::route;
    if (faults_.delays(message, link.local.nid, now())) return;
  }
  pass_to<Stage::transmit>(link.worker, message);
}

void Worker::transmit(Message& message) {
  Link& link = *message.link;
  Port& port = *link.local.ports[index_];
  message.place = Place::elsewhere;
  link.queued_bytes += message.header.payload_bytes;
  link.queued_cargo += is_cargo(message) ? 1 : 0;
  if (message.aborted.load(std::memory_order_relaxed)) [[unlikely]] {
    return driver_sent(message, {Errc::cancelled, lnd::Health::ok, true});
  }
  if (faults_.has_rules()) [[unlikely]] {
    if (const auto health = faults_.fails_send(message.header, link.local.nid, now())) {
      return driver_sent(message, {Errc::io_error, *health, true});
    }
  }
  if (link.unproven.get() && is_cargo(message)) [[unlikely]] {
    link.used_while_unproven.set(true);
  }
  message.transmitter.store(static_cast<std::uint8_t>(index_), std::memory_order_relaxed);
  if (message.role != Role::operation) {
    message.extended = false;
    send_deadlines_.arm(message, now() + std::chrono::seconds{settings_.transaction_timeout});
  }
  message.place = Place::link_queue;
  if (link.credits.take(message, link.local.peer_credits.get())) take_port_credit(message, port);
}

void Worker::take_port_credit(Message& message, Port& port) {
  message.place = Place::port_queue;
  if (port.credits.take(message, port.local.credits_per_worker.get())) {
    hand_to_driver(message, port);
  }
}

void Worker::hand_to_driver(Message& message, Port& port) {
  message.place = Place::driver;
  if (message.stands_in && message.link_epoch != message.link->epoch.get()) [[unlikely]] {
    return driver_sent(message, stale_choice);
  }
  if (!port.is_open()) [[unlikely]] {
    keep_current();  // The path may have been chosen from news that this worker has not had.
    if (!port.is_open()) {
      return driver_sent(message, {Errc::network_down, lnd::Health::local_aborted, true});
    }
  }
  port.needs_flush = true;
  if (call_driver(port, [&](lnd::Endpoint& driver) { driver.send(message); })) [[likely]] {
    return;
  }
  // Closing has ended it, unless the driver never took it.
  if (message.transmitter.load(std::memory_order_relaxed) == index_) {
    driver_sent(message, {Errc::no_memory, lnd::Health::local_error, true});
  }
}

void Worker::driver_sent(Message& message, const lnd::Outcome& outcome) {
  message.transmitter.store(no_worker, std::memory_order_relaxed);
  message.outcome = outcome;
  message.link_epoch = message.link->epoch.get();
  enqueue(message, Stage::sent);
}

void Worker::abort_send(Message& message, bool expired) {
  if (message.transmitter.load(std::memory_order_relaxed) != index_) return;
  Port& port = *message.link->local.ports[index_];
  if (message.place == Place::driver) {
    port.needs_flush = true;
    call_driver(port, [&](lnd::Endpoint& driver) { driver.abort(message, expired); });
    return;
  }
  if (message.place == Place::link_queue) {
    message.link->credits.stop_waiting(message);
    message.place = Place::elsewhere;
  } else {
    port.credits.stop_waiting(message);
  }
  driver_sent(message, {Errc::cancelled, lnd::Health::ok, true});
}

// Time in the queue of a link that makes progress does not count against a message.
void Worker::send_due(Message& message) {
  const TimePoint due =
      message.link->last_sent + std::chrono::seconds{settings_.transaction_timeout};
  if (due <= now() || message.extended) return abort_send(message, true);
  message.extended = message.place == Place::driver;
  send_deadlines_.arm(message, due);
}

void Worker::return_credits(Message& message, Port& port) {
  const Place place = std::exchange(message.place, Place::elsewhere);
  if (place == Place::elsewhere) return;
  if (place == Place::driver) {
    port.credits.give();
    while (Message* next = port.credits.grant(port.local.credits_per_worker.get())) {
      hand_to_driver(*next, port);
    }
  }
  Credits& credits = message.link->credits;
  credits.give();
  while (Message* next = credits.grant(port.local.peer_credits.get())) {
    take_port_credit(*next, port);
  }
}

void Worker::send_completed(Message& message) {
  Link& link = *message.link;
  Port& port = *link.local.ports[index_];
  const auto type = static_cast<std::size_t>(message.header.type);
  link.queued_bytes -= message.header.payload_bytes;
  link.queued_cargo -= is_cargo(message) ? 1 : 0;
  if (message.role != Role::operation) send_deadlines_.disarm(message);
  return_credits(message, port);

  if (message.outcome.status == Errc::ok) [[likely]] {
    ++link.traffic.sent[type];
    ++port.traffic.sent[type];
    link.last_sent = now();
    if (message.role != Role::forwarded) {
      ++counters_.sent;
      counters_.sent_bytes += message.header.payload_bytes;
    }
    if (!link.local.health.is_best()) [[unlikely]] {
      link.local.health.change(static_cast<int>(settings_.health_sensitivity));
    }
    if (message.outcome.replied) note_arrival(link, MessageType::reply);
  } else {
    ++link.traffic.dropped[type];
    ++port.traffic.dropped[type];
    blame(link, message.outcome);
  }
  pass_to<Stage::left>(message.home, message);
}

void Worker::blame(Link& link, const lnd::Outcome& outcome) {
  if (outcome.health == lnd::Health::ok || outcome.status == Errc::cancelled ||
      outcome.status == Errc::no_match || link.remote == nullptr || node_.is_stopping()) {
    return;
  }
  ++counters_.failures[static_cast<std::size_t>(outcome.health)];
  const std::lock_guard lock{node_.network.mutex};
  node_.recovery.send_failed(link, outcome);
}

bool Worker::may_resend(const Message& message) const {
  return message.resends < settings_.retry_count && settings_.health_sensitivity != 0;
}

void Worker::count_resend(Message& message) {
  ++message.resends;
  ++counters_.resends;
}

}  // namespace ulnet::core
