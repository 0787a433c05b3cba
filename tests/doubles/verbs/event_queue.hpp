#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <optional>
#include <vector>

namespace verbs_double {

// Events behind a descriptor that is readable while any wait. Callers hold the fabric's lock.
template <typename Event>
class EventQueue {
 public:
  EventQueue() { events_.reserve(16); }
  ~EventQueue() { close(fd_); }
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;

  int fd() const { return fd_; }

  void push(Event event) {
    events_.push_back(std::move(event));
    eventfd_write(fd_, 1);
  }

  // Blocks, unless the descriptor has been made non-blocking: then it sets errno to EAGAIN.
  std::optional<Event> pop(std::unique_lock<std::mutex>& lock) {
    while (events_.empty()) {
      if ((fcntl(fd_, F_GETFL) & O_NONBLOCK) != 0) {
        errno = EAGAIN;
        return std::nullopt;
      }
      pollfd readable{fd_, POLLIN, 0};
      lock.unlock();
      poll(&readable, 1, -1);
      lock.lock();
    }
    Event event = std::move(events_.front());
    events_.erase(events_.begin());
    if (events_.empty()) clear_descriptor();
    return event;
  }

  template <typename Predicate>
  std::vector<Event> extract(Predicate wanted) {
    std::vector<Event> taken;
    for (auto event = events_.begin(); event != events_.end();) {
      if (wanted(*event)) {
        taken.push_back(std::move(*event));
        event = events_.erase(event);
      } else {
        ++event;
      }
    }
    if (!taken.empty() && events_.empty()) clear_descriptor();
    return taken;
  }

 private:
  void clear_descriptor() {
    eventfd_t count = 0;
    eventfd_read(fd_, &count);
  }

  int fd_ = eventfd(0, EFD_CLOEXEC);
  std::vector<Event> events_;
};

}  // namespace verbs_double
