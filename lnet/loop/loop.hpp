#pragma once

#include <mutex>

#include "lnet/loop/counters.hpp"
#include "lnet/loop/message.hpp"
#include "lnet/loop/runtime.hpp"
#include "lnet/loop/sleeper.hpp"
#include "lnet/loop/timers.hpp"

namespace ulnet::core {

// What the parts of one worker share: its thread, its clock, its timers, and the queues by which
// messages and tasks reach it. The loop does not know what a message's stages do.
class Loop {
 public:
  Loop(Runtime& runtime, unsigned index);
  ~Loop();

  // Any thread may call the functions from here to hold_off_stop().

  // The time at which the latest turn or flush began.
  TimePoint now() const { return now_.get(); }
  bool is_own_thread() const { return thread_.load(std::memory_order_relaxed) == this_thread(); }
  [[gnu::noinline]] void wake();
  [[gnu::noinline]] void post_task(Callback<void()> task);
  // The task runs on the worker, or inside this call once the worker has retired.
  void post_for_certain(Callback<void()> task);
  // Each message goes on at its own stage, on its home worker.
  [[gnu::noinline]] void send_home(ReadyQueue messages);
  // Makes the calling thread the worker's own.
  void claim() {
    if (!is_own_thread()) [[unlikely]] {
      change_thread();
    }
  }
  // Does the same until end_loan(), if no thread has claimed the worker. One that does then waits.
  bool try_borrow();
  void end_loan();
  void disown() { thread_ = nullptr; }
  // Another thread holds this from asking whether the node is stopping until it has handed over its
  // work, so that stopping finds all work that was accepted. The worker's own thread needs no lock.
  std::unique_lock<std::mutex> hold_off_stop() {
    return is_own_thread() || runtime.is_inherited() ? std::unique_lock<std::mutex>{}
                                                     : std::unique_lock{foreign_mutex};
  }

  // The rest is for the worker's own thread.

  bool is_in_turn() const { return in_turn_; }
  // Unlike now(), this is right between turns too.
  TimePoint time() const { return in_turn_ ? now() : runtime.now(); }
  void set_now(TimePoint now) { now_.set(now); }
  void begin_turn();
  void end_turn(bool busy) {
    last_turn_was_idle_ = !busy;
    in_turn_ = false;
  }
  // The time since the last turn was not spent on polling.
  void end_idle_time() { last_turn_was_idle_ = false; }
  // Call this after queuing work that may have been posted between two turns.
  void note_work() {
    if (in_turn_) return;
    end_idle_time();
    if (sleeper.is_asleep() || has_wake_hook_) wake();
  }

  void enqueue(Message& message, Stage stage) {
    message.stage = stage;
    ready.push_back(message);
  }
  // Returns true if `worker` is this one, and the caller then runs the stage itself. Otherwise the
  // message is mailed to that worker.
  bool keeps(unsigned worker, Message& message, Stage stage) {
    if (worker == index) [[likely]] {
      return true;
    }
    message.stage = stage;
    outboxes_[worker].push_back(message);
    has_outgoing_mail_ = true;
    return false;
  }
  void pass(unsigned worker, Message& message, Stage stage) {
    if (keeps(worker, message, stage)) enqueue(message, stage);
  }
  void send_mail() {
    if (has_outgoing_mail_) empty_outboxes();
  }
  // Adds the messages that other threads have sent to `ready`, and keeps their tasks.
  void take_mail();
  // Returns whether there was any task.
  bool run_tasks();
  // Turns for the last time. Later tasks run on the thread that posts them.
  void retire(const std::function<bool()>& turn);

  Runtime& runtime;
  const unsigned index;
  ReadyQueue ready;
  Timers timers;
  WorkerCounters counters;

 private:
  // Cheaper than std::this_thread::get_id(), which is a call into the C library.
  static const void* this_thread() { return __builtin_thread_pointer(); }
  [[gnu::noinline]] void change_thread();
  [[gnu::noinline]] void empty_outboxes();
  void add_mail(ReadyQueue messages);

  std::atomic<const void*> thread_{nullptr};
  Published<TimePoint> now_;
  bool in_turn_ = false, has_outgoing_mail_ = false, last_turn_was_idle_ = false;
  const bool has_wake_hook_ = static_cast<bool>(runtime.environment.on_wake);
  std::vector<ReadyQueue> outboxes_;  // Sent once a turn, so that the mail lock is seldom taken.
  std::vector<std::function<void()>> tasks_;

 public:
  // Other threads write what follows, so it keeps off the cache lines above.
  alignas(64) Sleeper sleeper;
  std::mutex foreign_mutex;

 private:
  std::mutex mail_mutex_;
  ReadyQueue mailed_messages_;
  std::vector<std::function<void()>> mailed_tasks_;
  std::mutex loan_mutex_;
  std::recursive_mutex retirement_mutex_;
  bool retired_ = false;
};

inline void Loop::begin_turn() {
  // A longer gap between two turns is time that the thread spent on something else.
  constexpr std::chrono::milliseconds longest_idle_turn{1};
  assert(!in_turn_);
  in_turn_ = true;
  const TimePoint time = runtime.now();
  if (last_turn_was_idle_ && time > now() && time - now() < longest_idle_turn) {
    counters.idle_poll_ns += static_cast<std::uint64_t>((time - now()).count());
  }
  now_.set(time);
}

}  // namespace ulnet::core
