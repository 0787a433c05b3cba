// The bare socket on io_uring. It shows what each of the ring's techniques does to one stream,
// with no library above it. It always spins.
#include <liburing.h>

#include <array>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

void check_ring(int result, const char* call) {
  if (result < 0) throw std::system_error{-result, std::generic_category(), call};
}

class UringChannel final : public Channel {
 public:
  explicit UringChannel(const Setup& setup) : setup_(setup), socket_(connect_sides(setup)) {
    Tunables options = setup.tunables;
    const auto is_on = [&](const char* name) {
      const auto option = options.extract(name);
      return option && option.mapped() != "0";
    };
    multishot_ = is_on("multishot");
    zero_copy_ = is_on("zero_copy");
    const bool registered = is_on("registered");
    if (!options.empty()) throw std::runtime_error{"unknown option " + options.begin()->first};

    constexpr unsigned flags = IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG |
                               IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
    check_ring(io_uring_queue_init(2 * buffer_count, &ring_, flags), "io_uring_queue_init");
    if (registered) register_files();
    if (multishot_) provide_buffers();
    ask_for_input();
  }
  UringChannel(const UringChannel&) = delete;
  ~UringChannel() override { io_uring_queue_exit(&ring_); }

  bool send(std::size_t size_bytes) override {
    if (sending_) return false;  // Two sends at once could interleave.
    io_uring_sqe* request = io_uring_get_sqe(&ring_);
    const void* data = setup_.outgoing.data();
    zero_copy_ ? io_uring_prep_send_zc(request, file_, data, size_bytes, MSG_WAITALL, 0)
               : io_uring_prep_send(request, file_, data, size_bytes, MSG_WAITALL);
    label(*request, sent);
    sending_ = true;
    enter();
    reap();
    return true;
  }

  Arrivals receive() override {
    if ((IO_URING_READ_ONCE(*ring_.sq.kflags) & IORING_SQ_TASKRUN) != 0 ||
        io_uring_sq_ready(&ring_) != 0) {
      enter();
    }
    reap();
    return {.messages = std::exchange(messages_, 0)};
  }

 private:
  enum Kind : std::uint8_t { sent, received };
  static constexpr unsigned buffer_count = 8, buffer_bytes = 128 << 10;

  void register_files() {
    check_ring(io_uring_register_files(&ring_, &file_, 1), "io_uring_register_files");
    check_ring(io_uring_register_ring_fd(&ring_), "io_uring_register_ring_fd");
    file_ = 0;
    file_flags_ = IOSQE_FIXED_FILE;
  }

  void provide_buffers() {
    buffers_.resize(std::size_t{buffer_count} * buffer_bytes);
    io_uring_buf_reg where{};
    where.ring_addr = reinterpret_cast<std::uintptr_t>(buffer_ring());
    where.ring_entries = buffer_count;
    check_ring(io_uring_register_buf_ring(&ring_, &where, 0), "io_uring_register_buf_ring");
    for (unsigned id = 0; id < buffer_count; ++id) provide(id);
  }

  io_uring_buf_ring* buffer_ring() { return reinterpret_cast<io_uring_buf_ring*>(entries_.data()); }
  std::byte* buffer(unsigned id) { return &buffers_[std::size_t{id} * buffer_bytes]; }

  // In C++, some versions of the header put the ring's `bufs` in the wrong place.
  void provide(unsigned id) {
    io_uring_buf& entry = entries_[buffer_ring()->tail % buffer_count];
    entry.addr = reinterpret_cast<std::uintptr_t>(buffer(id));
    entry.len = buffer_bytes;
    entry.bid = id;
    io_uring_buf_ring_advance(buffer_ring(), 1);
  }

  void label(io_uring_sqe& request, Kind kind) const {
    request.flags |= file_flags_;
    io_uring_sqe_set_data64(&request, kind);
  }

  void ask_for_input() {
    io_uring_sqe* request = io_uring_get_sqe(&ring_);
    if (multishot_) {
      io_uring_prep_recv_multishot(request, file_, nullptr, 0, 0);
      request->flags |= IOSQE_BUFFER_SELECT;
      request->buf_group = 0;
    } else {
      const auto rest = setup_.incoming.subspan(received_);
      io_uring_prep_recv(request, file_, rest.data(), rest.size(), 0);
    }
    label(*request, received);
  }

  void enter() { check_ring(io_uring_submit_and_get_events(&ring_), "io_uring_enter"); }

  void reap() {
    while (io_uring_cq_ready(&ring_) != 0) {
      const io_uring_cqe& entry = ring_.cq.cqes[*ring_.cq.khead & ring_.cq.ring_mask];
      if (entry.user_data == received) {
        take_input(entry);
      } else if ((entry.flags & IORING_CQE_F_NOTIF) == 0) {
        check_ring(entry.res, "send");
        sending_ = false;
      }
      io_uring_cq_advance(&ring_, 1);
    }
  }

  void take_input(const io_uring_cqe& entry) {
    if (entry.res == 0) throw std::runtime_error{"the other side has gone"};
    if (entry.res != -ENOBUFS) check_ring(entry.res, "recv");
    const unsigned id = entry.flags >> IORING_CQE_BUFFER_SHIFT;
    for (std::size_t done = 0, size = std::max(entry.res, 0); done < size;) {
      const auto rest = setup_.incoming.subspan(received_);
      const std::size_t part = std::min(size - done, rest.size());
      if (multishot_) std::memcpy(rest.data(), buffer(id) + done, part);
      done += part;
      received_ = (received_ + part) % setup_.incoming.size();
      if (received_ == 0) ++messages_;
    }
    if ((entry.flags & IORING_CQE_F_BUFFER) != 0) provide(id);
    if ((entry.flags & IORING_CQE_F_MORE) == 0) ask_for_input();
  }

  alignas(4096) std::array<io_uring_buf, buffer_count> entries_{};
  Setup setup_;
  ulnet::UniqueFd socket_;
  int file_ = socket_.get();
  std::uint8_t file_flags_ = 0;
  bool multishot_ = false, zero_copy_ = false, sending_ = false;
  io_uring ring_{};
  std::vector<std::byte> buffers_;
  std::size_t received_ = 0, messages_ = 0;
};

}  // namespace

std::unique_ptr<Channel> open_uring_channel(const Setup& setup) {
  return std::make_unique<UringChannel>(setup);
}

}  // namespace bench
