#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include <ulnet/support/no_memory.hpp>

#include "lnet/worker/message.hpp"

namespace ulnet::core {

// What other threads hand to a worker. Workers send one batch a turn, so the lock is seldom taken.
class Mailbox {
 public:
  using Tasks = std::vector<std::function<void()>>;

  void add(ReadyQueue messages) {
    const std::lock_guard lock{mutex_};
    messages_.append(std::move(messages));
  }
  void add(std::function<void()> task) {
    const std::lock_guard lock{mutex_};
    with_reserve([&] { tasks_.push_back(std::move(task)); });
  }
  // `tasks` must be empty; its storage is reused.
  void take(ReadyQueue& messages, Tasks& tasks) {
    const std::lock_guard lock{mutex_};
    messages.append(std::move(messages_));
    tasks.swap(tasks_);
  }

 private:
  std::mutex mutex_;
  ReadyQueue messages_;
  Tasks tasks_;
};

}  // namespace ulnet::core
