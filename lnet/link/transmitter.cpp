#include "lnet/link/transmitter.hpp"

namespace ulnet::core {
namespace {

// Anything but this node's own pings and pushes, and its answers to those of others.
bool is_cargo(const Message& message) {
  return message.header.portal != wire::ping_portal || message.role == Role::forwarded;
}

}  // namespace

bool Transmitter::send_copy_of(Message& message, WorkerLink& by) {
  const wire::Header& header = message.header;
  const lnd::Payload& payload = message.outgoing();
  // The payload of a GET is its sink, which the driver may want to fill directly if it is large.
  return by.channel != nullptr && payload.size() <= by.channel->max_copy_bytes &&
         !payload.on_device() && !faults_.has_rules() && header.destination == by.link.next_hop &&
         header.source.nid == by.link.local.nid &&
         send_copy(by, header, header.payload_bytes != 0 ? payload : lnd::Payload{});
}

void Transmitter::send_by(Message& message, Link& link) {
  message.link = &link;
  message.next_hop = link.next_hop;
  const bool may_spread = message.outgoing().size() >= lnd::min_spread_bytes;
  const unsigned carrier = may_spread ? choose_bulk_carrier(message, link) : link.worker;
  if (faults_.has_rules() && message.role != Role::forwarded) [[unlikely]] {
    message.stage = Stage::route;
    message.carrier = static_cast<std::uint8_t>(carrier);
    if (faults_.delays(message, link.local.nid)) return;
  }
  hand_to_carrier(message, carrier);
}

// The link's home and the workers that have offered themselves take turns.
unsigned Transmitter::choose_bulk_carrier(const Message& message, Link& link) const {
  const std::uint64_t others = link.bulk_workers.load(std::memory_order_relaxed);
  if (others == 0 ||
      (message.header.type == MessageType::get && !link.local.fills_sinks_directly.get())) {
    return link.worker;
  }
  std::uint8_t& last = link.part_of(loop_.index).last_bulk_worker;
  const int first_candidate = last + 1;
  const std::uint64_t from_there =
      std::rotr(others | std::uint64_t{1} << link.worker, first_candidate);
  return last = (first_candidate + std::countr_zero(from_there)) % max_workers;
}

void Transmitter::hand_to_carrier(Message& message, unsigned carrier) {
  message.carrier = static_cast<std::uint8_t>(carrier);
  if (loop_.keeps(carrier, message, Stage::transmit)) transmit(message);
}

void Transmitter::transmit(Message& message) {
  Link& link = *message.link;
  WorkerLink& part = link.part_of(loop_.index);
  message.departure = &part;
  message.place = Place::elsewhere;
  part.queued_bytes += message.header.payload_bytes;
  part.queued_cargo += is_cargo(message) ? 1 : 0;
  if (message.aborted.load(std::memory_order_relaxed)) [[unlikely]] {
    return driver_sent(message, {Errc::cancelled, lnd::Health::ok, true});
  }
  if (faults_.has_rules()) [[unlikely]] {
    if (const auto health = faults_.fails_send(message.header, link.local.nid)) {
      return driver_sent(message, {Errc::io_error, *health, true});
    }
  }
  if (link.unproven.get() && is_cargo(message)) [[unlikely]] {
    link.used_while_unproven.set(true);
  }
  message.transmitter.store(message.carrier, std::memory_order_relaxed);
  if (message.role != Role::operation) {
    message.extended = false;
    deadlines_.arm(message, loop_.now() + copy_.transaction_timeout());
  }
  message.place = Place::link_queue;
  if (part.credits.take(message, link.local.peer_credits.get())) take_port_credit(message);
}

void Transmitter::take_port_credit(Message& message) {
  Port& port = message.departure->port;
  message.place = Place::port_queue;
  if (port.credits.take(message, port.local.credits_per_worker.get())) hand_to_driver(message);
}

void Transmitter::hand_to_driver(Message& message) {
  WorkerLink& part = *message.departure;
  Port& port = part.port;
  message.place = Place::driver;
  if (message.stands_in && message.link_epoch != part.link.epoch.get()) [[unlikely]] {
    return driver_sent(message, stale_choice);
  }
  if (!port.is_open()) [[unlikely]] {
    copy_.keep_current();  // The path may have been chosen from news that this worker has not had.
    if (!port.is_open()) {
      return driver_sent(message, {Errc::network_down, lnd::Health::local_aborted, true});
    }
  }
  const bool open = ports_.give(port, [&](lnd::Endpoint& driver) {
    if (part.channel == nullptr && part.view != nullptr)
      part.attach(driver.channel_to(message.next_hop));
    driver.send(message);
  });
  // Closing the port has ended the message, unless the driver never took it.
  if (!open && message.transmitter.load(std::memory_order_relaxed) == loop_.index) [[unlikely]] {
    driver_sent(message, {Errc::no_memory, lnd::Health::local_error, true});
  }
}

void Transmitter::driver_sent(Message& message, const lnd::Outcome& outcome) {
  message.transmitter.store(no_worker, std::memory_order_relaxed);
  message.outcome = outcome;
  if (!outcome.never_left) message.link_epoch = message.link->epoch.get();
  loop_.enqueue(message, Stage::sent);
}

void Transmitter::return_credits(Message& message) {
  WorkerLink& part = *message.departure;
  const LocalNi& local = part.port.local;
  const Place place = std::exchange(message.place, Place::elsewhere);
  if (place == Place::elsewhere) return;
  if (place == Place::driver) {
    part.port.credits.give();
    while (Message* next = part.port.credits.grant(local.credits_per_worker.get()))
      hand_to_driver(*next);
  }
  part.credits.give();
  while (Message* next = part.credits.grant(local.peer_credits.get())) take_port_credit(*next);
}

void Transmitter::complete(Message& message) {
  WorkerLink& part = *message.departure;
  const wire::Header& header = message.header;
  part.queued_bytes -= header.payload_bytes;
  part.queued_cargo -= is_cargo(message) ? 1 : 0;
  if (message.role != Role::operation) message.disarm_deadline();
  return_credits(message);

  if (message.outcome.status == Errc::ok) [[likely]] {
    count_sent(part, header.type);
    part.link.last_sent.set(loop_.now());
    if (message.role != Role::forwarded) {
      ++loop_.counters.sent;
      loop_.counters.sent_bytes += header.payload_bytes;
    }
    if (HealthValue& health = part.port.local.health; !health.is_best()) [[unlikely]] {
      health.change(static_cast<int>(copy_.settings.health_sensitivity));
    }
    if (message.outcome.replied) intake_.note_arrival(part, MessageType::reply);
  } else if (!is_bounced(message)) {
    ++part.traffic.dropped[static_cast<std::size_t>(header.type)];
    ++part.port.traffic.dropped[static_cast<std::size_t>(header.type)];
    blame(part.link, message.outcome);
  }
}

void Transmitter::abort_soon(Message& message, bool expired, const Callback<bool()>& is_wanted) {
  message.aborted = true;
  Transmitter& carrier = *all_[message.carrier];
  if (&carrier == this) return abort(message, expired);
  carrier.loop_.post_task([&carrier, &message, expired, is_wanted] {
    if (is_wanted()) carrier.abort(message, expired);
  });
}

void Transmitter::abort(Message& message, bool expired) {
  if (message.transmitter.load(std::memory_order_relaxed) != loop_.index) return;
  WorkerLink& part = *message.departure;
  if (message.place == Place::driver) {
    ports_.give(part.port, [&](lnd::Endpoint& driver) { driver.abort(message, expired); });
    return;
  }
  if (message.place == Place::link_queue) {
    part.credits.stop_waiting(message);
    message.place = Place::elsewhere;
  } else {
    part.port.credits.stop_waiting(message);
  }
  driver_sent(message, {Errc::cancelled, lnd::Health::ok, true});
}

// Time in the queue of a link that makes progress does not count against a message.
void Transmitter::send_due(Message& message) {
  const TimePoint due = message.link->last_sent.get() + copy_.transaction_timeout();
  if (due <= loop_.now() || message.extended) return abort(message, true);
  message.extended = message.place == Place::driver;
  deadlines_.arm(message, due);
}

void Transmitter::blame(Link& link, const lnd::Outcome& outcome) {
  if (outcome.health == lnd::Health::ok || outcome.status == Errc::cancelled ||
      outcome.status == Errc::no_match || link.remote == nullptr || loop_.runtime.is_stopping()) {
    return;
  }
  ++loop_.counters.failures[static_cast<std::size_t>(outcome.health)];
  const std::lock_guard lock{network_.mutex};
  recovery_.send_failed(link, outcome);
}

}  // namespace ulnet::core
