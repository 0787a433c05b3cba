#pragma once

#include <poll.h>

#include <atomic>
#include <vector>

#include <ulnet/portals.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::core {

// Puts a worker to sleep until a descriptor, a deadline or another thread wants it.
class Sleeper {
 public:
  // A node on a virtual clock never sleeps, and does not call this.
  Result<void> open();

  // Any thread.
  void wake();

  // The worker's thread.
  bool take_wake_up() {
    if (sleeping_.load(std::memory_order_relaxed)) [[unlikely]] {
      sleeping_.store(false, std::memory_order_relaxed);
    }
    return woken_.load(std::memory_order_relaxed) && woken_.exchange(false);
  }
  bool is_woken() const { return woken_; }
  void watch(int fd);
  void unwatch(int fd);
  // From here until the next turn, wake() rings the bell. False: it has been called already.
  bool fall_asleep();
  bool is_asleep() const { return sleeping_.load(std::memory_order_relaxed); }
  int bell() const { return bell_.get(); }
  // After fall_asleep().
  void sleep(Duration longest);

  // For an application's own loop: one descriptor that stands for all. False: do not sleep.
  Result<int> combined_fd();
  bool arm(Duration longest);
  // After turns that such a loop does not know of: it has to arm again.
  void rouse_loop();

 private:
  bool add_to_combined(int fd);

  std::atomic<bool> woken_{false};
  std::atomic<bool> sleeping_{false};
  UniqueFd bell_;
  std::vector<pollfd> fds_;  // The bell first.
  // Made on demand: being in a second epoll set makes every arrival dearer.
  UniqueFd combined_, timer_;
};

// Keeps a polling thread from starving others on its core. A yield costs half a microsecond, so
// it is left out of short waits unless the last one showed that another thread wanted the core.
class Yielder {
 public:
  // Returns how long another thread had the core.
  Duration idle_for(Duration waited);
  // A thread that never yields back has lately had the core. Yielding to it costs a whole time
  // slice, which no message cuts short, whereas a sleeper is woken at once.
  bool shares_core_with_hog(TimePoint now) const { return now < hog_until_; }

 private:
  TimePoint hog_until_;
  bool contended_ = false;
};

}  // namespace ulnet::core
