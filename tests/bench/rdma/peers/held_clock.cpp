#include "held_clock.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace rdma_peers {
namespace {

thread_local timespec held_time{};

}  // namespace

void move_held_clock(std::chrono::nanoseconds by) {
  constexpr long second = 1'000'000'000;
  if (held_time.tv_sec == 0) ::clock_gettime(CLOCK_MONOTONIC, &held_time);
  const long sum = held_time.tv_nsec + by.count();
  held_time = {held_time.tv_sec + sum / second, sum % second};
}

}  // namespace rdma_peers

extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  if (rdma_peers::held_time.tv_sec == 0 ||
      (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)) {
    return static_cast<int>(::syscall(SYS_clock_gettime, clock, time));
  }
  *time = rdma_peers::held_time;
  return 0;
}
