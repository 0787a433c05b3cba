#include "lnet/worker/worker.hpp"

#include "lnet/worker/port_host.hpp"

namespace ulnet::core {
namespace {

// Longer than it takes to wake a sleeping peer, or two nodes would keep each other asleep.
constexpr std::chrono::microseconds adaptive_spin{100};
// Enough for an application to post an answer and get its event before the worker sleeps again.
constexpr unsigned turns_between_sleeps = 3;

}  // namespace

bool Worker::turn(Drivers drivers) {
  loop.begin_turn();
  parts.straight_sender.end_run();
  bool busy = loop.sleeper.take_wake_up() && take_mail();
  if (has_stages() || parts.ports.needs_flush()) {
    busy = true;
    work();
  } else if (parts.straight_sender.has_events()) {  // Worker::flush() has sent their PUTs.
    busy = true;
    parts.straight_sender.raise_events();
  }
  if (drivers == Drivers::poll) parts.ports.poll();
  if (has_work()) {
    busy = true;
    raise_arrivals();  // Usually there is nothing else. Answers leave before the timers are looked
                       // at.
    has_stages() || parts.straight_sender.has_events() ? work() : flush_drivers_and_mail();
  }
  if (loop.timers.expire(loop.now()) || !loop.ready.empty()) {
    busy = true;
    work();
  }
  if (busy) last_busy_ = loop.now();
  loop.end_turn(busy);
  return busy;
}

// Whatever made a piece of mail possible was published before the mail was sent.
bool Worker::take_mail() {
  loop.take_mail();
  parts.copy.keep_current();
  if (loop.index == 0) follow_network_tasks();
  const bool had_stages = has_stages();
  run_stages();
  if (!loop.run_tasks() && !had_stages) return false;
  work();
  return true;
}

void Worker::work() {
  run_stages();
  parts.ports.flush();
  if (parts.straight_sender.has_events()) {
    parts.straight_sender.raise_events();
    run_stages();
    parts.ports.flush();
  }
  loop.send_mail();
}

[[gnu::always_inline]] inline void Worker::raise_arrivals() {
  parts.arrivals.drain([this](const EventQueue::Entry& entry) {
    entry.handler->on_event(entry.event);
    if (entry.ack_by != nullptr) parts.straight_receiver.acknowledge(entry);
  });
}

[[gnu::always_inline]] inline void Worker::flush_drivers_and_mail() {
  parts.ports.flush();
  loop.send_mail();
}

// The rounds are bounded, since a handler can post an operation that fails at once, and so on.
inline void Worker::run_stages() {
  constexpr int most_rounds = 4;
  for (int round = 0; round < most_rounds && has_stages(); ++round) {
    // These come first, because a buffer's release may be among the others.
    raise_arrivals();
    if (!parts.arrivals.empty()) continue;
    for (ReadyQueue batch = std::move(loop.ready); Message* message = batch.pop_front();)
      run(*message);
    if (parts.operations.has_posted()) parts.operations.start_posted();
  }
}

void Worker::run(Message& message) {
  switch (message.stage) {
    case Stage::start:
      return parts.operations.adopt(static_cast<Operation&>(message));
    case Stage::route:
    case Stage::transmit:
      if (loop.keeps(message.carrier, message, Stage::transmit))
        parts.transmitter.transmit(message);
      return;
    case Stage::sent:
      return sent(message);
    case Stage::left:
      return left(message);
    case Stage::resume:
      return resume(message);
    case Stage::received:
      return received(message);
    case Stage::event:
      return message.role == Role::response ? parts.responses.arrived(message)
                                            : parts.requests.deliver(message);
    case Stage::recycle:
      return parts.intake.recycle(message);
  }
}

void Worker::sent(Message& message) {
  parts.transmitter.complete(message);
  if (loop.keeps(message.home, message, Stage::left)) left(message);
}

void Worker::left(Message& message) {
  if (parts.transmitter.falls_back(message)) return;
  if (message.role == Role::operation)
    return parts.operations.left(static_cast<Operation&>(message));
  message.role == Role::forwarded ? parts.router.left(message)
                                  : parts.requests.response_left(message);
}

void Worker::received(Message& message) {
  if (message.role == Role::request) return parts.requests.received(message);
  if (message.role == Role::forwarded) return parts.router.forward(message);
  if (message.role != Role::response) return parts.requests.ended_early(message);
  if (message.outcome.status == Errc::ok) {
    parts.intake.count_received(message.incoming().size());
  } else if (!wire::is_of_portal_zero(message.header.handle)) {
    // On a slow path a ping may end in the middle of its answer, which loses nothing.
    parts.intake.drop(message.header, *message.arrival, DropCause::broken_off);
  }
  if (loop.keeps(message.operation->home, message, Stage::event)) parts.responses.arrived(message);
}

void Worker::resume(Message& message) {
  message.held = false;
  const bool has_waited_for_turn = message.role == Role::held_back || message.role == Role::copy;
  if (has_waited_for_turn && !parts.requests.take_again(message)) return;
  if (message.abandoned) return received(message);
  parts.ports.give(message.arrival->port, [&](lnd::Endpoint& driver) { driver.resume(message); });
}

void Worker::flush_now() {
  if (!loop.is_own_thread()) return;
  parts.straight_sender.end_run();
  if (!loop.is_in_turn()) {
    loop.set_now(loop.runtime.now());
    loop.end_idle_time();
  }
  if (parts.operations.has_posted()) parts.operations.start_posted();
  flush_drivers_and_mail();
}

lnd::Wait Worker::next_wait() {
  if (has_work() || loop.sleeper.is_woken()) return {.busy = true};
  const lnd::Wait wait = parts.ports.prepare_wait();
  return {wait.busy || has_work(), std::min(wait.deadline, loop.timers.next())};
}

bool Worker::turn_until_busy(Duration max_wait) {
  // Going to sleep finds out what a poll would, so between two sleeps that system call is spared.
  const bool sleeps_next = turns_without_poll_ != 0 && max_wait > Duration{};
  if (sleeps_next) --turns_without_poll_;
  if (turn(sleeps_next ? Drivers::leave : Drivers::poll)) return true;
  const TimePoint end = after(loop.now(), max_wait);
  const WaitMode mode = loop.runtime.options.wait;
  while (loop.now() < end && !loop.runtime.is_stopping()) {
    const Duration idle = loop.now() - last_busy_;
    const bool hog = yielder_.shares_core_with_hog(loop.now());
    if (mode == WaitMode::busy || (mode == WaitMode::adaptive && idle < adaptive_spin && !hog)) {
      if (!hog)
        loop.set_now(loop.now() + yielder_.idle_for(idle));  // That time was not our polling.
    } else if (const lnd::Wait wait = next_wait(); !wait.busy) {
      if (const TimePoint until = std::min(wait.deadline, end); until > loop.now())
        sleep_until(until);
      loop.end_idle_time();
    }
    if (turn()) return true;
  }
  return false;
}

void Worker::sleep_until(TimePoint deadline) {
  if (!loop.sleeper.fall_asleep()) return;
  const bool slept = parts.ports.sleep_in_driver(deadline);
  turns_without_poll_ =
      slept && loop.runtime.options.wait == WaitMode::sleep ? turns_between_sleeps : 0;
  if (!slept)
    loop.sleeper.sleep(deadline == TimePoint::max() ? Duration::max() : deadline - loop.now());
}

bool Worker::arm_wait_fd() {
  loop.end_idle_time();
  const lnd::Wait wait = next_wait();
  const TimePoint time = loop.runtime.now();
  return !wait.busy && wait.deadline > time &&
         loop.sleeper.arm(wait.deadline == TimePoint::max() ? Duration::max()
                                                            : wait.deadline - time);
}

void Worker::adopt_network() {
  parts.straight_sender.end_run();
  with_reserve([&] {
    const std::lock_guard lock{parts.node.network.mutex};
    parts.faults.set_rules(loop.runtime.is_stopping() ? Faults{} : parts.node.network.faults);
    parts.copy.copy();
    parts.views.invalidate();
  });
  parts.router.set_limits(Router::pool_limits(parts.copy.settings, loop.runtime.options.workers));
  parts.ports.follow_interfaces();
}

void Worker::follow_network_tasks() {
  const TimePoint due = parts.node.network.next_task();
  if (due == TimePoint::max() || loop.runtime.is_stopping()) return;
  if (!network_tasks_.is_armed() || network_tasks_.due != due) loop.timers.arm(network_tasks_, due);
}

std::shared_ptr<lnd::Host> Worker::make_host(Port& port) {
  return std::make_shared<PortHost>(parts, static_cast<Ports::Owner&>(*this), port);
}

void Worker::end_operations_soon(Link& link) {
  link.for_each_part([&](unsigned index, const WorkerLink& part) {
    if (index == loop.index && part.operations.empty()) return;
    Worker& user = *all[index];
    user.loop.post_task(
        [&user, held = link.shared_from_this()] { user.parts.answer_wait.end_lost(*held); });
  });
}

void Worker::end_everything() {
  // Another thread's work is either in the mailbox or the table by now, or it is refused.
  const std::lock_guard no_posters{loop.foreign_mutex};
  parts.operations.cancel_all();
  parts.guard.end_parking();
  MatchTable& table = parts.node.portals.table(loop.index);
  for (const BufferId buffer : with_reserve([&] { return table.linked_ids(); }))
    (void)unlink(buffer);
}

}  // namespace ulnet::core
