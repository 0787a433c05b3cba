#include "lnet/loop/sleeper.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {
namespace {

timespec to_timespec(Duration duration) {
  constexpr std::int64_t billion = 1'000'000'000;
  return {duration.count() / billion, duration.count() % billion};
}

}  // namespace

Result<void> Sleeper::open() {
  bell_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell_) return fail_errno(errno, "cannot make a worker's eventfd");
  fds_.push_back({bell_.get(), POLLIN, 0});
  return {};
}

// Both sides write their own flag and then read the other's, so one of them sees it.
void Sleeper::wake() {
  woken_ = true;
  if (sleeping_ && sleeping_.exchange(false)) ::eventfd_write(bell_.get(), 1);
}

bool Sleeper::fall_asleep() {
  sleeping_ = true;
  return !woken_;
}

void Sleeper::watch(int fd) {
  if (fd < 0) return;
  with_reserve([&] { fds_.push_back({fd, POLLIN, 0}); });
  if (combined_) add_to_combined(fd);
}

void Sleeper::unwatch(int fd) {
  if (fd < 0) return;
  std::erase_if(fds_, [&](const pollfd& each) { return each.fd == fd; });
  if (combined_) ::epoll_ctl(combined_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Sleeper::sleep(Duration longest) {
  const timespec timeout = to_timespec(longest);
  const int ready =
      ::ppoll(fds_.data(), fds_.size(), longest == Duration::max() ? nullptr : &timeout, nullptr);
  eventfd_t rings = 0;
  if (ready > 0 && fds_.front().revents != 0) ::eventfd_read(bell_.get(), &rings);
}

bool Sleeper::add_to_combined(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {}};
  return ::epoll_ctl(combined_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

Result<int> Sleeper::combined_fd() {
  if (combined_) return combined_.get();
  timer_.reset(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (timer_) combined_.reset(::epoll_create1(EPOLL_CLOEXEC));
  if (!combined_) return fail_errno(errno, "cannot make a worker's wait descriptor");
  const auto add = [this](const pollfd& each) { return add_to_combined(each.fd); };
  if (add_to_combined(timer_.get()) && std::all_of(fds_.begin(), fds_.end(), add))
    return combined_.get();
  const int error = errno;
  combined_.reset();
  return fail_errno(error, "cannot make a worker's wait descriptor");
}

bool Sleeper::arm(Duration longest) {
  if (!combined_fd()) return false;
  eventfd_t rings = 0;
  ::eventfd_read(bell_.get(), &rings);
  // Setting the timer also forgets that it has fired. Zero turns it off.
  const itimerspec timer{{}, longest == Duration::max() ? timespec{} : to_timespec(longest)};
  ::timerfd_settime(timer_.get(), 0, &timer, nullptr);
  return fall_asleep();
}

void Sleeper::rouse_loop() {
  if (combined_) ::eventfd_write(bell_.get(), 1);
}

Duration Yielder::idle_for(Duration waited) {
  constexpr std::chrono::microseconds short_wait{25}, slow_yield{4}, hog_yield{700};
  constexpr int hog_memory = 20;  // Testing again then costs a twentieth of the time.
  if (!contended_ && waited < short_wait) return {};
  const auto before = std::chrono::steady_clock::now();
  ::sched_yield();
  const Duration took = std::chrono::steady_clock::now() - before;
  contended_ = took > slow_yield;
  if (took > hog_yield)
    hog_until_ = before + std::min<Duration>(took * hog_memory, std::chrono::seconds{1});
  return contended_ ? took : Duration{};
}

}  // namespace ulnet::core
