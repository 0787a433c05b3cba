#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <cerrno>

#include "lnd_tcp/system/socket.hpp"

namespace ulnet::tcp {
namespace {

class EpollEngine final : public Engine {
 public:
  EpollEngine(UniqueFd epoll, WorkerCounters& counters)
      : epoll_(std::move(epoll)), counters_(counters) {}

  Result<void> adopt(StreamId stream) override {
    if (control(EPOLL_CTL_ADD, stream, input_events)) return {};
    const Error error = fail_errno(errno, "cannot add a socket to epoll");
    close_socket(stream, true);
    return error;
  }

  void close(StreamId stream, bool reset) override {
    control(EPOLL_CTL_DEL, stream, 0);
    close_socket(stream, reset);
  }

  void want_writable(StreamId stream, bool wanted) override {
    control(EPOLL_CTL_MOD, stream, input_events | (wanted ? std::uint32_t{EPOLLOUT} : 0));
  }

  void mute(StreamId stream, bool muted) override {
    control(muted ? EPOLL_CTL_DEL : EPOLL_CTL_ADD, stream, input_events);
  }

  std::span<const Readiness> collect() override {
    if (!std::exchange(slept_, false)) wait(0);
    return std::span{ready_}.first(ready_count_);
  }

  std::size_t batch_size() const override { return 1; }

  void read(std::span<Transfer> transfers) override {
    for (auto& transfer : transfers) read_socket(transfer);
    counters_.receive_calls += transfers.size();
  }

  void write(std::span<Transfer> transfers) override {
    for (auto& transfer : transfers) write_socket(transfer);
    counters_.send_calls += transfers.size();
  }

  Health health(StreamId stream) override { return socket_health(stream); }
  bool prepare_wait() override { return true; }
  int wait_fd() const override { return epoll_.get(); }

  // A timeout would start and cancel a timer in each sleep. This one is set only when it is late.
  bool sleep(int bell_fd, TimePoint deadline) override {
    if (!timer_ && !add_alarms(bell_fd)) return false;
    if (deadline < timer_due_) {
      constexpr std::int64_t billion = 1'000'000'000;
      const std::int64_t ns = Duration{deadline.time_since_epoch()}.count();
      const itimerspec once{{}, {ns / billion, ns % billion}};
      ++counters_.poll_calls;
      if (timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &once, nullptr) != 0) return false;
      timer_due_ = deadline;
    }
    wait(-1);
    slept_ = true;
    return true;
  }

 private:
  static constexpr int max_events = 64;
  static constexpr std::uint32_t input_events = EPOLLIN | EPOLLRDHUP | EPOLLET;

  bool add_alarms(int bell_fd) {
    UniqueFd timer{timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)};
    if (!timer || !control(EPOLL_CTL_ADD, timer.get(), EPOLLIN | EPOLLET) ||
        !control(EPOLL_CTL_ADD, bell_fd, EPOLLIN | EPOLLET)) {
      return false;
    }
    timer_ = std::move(timer);
    bell_fd_ = bell_fd;
    return true;
  }

  void wait(int timeout_ms) {
    ++counters_.poll_calls;
    const int count = epoll_wait(epoll_.get(), events_.data(), max_events, timeout_ms);
    ready_count_ = 0;
    for (int i = 0; i < count; ++i) {
      const int fd = events_[i].data.fd;
      const std::uint32_t events = events_[i].events;
      if (fd == timer_.get()) {
        timer_due_ = TimePoint::max();
      } else if (fd != bell_fd_) {
        ready_[ready_count_++] = {fd, (events & EPOLLIN) != 0, (events & EPOLLOUT) != 0,
                                  (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0};
      }
    }
  }

  bool control(int operation, StreamId stream, std::uint32_t events) {
    ++counters_.poll_calls;
    epoll_event event{.events = events, .data = {.u64 = 0}};
    event.data.fd = stream;
    return epoll_ctl(epoll_.get(), operation, stream, &event) == 0;
  }

  UniqueFd epoll_;
  WorkerCounters& counters_;
  UniqueFd timer_;  // Made by the first sleep.
  TimePoint timer_due_ = TimePoint::max();
  int bell_fd_ = -1;
  bool slept_ = false;
  std::size_t ready_count_ = 0;
  std::array<epoll_event, max_events> events_{};
  std::array<Readiness, max_events> ready_{};
};

}  // namespace

Result<std::unique_ptr<Engine>> make_epoll_engine(WorkerCounters& counters) {
  UniqueFd epoll{epoll_create1(EPOLL_CLOEXEC)};
  if (!epoll) return fail_errno(errno, "cannot make an epoll instance");
  return std::make_unique<EpollEngine>(std::move(epoll), counters);
}

}  // namespace ulnet::tcp
