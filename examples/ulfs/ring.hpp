// An io_uring whose operations a coroutine can co_await. One thread uses it.
#pragma once

#include <liburing.h>

#include <coroutine>

#include "startup.hpp"

namespace ulfs {

class Ring {
 public:
  explicit Ring(unsigned size) {
    if (const int result = io_uring_queue_init(size, &ring_, 0); result < 0) {
      give_up(std::string{"cannot make an io_uring: "} + std::strerror(-result));
    }
  }
  ~Ring() { io_uring_queue_exit(&ring_); }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  struct Operation {
    io_uring_sqe* entry;
    std::coroutine_handle<> waiter{};
    int result = 0;

    bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> coroutine) {
      waiter = coroutine;
      io_uring_sqe_set_data(entry, this);
    }
    int await_resume() const { return result; }
  };

  // `co_await ring.run(io_uring_prep_fsync, fd, 0)` gives the result, or a negated errno.
  template <class Prepare, class... Arguments>
  Operation run(Prepare prepare, Arguments... arguments) {
    if (io_uring_sq_space_left(&ring_) == 0) io_uring_submit(&ring_);
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    prepare(entry, arguments...);
    return {entry};
  }

  // Submits all that is new in one system call, and resumes those whose operation has ended.
  // Returns whether there was anything to do.
  bool progress() {
    bool worked = io_uring_sq_ready(&ring_) != 0;
    if (worked) io_uring_submit(&ring_);
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; worked = true) {
      auto* operation = static_cast<Operation*>(io_uring_cqe_get_data(done));
      operation->result = done->res;
      io_uring_cqe_seen(&ring_, done);
      operation->waiter.resume();
    }
    return worked;
  }

  // Readable when an operation has ended.
  int fd() const { return ring_.ring_fd; }

 private:
  io_uring ring_{};
};

}  // namespace ulfs
