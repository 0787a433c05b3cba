#pragma once

#include <sched.h>

#include <atomic>

namespace ulnet {

// For sections of a few dozen instructions that are rarely contended. Unlocking is a plain store,
// which makes it half the cost of a mutex.
class SpinLock {
 public:
  void lock() {
    while (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
        // The holder may have been descheduled, so do not spin for long.
        for (int spins = 0; locked_.load(std::memory_order_relaxed); ++spins) {
          if (spins > 200) ::sched_yield();
        }
      }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace ulnet
