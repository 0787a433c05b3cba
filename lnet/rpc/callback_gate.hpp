#pragma once

#include <atomic>
#include <thread>

#include <ulnet/worker.hpp>

namespace ulnet::rpc {

// Lets one worker run the application's callbacks until another thread shuts them out.
class CallbackGate {
 public:
  // On the worker, also from within another callback. Returns false if the gate is closed.
  template <class Function>
  bool run(const Function& callback) {
    const bool is_nested = running_.exchange(true);
    const bool is_open = !closed_;
    if (is_open) [[likely]] {
      callback();
    }
    running_.store(is_nested, std::memory_order_release);
    return is_open;
  }

  // Waits for a callback that is running. Returns false if the caller is that callback.
  bool close(const Worker& worker) {
    closed_ = true;
    if (worker.is_own_thread()) return !running_;
    while (running_) std::this_thread::yield();
    return true;
  }

  bool is_closed() const { return closed_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> closed_{false}, running_{false};
};

}  // namespace ulnet::rpc
