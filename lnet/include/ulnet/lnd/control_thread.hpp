// A driver's own thread for what is slow, and the mail between it and the workers.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::lnd {

// The thread gets none of the application's signals. Its name has at most 15 characters. Throws
// what std::thread throws.
template <class Body>
std::thread start_control_thread(const char* name, Body body) {
  sigset_t all, previous;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &previous);  // A new thread inherits the mask.
  const auto restore = [](sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> guard{&previous, restore};
  return std::thread{[name, body = std::move(body)] {
    ::pthread_setname_np(::pthread_self(), name);
    body();
  }};
}

// Any thread may post, and then wakes the one that takes. Mail is never lost for want of memory.
template <class T>
class Mailbox {
 public:
  void post(T item) {
    with_reserve([&] {
      const std::lock_guard lock{mutex_};
      items_.push_back(std::move(item));
      filled_.store(true);
    });
  }
  // Takes no lock, so a worker may ask in each turn.
  bool empty() const { return !filled_.load(); }
  // In the order of posting.
  std::vector<T> take() {
    const std::lock_guard lock{mutex_};
    filled_.store(false);
    return std::exchange(items_, {});
  }

 private:
  std::atomic<bool> filled_{false};
  std::mutex mutex_;
  std::vector<T> items_;
};

}  // namespace ulnet::lnd
