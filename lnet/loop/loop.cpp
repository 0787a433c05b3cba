#include "lnet/loop/loop.hpp"

namespace ulnet::core {

Loop::Loop(Runtime& runtime, unsigned index)
    : runtime(runtime), index(index), outboxes_(runtime.options.workers) {
  runtime.loops.push_back(this);
}

Loop::~Loop() { runtime.loops.clear(); }

void Loop::change_thread() {
  const std::lock_guard no_loan{loan_mutex_};
  thread_ = this_thread();
}

bool Loop::try_borrow() {
  std::unique_lock loan{loan_mutex_, std::try_to_lock};
  if (!loan || thread_.load() != nullptr) return false;
  thread_ = this_thread();
  loan.release();
  return true;
}

void Loop::end_loan() {
  thread_ = nullptr;
  loan_mutex_.unlock();
}

void Loop::wake() {
  sleeper.wake();
  if (has_wake_hook_) runtime.environment.on_wake(index);
}

void Loop::post_task(Callback<void()> task) {
  if (runtime.is_inherited()) return;
  {
    const std::lock_guard lock{mail_mutex_};
    with_reserve([&] { mailed_tasks_.push_back(task.release()); });
  }
  wake();
}

void Loop::post_for_certain(Callback<void()> task) {
  if (runtime.is_inherited()) return;
  const std::lock_guard lock{retirement_mutex_};
  retired_ ? task() : post_task(std::move(task));
}

void Loop::retire(const std::function<bool()>& turn) {
  const std::lock_guard lock{retirement_mutex_};
  while (turn()) continue;
  retired_ = true;
}

void Loop::add_mail(ReadyQueue messages) {
  {
    const std::lock_guard lock{mail_mutex_};
    mailed_messages_.append(std::move(messages));
  }
  wake();
}

void Loop::send_home(ReadyQueue messages) {
  while (Message* message = messages.pop_front()) {
    Loop& home = *runtime.loops[message->home];
    ReadyQueue one;
    one.push_back(*message);
    home.is_own_thread() && home.in_turn_ ? home.ready.append(std::move(one))
                                          : home.add_mail(std::move(one));
  }
}

void Loop::empty_outboxes() {
  has_outgoing_mail_ = false;
  for (unsigned worker = 0; worker < outboxes_.size(); ++worker) {
    if (!outboxes_[worker].empty()) runtime.loops[worker]->add_mail(std::move(outboxes_[worker]));
  }
}

void Loop::take_mail() {
  const std::lock_guard lock{mail_mutex_};
  ready.append(std::move(mailed_messages_));
  tasks_.swap(mailed_tasks_);
}

bool Loop::run_tasks() {
  if (tasks_.empty()) return false;
  for (const auto& task : tasks_) task();
  tasks_.clear();
  return true;
}

}  // namespace ulnet::core
