// A worker's turn, its waiting, and the passing of messages between threads.
#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Longer than it takes to wake a sleeping peer, or two nodes would keep each other asleep.
constexpr std::chrono::microseconds adaptive_spin{100};
// A longer gap between two turns is time that the thread spent on something else.
constexpr std::chrono::milliseconds longest_idle_turn{1};
// Enough for an application to post an answer and get its event before the worker sleeps again.
constexpr unsigned turns_between_sleeps = 3;

}  // namespace

Worker::Worker(Node& node, unsigned index, unsigned worker_count)
    : node_(node), index_(index), paths_(node, index), outboxes_(worker_count) {}

void Worker::claim() {
  if (is_own_thread()) [[likely]] {
    return;
  }
  const std::lock_guard no_loan{loan_mutex_};
  thread_ = this_thread();
}

bool Worker::try_borrow() {
  if (!loan_mutex_.try_lock()) return false;
  if (thread_.load() != nullptr) {
    loan_mutex_.unlock();
    return false;
  }
  thread_ = this_thread();
  return true;
}

void Worker::end_loan() {
  thread_ = nullptr;
  loan_mutex_.unlock();
}

bool Worker::turn(Drivers drivers) {
  claim();
  assert(!in_turn_);
  in_turn_ = true;
  const TimePoint now = node_.now();
  if (const Duration gap = now - now_.get(); last_turn_was_idle_ && gap < longest_idle_turn) {
    counters_.idle_poll_ns += static_cast<std::uint64_t>(std::max<std::int64_t>(gap.count(), 0));
  }
  now_.set(now);

  // Mail first: whatever made it possible has been published before it was sent.
  if (sleeper_.take_wake_up()) mailbox_.take(ready_, tasks_);
  keep_current();
  bool busy = has_queued_work() || !tasks_.empty();
  if (busy) {
    drain();
    if (!tasks_.empty()) run_tasks();
    flush_ports();
  }

  if (drivers == Drivers::poll) {
    for (Port* port : polled_ports_) {
      bool worked = true;
      const bool open =
          call_driver(*port, [&](lnd::Endpoint& driver) { worked = driver.poll(now); });
      if (worked) busy = port->needs_flush = true;
      if (!open) break;
    }
  }
  if (busy || has_queued_work()) {
    busy = true;
    drain();
    flush_ports();  // Answers leave before the timers are looked at.
  }
  if (run_timers() || has_queued_work()) {
    busy = true;
    drain();
    flush_ports();
  }
  if (busy) last_busy_ = now;
  last_turn_was_idle_ = !busy;
  in_turn_ = false;
  return busy;
}

void Worker::run_tasks() {
  for (const auto& task : tasks_) task();
  tasks_.clear();
}

// Bounded, since a handler can post an operation that fails at once, and so on for ever.
void Worker::drain() {
  constexpr int most_rounds = 4;
  for (int round = 0; round < most_rounds && has_queued_work(); ++round) {
    for (ReadyQueue batch = std::move(ready_); Message* message = batch.pop_front();) run(*message);
    while (Message* message = posted_.pop_front()) start(static_cast<Operation&>(*message));
  }
}

void Worker::run(Message& message) {
  if (message.stage == Stage::received) return receive_completed(message);
  if (message.stage == Stage::sent) return send_completed(message);
  switch (message.stage) {
    case Stage::start:
      return start(static_cast<Operation&>(message));
    case Stage::route:
      return pass_to<Stage::transmit>(message.link->worker, message);
    case Stage::transmit:
      return transmit(message);
    case Stage::sent:
      return send_completed(message);
    case Stage::left:
      return left(message);
    case Stage::resume:
      return resume_receive(message);
    case Stage::received:
      return receive_completed(message);
    case Stage::event:
      return raise_event(message);
    case Stage::recycle:
      return recycle(message);
  }
}

void Worker::left(Message& message) {
  if (message.role == Role::operation) return operation_left(static_cast<Operation&>(message));
  message.role == Role::forwarded ? router_.left(message) : response_left(message);
}

void Worker::raise_event(Message& message) {
  message.role == Role::response ? response_arrived(message) : deliver(message);
}

void Worker::flush_ports() {
  for (Port* port : ports_) {
    if (!std::exchange(port->needs_flush, false)) continue;
    if (!call_driver(*port, [&](lnd::Endpoint& driver) { driver.flush(now()); })) break;
  }
  if (has_outgoing_mail_) send_mail();
}

void Worker::send_mail() {
  has_outgoing_mail_ = false;
  for (unsigned worker = 0; worker < outboxes_.size(); ++worker) {
    if (outboxes_[worker].empty()) continue;
    node_.workers[worker]->mailbox_.add(std::move(outboxes_[worker]));
    node_.workers[worker]->wake();
  }
}

void Worker::flush_now() {
  if (!is_own_thread()) return;
  if (!in_turn_) {
    now_.set(node_.now());
    last_turn_was_idle_ = false;
  }
  while (Message* message = posted_.pop_front()) start(static_cast<Operation&>(*message));
  flush_ports();
}

bool Worker::run_timers() {
  const TimePoint time = now();
  bool any = router_.expire(time);
  any |= timers_.expire(time);
  // Collected first: handling one can make it due again at once, for the next turn.
  if (operation_deadlines_.may_be_due(time)) [[unlikely]] {
    for (Message* due : operation_deadlines_.take_due(time, due_)) {
      operation_due(static_cast<Operation&>(*due));
      any = true;
    }
  }
  while (Message* due = send_deadlines_.pop_due(time)) {
    send_due(*due);
    any = true;
  }
  // Once a stopping node has closed its ports, only parked PUTs are left, and no copy can come.
  while (Message* due =
             wait_deadlines_.pop_due(ports_.empty() ? time + std::chrono::hours{1} : time)) {
    wait_due(*due);
    any = true;
  }
  if (time >= faults_.next_due()) [[unlikely]] {
    ready_.append(faults_.take_due(time));
    any = true;
  }
  if (const auto lost = node_.lost_links(); lost != lost_links_seen_) [[unlikely]] {
    lost_links_seen_ = lost;
    end_lost_operations();
    any = true;
  }
  if (time >= next_probe_) [[unlikely]] {
    probe_silent_links();
    any = true;
  }
  if (index_ == 0 && time >= node_.network.next_task() && !node_.is_stopping()) [[unlikely]] {
    node_.network.run_tasks(time);
    any = true;
  }
  return any;
}

lnd::Wait Worker::next_wait() {
  lnd::Wait wait{
      has_queued_work() || sleeper_.is_woken() || generation_ != node_.network.generation(),
      std::min({operation_deadlines_.next(), send_deadlines_.next(), wait_deadlines_.next(),
                router_.next_due(), faults_.next_due(), timers_.next(), next_probe_,
                index_ == 0 ? node_.network.next_task() : TimePoint::max()})};
  for (auto port = polled_ports_.begin(); port != polled_ports_.end() && !wait.busy; ++port) {
    lnd::Wait own;
    if (!call_driver(**port, [&](lnd::Endpoint& driver) { own = driver.prepare_wait(now()); })) {
      return {.busy = true};
    }
    wait = {own.busy || !ready_.empty(), std::min(wait.deadline, own.deadline)};
  }
  return wait;
}

bool Worker::turn_until_busy(Duration max_wait) {
  // Going to sleep finds out what a poll would, so between two sleeps that system call is spared.
  const bool sleeps_next = turns_without_poll_ != 0 && max_wait > Duration{};
  if (sleeps_next) --turns_without_poll_;
  if (turn(sleeps_next ? Drivers::leave : Drivers::poll)) return true;
  const TimePoint end = after(now(), max_wait);
  const WaitMode mode = node_.options.wait;
  while (now() < end && !node_.is_stopping()) {
    const Duration idle = now() - last_busy_;
    const bool hog = yielder_.shares_core_with_hog(now());
    if (mode == WaitMode::busy || (mode == WaitMode::adaptive && idle < adaptive_spin && !hog)) {
      if (!hog) now_.set(now() + yielder_.idle_for(idle));  // That time was not our polling.
    } else if (const lnd::Wait wait = next_wait(); !wait.busy) {
      if (const TimePoint until = std::min(wait.deadline, end); until > now()) sleep_until(until);
      last_turn_was_idle_ = false;
    }
    if (turn()) return true;
  }
  return false;
}

void Worker::sleep_until(TimePoint deadline) {
  if (!sleeper_.fall_asleep()) return;
  bool slept = false;
  const auto sleep = [&](lnd::Endpoint& driver) {
    slept = driver.sleep(sleeper_.bell(), deadline);
  };
  if (polled_ports_.size() == 1 && !call_driver(*polled_ports_[0], sleep)) return;
  if (slept) {
    if (node_.options.wait == WaitMode::sleep) turns_without_poll_ = turns_between_sleeps;
    return;
  }
  turns_without_poll_ = 0;
  sleeper_.sleep(deadline == TimePoint::max() ? Duration::max() : deadline - now());
}

bool Worker::arm_wait_fd() {
  claim();
  last_turn_was_idle_ = false;
  const lnd::Wait wait = next_wait();
  const TimePoint time = node_.now();
  return !wait.busy && wait.deadline > time &&
         sleeper_.arm(wait.deadline == TimePoint::max() ? Duration::max() : wait.deadline - time);
}

void Worker::wake() {
  sleeper_.wake();
  if (node_.environment.on_wake) [[unlikely]] {
    node_.environment.on_wake(index_);
  }
}

void Worker::wake_self() {
  if (sleeper_.is_asleep() || node_.environment.on_wake) wake();
}

void Worker::post_task(Callback<void()> task) {
  mailbox_.add(task.release());
  wake();
}

void Worker::send_home(ReadyQueue messages) {
  while (Message* message = messages.pop_front()) {
    Worker& home = *node_.workers[message->home];
    if (home.is_own_thread() && home.in_turn_) {
      home.ready_.push_back(*message);
      continue;
    }
    ReadyQueue one;
    one.push_back(*message);
    home.mailbox_.add(std::move(one));
    home.wake();
  }
}

void Worker::count_new_message() {
  ++counters_.messages;
  counters_.most_messages.set(std::max(counters_.most_messages.get(), counters_.messages.get()));
}

void Worker::keep_current() {
  if (generation_ != node_.network.generation()) [[unlikely]] {
    adopt_network();
  }
}

void Worker::adopt_network() {
  Network& network = node_.network;
  std::vector<std::pair<Port*, lnd::Interface*>> to_open;
  std::vector<Port*> were_open;
  with_reserve([&] {
    const std::lock_guard lock{network.mutex};
    were_open = ports_;
    to_open.reserve(network.interfaces.size());
    generation_ = network.generation();
    settings_ = network.settings;
    interfaces_ = network.interfaces;
    forward_until_ = settings_.routing != 0 ? TimePoint::max() : network.forward_until;
    faults_.set_rules(network.faults);
    for (LocalNi* local : interfaces_) {
      if (local->ports[index_]->is_open() || node_.is_stopping()) continue;
      ++local->open_ports;  // Keeps the driver from being destroyed.
      to_open.emplace_back(local->ports[index_].get(), local->driver.get());
    }
  });
  paths_.invalidate();
  has_protected_interface_ =
      std::any_of(interfaces_.begin(), interfaces_.end(),
                  [](const LocalNi* local) { return local->is_protected.get(); });
  router_.set_limits(Router::pool_limits(settings_, node_.options.workers));
  for (Port* port : were_open) {
    if (std::find(interfaces_.begin(), interfaces_.end(), &port->local) == interfaces_.end()) {
      close_port(*port);
    }
  }
  for (const auto& [port, driver] : to_open) open_port(*port, *driver);
  for (Port* port : ports_) {
    const int distance =
        with_reserve([&] { return node_.environment.numa_distance(port->local.numa_node.get()); });
    port->numa_distance = std::max(distance, static_cast<int>(settings_.numa_range));
  }
}

void Worker::open_port(Port& port, lnd::Interface& driver) {
  Result<std::unique_ptr<lnd::Endpoint>> endpoint = Errc::no_memory;
  if_memory_allows([&] { endpoint = driver.open_endpoint(index_, port); });
  if (!endpoint) {
    if_memory_allows([&] {
      node_.log(LogLevel::error, "{} cannot be used by worker {}: {}", port.local.nid, index_,
                endpoint.error().message());
    });
    close_port(port);
    Network& network = node_.network;
    const std::lock_guard lock{network.mutex};
    if (std::exchange(network.reopening_ports, true)) return;
    return network.schedule(std::chrono::seconds{1}, [&network] {
      network.reopening_ports = false;
      network.publish();
    });
  }
  port.endpoint = std::move(*endpoint);
  sleeper_.watch(port.endpoint->wait_fd());
  with_reserve([&] { ports_.push_back(&port); });
  if (port.loopback == nullptr) with_reserve([&] { polled_ports_.push_back(&port); });
}

void Worker::close_port(Port& port) {
  if (const auto endpoint = std::move(port.endpoint)) {
    std::erase(ports_, &port);
    std::erase(polled_ports_, &port);
    sleeper_.unwatch(endpoint->wait_fd());
    endpoint->close();
  }
  Network& network = node_.network;
  {
    const std::lock_guard lock{network.mutex};
    for (Link* link : port.local.links) {
      if (link->worker == index_) ++link->epoch;
    }
    --port.local.open_ports;
  }
  network.changed.notify_all();
  node_.note_lost_link();
}

void Worker::restart_port(Port& port) {
  close_port(port);
  generation_ = 0;
  wake();
  node_.log(LogLevel::error, "{} ran out of memory on worker {}, and dropped its connections there",
            port.local.nid, index_);
}

void Worker::close_ports() {
  while (!ports_.empty()) close_port(*ports_.back());
}

}  // namespace ulnet::core
