#pragma once

#include <ulnet/worker.hpp>

#include "lnet/worker/parts.hpp"

namespace ulnet::core {

// Turns one event loop: polls the drivers, moves each queued message to its next stage, and sleeps.
// The stages of a small message are flattened, and what they seldom call is kept out of line.
class Worker final : public ulnet::Worker, Ports::Owner {
 public:
  using All = std::vector<std::unique_ptr<Worker>>;

  Worker(ulnet::Node& face, SharedParts& node, Loop& loop, const All& all)
      : face(face), all(all), loop(loop), parts(node, loop, *this, [this] { adopt_network(); }) {}

  // The calling thread must have claimed the loop.
  bool turn() { return turn(Drivers::poll); }
  bool turn_until_busy(Duration max_wait);
  void flush_now();
  lnd::Wait next_wait();
  bool arm_wait_fd();
  // For a node that is stopping: cancels every operation, and unlinks every buffer.
  void end_everything();

  ulnet::Node& face;
  const All& all;
  Loop& loop;
  WorkerParts parts;

 private:
  enum class Drivers : std::uint8_t { poll, leave };

  std::shared_ptr<lnd::Host> make_host(Port& port) override;
  void end_operations_soon(Link& link) override;

  bool turn(Drivers drivers);
  [[gnu::noinline]] bool take_mail();
  bool has_stages() const {
    return !parts.arrivals.empty() || !loop.ready.empty() || parts.operations.has_posted();
  }
  bool has_work() const {
    return has_stages() || parts.ports.needs_flush() || parts.straight_sender.has_events();
  }
  [[gnu::noinline]] void work();
  void run_stages();
  void raise_arrivals();
  void flush_drivers_and_mail();
  [[gnu::noinline]] void run(Message& message);
  [[gnu::flatten]] void sent(Message& message);
  void left(Message& message);
  [[gnu::flatten]] void received(Message& message);
  [[gnu::noinline]] void resume(Message& message);
  void sleep_until(TimePoint deadline);
  [[gnu::noinline]] void adopt_network();
  void follow_network_tasks();

  TimePoint last_busy_;
  unsigned turns_without_poll_ = 0;  // Turns left that may skip polling the drivers.
  Yielder yielder_;
  // Only the first worker arms this.
  OnTimer<std::function<void()>> network_tasks_{[this] {
    if (loop.runtime.is_stopping()) return;
    parts.node.network.run_tasks(loop.now());
    follow_network_tasks();
  }};
};

}  // namespace ulnet::core
