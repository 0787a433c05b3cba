// Readiness comes from multishot polls, so that an idle turn makes no system call, and the reads
// or writes of many sockets share one. They never wait, so the kernel has let go of their memory
// by the time the call returns.
#include <liburing.h>
#include <poll.h>
#include <sys/utsname.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <thread>

#include "lnd_tcp/system/socket.hpp"

namespace ulnet::tcp {
namespace {

// Before Linux 6.1, a multishot poll loses events when wake-ups race.
bool kernel_keeps_poll_events() {
  utsname system{};
  return uname(&system) == 0 && strverscmp(system.release, "6.1") >= 0;
}

class UringEngine final : public Engine {
 public:
  explicit UringEngine(WorkerCounters& counters) : counters_(counters) {}
  UringEngine(const UringEngine&) = delete;
  ~UringEngine() override {
    if (started_) io_uring_queue_exit(&ring_);
  }

  Result<void> start() {
    io_uring_params params{};
    // A plain ring interrupts a spinning worker for each completion. DEFER_TASKRUN does not, but a
    // worker that slept on that ring's descriptor, or on its eventfd, woke 16 ms late on Linux 7.3.
    params.flags = IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL |
                   IORING_SETUP_CQSIZE;
    params.cq_entries = completion_entries;
    const int error = -io_uring_queue_init_params(submission_entries, &ring_, &params);
    started_ = error == 0;
    if (started_ && kernel_keeps_poll_events()) return {};
    if (started_ || error == EINVAL) {
      return fail(Errc::not_supported, "io_uring needs Linux 6.1 or later");
    }
    if (error != EPERM && error != EACCES && error != ENOSYS) {
      return fail_errno(error, "cannot make an io_uring");
    }
    return fail_errno(error,
                      "io_uring is forbidden here, by a seccomp filter as in most containers or by "
                      "the sysctl kernel.io_uring_disabled");
  }

  Result<void> adopt(StreamId stream) override {
    if (static_cast<std::size_t>(stream) >= watches_.size()) {
      ready_.reserve(stream + 1);
      reported_.reserve(stream + 1);
      watches_.resize(stream + 1);
    }
    watch(stream, input_events);
    return {};
  }

  void close(StreamId stream, bool reset) override {
    if (static_cast<std::size_t>(stream) < watches_.size()) {
      watch(stream, 0);
      watches_[stream].happened = 0;
      // No request may name the descriptor once it can be reused.
      io_uring_submit(&ring_);
    }
    close_socket(stream, reset);
  }

  void want_writable(StreamId stream, bool wanted) override {
    watch(stream, input_events | (wanted ? POLLOUT : 0));
  }

  void mute(StreamId stream, bool muted) override { watch(stream, muted ? 0 : input_events); }

  std::span<const Readiness> collect() override {
    gather_completions();
    reported_.clear();
    for (const StreamId stream : ready_) {
      Watch& each = watches_[stream];
      each.listed = false;
      const unsigned events = std::exchange(each.happened, 0);
      reported_.push_back({stream, (events & POLLIN) != 0, (events & POLLOUT) != 0,
                           (events & (POLLRDHUP | POLLHUP | POLLERR)) != 0});
    }
    ready_.clear();
    return reported_;
  }

  std::size_t batch_size() const override { return max_batch; }

  // For a single transfer the ring costs more than the plain call.
  void read(std::span<Transfer> transfers) override {
    ++counters_.receive_calls;
    transfers.size() == 1 ? read_socket(transfers[0]) : run(transfers, IORING_OP_RECVMSG);
  }
  void write(std::span<Transfer> transfers) override {
    ++counters_.send_calls;
    transfers.size() == 1 ? write_socket(transfers[0]) : run(transfers, IORING_OP_SENDMSG);
  }

  Health health(StreamId stream) override { return socket_health(stream); }

  bool prepare_wait() override {
    gather_completions();
    return ready_.empty() && io_uring_sq_ready(&ring_) == 0 && !poll_missing_;
  }
  int wait_fd() const override { return ring_.ring_fd; }

 private:
  static constexpr unsigned submission_entries = 64, completion_entries = 1024;
  static constexpr unsigned input_events = POLLIN | POLLRDHUP;
  // The user data of a request: a poll's is its generation and stream, a transfer's is its batch
  // and its index there, with this bit.
  static constexpr std::uint64_t transfer_bit = std::uint64_t{1} << 63;
  static constexpr std::uint64_t ignored = ~std::uint64_t{0};

  struct Watch {
    std::uint16_t generation = 0;  // Tells the current poll from those that it replaced.
    std::uint16_t wanted = 0, happened = 0;
    bool listed = false;
  };

  std::uint64_t poll_id(StreamId stream) const {
    return std::uint64_t{watches_[stream].generation} << 32 | static_cast<std::uint32_t>(stream);
  }

  std::uint64_t transfer_id(std::size_t index) const {
    return transfer_bit | (std::uint64_t{batch_} * max_batch + index);
  }

  // Null if the queue is full and the kernel takes nothing, as when it is short of memory.
  io_uring_sqe* next_request() {
    if (io_uring_sq_space_left(&ring_) == 0) io_uring_submit(&ring_);
    return io_uring_get_sqe(&ring_);
  }

  void watch(StreamId stream, unsigned events) {
    Watch& each = watches_[stream];
    if (each.wanted != 0) cancel(poll_id(stream));
    ++each.generation;
    each.wanted = static_cast<std::uint16_t>(events);
    if (events != 0) arm(stream);
  }

  void arm(StreamId stream) {
    if (io_uring_sqe* request = next_request()) {
      io_uring_prep_poll_multishot(request, stream, watches_[stream].wanted);
      io_uring_sqe_set_data64(request, poll_id(stream));
    } else {
      poll_missing_ = true;
    }
  }

  void cancel(std::uint64_t id) {
    if (io_uring_sqe* request = next_request()) {
      io_uring_prep_cancel64(request, id, 0);
      io_uring_sqe_set_data64(request, ignored);
    }
  }

  // Completions for which the kernel had neither room in the queue nor memory.
  unsigned dropped() const { return IO_URING_READ_ONCE(*ring_.cq.koverflow); }

  // A new poll reports what is there already, so it makes up for any event that was lost.
  void renew_polls() {
    thread_ = std::this_thread::get_id();
    dropped_ = dropped();
    poll_missing_ = false;
    for (std::size_t stream = 0; stream < watches_.size(); ++stream) {
      if (watches_[stream].wanted != 0)
        watch(static_cast<StreamId>(stream), watches_[stream].wanted);
    }
  }

  void gather_completions() {
    // A poll completes through the thread that armed it, and a worker can change threads.
    if (thread_ != std::this_thread::get_id() || poll_missing_ || dropped_ != dropped())
        [[unlikely]] {
      renew_polls();
    }
    const unsigned flags = IO_URING_READ_ONCE(*ring_.sq.kflags);
    if ((flags & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0 ||
        io_uring_sq_ready(&ring_) != 0) {
      ++counters_.poll_calls;
      io_uring_submit_and_get_events(&ring_);
    }
    reap({});
  }

  // Returns how many of the transfers have completed.
  std::size_t reap(std::span<Transfer> transfers) {
    std::size_t completed = 0;
    while (io_uring_cq_ready(&ring_) != 0) {
      const io_uring_cqe& entry = ring_.cq.cqes[*ring_.cq.khead & ring_.cq.ring_mask];
      const std::uint64_t id = entry.user_data;
      const int result = entry.res;
      const bool more = (entry.flags & IORING_CQE_F_MORE) != 0;
      io_uring_cq_advance(&ring_, 1);
      if (id == ignored) continue;
      if ((id & transfer_bit) == 0) {
        note_poll(id, result, more);
      } else if (const std::uint64_t index = id - transfer_id(0); index < transfers.size()) {
        transfers[index].result = result;
        ++completed;
      }
    }
    return completed;
  }

  void note_poll(std::uint64_t id, int result, bool more) {
    const auto stream = static_cast<StreamId>(id & 0xffffffff);
    // A cancel may have been left out, or have come to nothing (EALREADY).
    if (id != poll_id(stream)) return more ? cancel(id) : void();
    Watch& each = watches_[stream];
    each.happened |= static_cast<std::uint16_t>(result >= 0 ? result : POLLIN | POLLOUT);
    if (!std::exchange(each.listed, true)) ready_.push_back(stream);
    if (!more) arm(stream);  // The kernel ends a poll when the completion queue is full.
  }

  void run(std::span<Transfer> transfers, int operation) {
    ++batch_;
    const unsigned dropped_before = dropped();
    std::size_t pending = 0;
    for (Transfer& transfer : transfers) transfer.result = -EIO;
    while (pending < transfers.size()) {
      io_uring_sqe* request = next_request();
      if (request == nullptr) break;
      const Transfer& transfer = transfers[pending];
      messages_[pending] = message_of(transfer);
      io_uring_prep_rw(operation, request, transfer.stream, &messages_[pending], 1, 0);
      request->msg_flags = MSG_DONTWAIT | (operation == IORING_OP_SENDMSG ? MSG_NOSIGNAL : 0) |
                           (transfer.more ? MSG_MORE : 0);
      io_uring_sqe_set_data64(request, transfer_id(pending++));
    }
    while (pending != 0) {
      const int error = -io_uring_submit_and_get_events(&ring_);
      pending -= reap(transfers);
      const bool broken = error > 0 && error != EINTR && error != EAGAIN && error != EBUSY;
      // A result that was dropped never comes. Nobody knows what it moved, so it stays an error.
      if (broken || dropped() != dropped_before) return withdraw_transfers();
    }
  }

  // The next submission would run those that the kernel has not taken, on memory that is reused.
  void withdraw_transfers() {
    const unsigned tail = ring_.sq.sqe_tail;
    for (unsigned place = tail - io_uring_sq_ready(&ring_); place != tail; ++place) {
      io_uring_sqe& request = ring_.sq.sqes[place & ring_.sq.ring_mask];
      if ((request.user_data & transfer_bit) == 0 || request.user_data == ignored) continue;
      io_uring_prep_nop(&request);
      io_uring_sqe_set_data64(&request, ignored);
    }
  }

  WorkerCounters& counters_;
  io_uring ring_{};
  bool started_ = false;
  std::thread::id thread_ = std::this_thread::get_id();
  bool poll_missing_ = false;
  unsigned dropped_ = 0;
  std::uint32_t batch_ = 0;
  std::vector<Watch> watches_;
  std::vector<StreamId> ready_;
  std::vector<Readiness> reported_;
  std::array<msghdr, max_batch> messages_{};
};

}  // namespace

Result<std::unique_ptr<Engine>> make_uring_engine(WorkerCounters& counters) {
  auto engine = std::make_unique<UringEngine>(counters);
  if (const auto started = engine->start(); !started) return started.error();
  return engine;
}

}  // namespace ulnet::tcp
