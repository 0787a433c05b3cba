#include "lnd_tcp/tls/engine.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {
namespace {

// Cuts the bytes of a transfer into the contents of records.
class RecordCutter {
 public:
  RecordCutter(std::span<const iovec> entries, std::span<std::byte> staging, MemoryGuard guard)
      : entries_(entries), staging_(staging), guard_(guard) {
    skip(0);
  }

  bool done() const { return piece_.empty(); }
  // It has ended early, at memory that cannot be read. The last record may have been empty.
  bool faulted() const { return faulted_; }

  // Small pieces are packed, since each record costs a tag and a pass through the cipher's set-up.
  std::span<const std::byte> next() {
    if (piece_.size() >= staging_.size() || entries_.empty()) return take(staging_.size());
    std::size_t size = 0;
    while (!done() && size < staging_.size()) {
      const auto part = take(staging_.size() - size);
      std::ranges::copy(part, staging_.data() + size);
      size += part.size();
    }
    return staging_.first(size);
  }

 private:
  std::span<const std::byte> take(std::size_t limit_bytes) {
    const auto part = piece_.first(std::min(limit_bytes, piece_.size()));
    if (!guard_.may_read(piece_, part.size())) {
      faulted_ = true;
      return piece_ = {};
    }
    skip(part.size());
    return part;
  }
  void skip(std::size_t size_bytes) {
    piece_ = piece_.subspan(size_bytes);
    for (; piece_.empty() && !entries_.empty(); entries_ = entries_.subspan(1)) {
      piece_ = {static_cast<const std::byte*>(entries_[0].iov_base), entries_[0].iov_len};
    }
  }

  std::span<const iovec> entries_;
  std::span<std::byte> staging_;
  std::span<const std::byte> piece_;
  MemoryGuard guard_;
  bool faulted_ = false;
};

class TlsEngine final : public Engine {
 public:
  TlsEngine(std::unique_ptr<Engine> inner, const Local& local, std::uint64_t key_limit_bytes)
      : inner_(std::move(inner)), local_(local), key_limit_bytes_(key_limit_bytes) {
    sealed_.reserve(batch_bytes + 2 * TlsSession::record_bytes);
  }

  void secure(StreamId id, const std::shared_ptr<TlsSession>& session) override {
    if (static_cast<std::size_t>(id) >= streams_.size()) streams_.resize(id + 1);
    streams_[id].session = session;
    session->move_to(*inner_);
  }

  void trust(std::span<const std::byte> memory) override { trusted_ = memory; }

  Result<void> adopt(StreamId id) override {
    // A descriptor that is only watched has no session.
    if (static_cast<std::size_t>(id) >= streams_.size()) streams_.resize(id + 1);
    if (auto adopted = inner_->adopt(id); !adopted) {
      streams_[id] = {};
      return adopted;
    }
    streams_[id].adopted = true;
    unreported_.push_back(id);  // Frames may have come in the same record as the HELLO.
    return {};
  }

  void close(StreamId id, bool reset) override {
    if (static_cast<std::size_t>(id) < streams_.size()) {
      if (!reset) flush(id);
      streams_[id] = {};
      std::erase(unreported_, id);
    }
    inner_->close(id, reset);
  }

  void want_writable(StreamId id, bool wanted) override {
    Stream& stream = streams_[id];
    stream.pump_waits = wanted;
    if (wanted) stream.watching_room = false;  // So that the socket is asked anew.
    update_interest(id);
  }

  // A muted stream could not be watched for room.
  void mute(StreamId /*id*/, bool /*muted*/) override {}

  std::span<const Readiness> collect() override {
    const auto reported = inner_->collect();
    for (const Readiness& event : reported) {
      if (event.writable) flush(event.stream);
    }
    if (unreported_.empty()) return reported;
    ready_.assign(reported.begin(), reported.end());
    for (const StreamId id : unreported_) ready_.push_back({id, true, false, false});
    unreported_.clear();
    return ready_;
  }

  std::size_t batch_size() const override { return 1; }

  void read(std::span<Transfer> transfers) override {
    for (Transfer& transfer : transfers) {
      const auto opened =
          streams_[transfer.stream].session->open(transfer.entries, MemoryGuard{trusted_});
      transfer.result = opened.result;
      if (opened.again) unreported_.push_back(transfer.stream);
      if (opened.result == -EPROTO) log_problem(transfer.stream);
    }
  }

  void write(std::span<Transfer> transfers) override {
    for (Transfer& transfer : transfers) {
      if (streams_[transfer.stream].session->kernel_sends()) {
        send_through_kernel(transfer);
      } else {
        transfer.result = seal_and_send(transfer);
      }
    }
  }

  Health health(StreamId id) override {
    Health health = inner_->health(id);
    const Stream& stream = streams_[id];
    health.outstanding |= !stream.unsent.empty();
    health.worn =
        stream.kernel_key_bytes >= key_limit_bytes_ / 2 || stream.session->standing().is_outdated();
    health.distrusted = stream.session->standing().is_distrusted();
    return health;
  }

  bool prepare_wait() override { return inner_->prepare_wait() && unreported_.empty(); }
  int wait_fd() const override { return inner_->wait_fd(); }
  bool sleep(int bell_fd, TimePoint deadline) override { return inner_->sleep(bell_fd, deadline); }

 private:
  // Sealed for one system call, and so about the most that a full socket can leave with us.
  static constexpr std::size_t batch_bytes = 128 << 10;

  struct Stream {
    std::shared_ptr<TlsSession> session;
    Bytes unsent;  // A record cannot be unsealed, so the writer was told that these have left.
    std::uint64_t kernel_key_bytes = 0;  // What the kernel has encrypted with its one key.
    bool adopted = false, pump_waits = false, watching_room = false;
  };

  // The endpoint replaces a worn connection long before the limit, unless its peer obstructs that.
  void send_through_kernel(Transfer& transfer) {
    constexpr std::size_t record_overhead_bytes = 32;  // Its type, and whole blocks of the cipher.
    std::uint64_t& used = streams_[transfer.stream].kernel_key_bytes;
    if (used >= key_limit_bytes_) {
      local_.log(LogLevel::error,
                 "closes a connection whose TLS key is used up, as its peer did not let it be "
                 "replaced; tls_kernel=0 avoids that");
      transfer.result = -ECONNABORTED;
      return;
    }
    inner_->write({&transfer, 1});
    if (transfer.result > 0) used += transfer.result + record_overhead_bytes;
  }

  // Gives the bytes taken, which may be 0, or minus an errno.
  std::ptrdiff_t send(StreamId id, Bytes& bytes, bool more = false) {
    iovec entry{bytes.data(), bytes.size()};
    Transfer transfer{id, {&entry, 1}, 0, more};
    inner_->write({&transfer, 1});
    return transfer.result == -EAGAIN || transfer.result == -EINTR ? 0 : transfer.result;
  }

  // Gives 0 once nothing is left, or minus an errno.
  std::ptrdiff_t flush(StreamId id) {
    Bytes& unsent = streams_[id].unsent;
    if (unsent.empty()) return 0;
    const std::ptrdiff_t sent = send(id, unsent);
    if (sent < 0) return sent;
    unsent.erase(unsent.begin(), unsent.begin() + sent);
    if (!unsent.empty()) return -EAGAIN;
    unsent = Bytes{};
    update_interest(id);
    return 0;
  }

  std::ptrdiff_t seal_and_send(Transfer& transfer) {
    const StreamId id = transfer.stream;
    if (const std::ptrdiff_t blocked = flush(id); blocked != 0) return blocked;
    Stream& stream = streams_[id];
    std::ptrdiff_t taken = 0;
    const iovec first = transfer.first_is_trusted ? transfer.entries[0] : iovec{};
    RecordCutter records{
        transfer.entries, staging_,
        MemoryGuard{trusted_, {static_cast<const std::byte*>(first.iov_base), first.iov_len}}};
    while (!records.done() && stream.unsent.empty()) {
      sealed_.clear();
      while (!records.done() && sealed_.size() < batch_bytes) {
        const auto plain = records.next();
        if (!plain.empty() && !stream.session->seal(plain, sealed_)) {
          log_problem(id);
          return -EPROTO;
        }
        taken += std::ssize(plain);
      }
      if (sealed_.empty()) break;
      const std::ptrdiff_t sent = send(id, sealed_, transfer.more || !records.done());
      if (sent < 0) return sent;
      transfer.begun = true;
      try {
        stream.unsent.assign(sealed_.begin() + sent, sealed_.end());
      } catch (const std::bad_alloc&) {
        return -ENOMEM;
      }
    }
    update_interest(id);
    return taken == 0 && records.faulted() ? -EFAULT : taken;
  }

  void update_interest(StreamId id) {
    Stream& stream = streams_[id];
    const bool wanted = stream.adopted && (stream.pump_waits || !stream.unsent.empty());
    if (std::exchange(stream.watching_room, wanted) != wanted) inner_->want_writable(id, wanted);
  }

  void log_problem(StreamId id) {
    local_.node.log(LogLevel::error, fmt::format("TLS failed on a connection of {}: {}", local_.nid,
                                                 streams_[id].session->take_problem()));
  }

  std::unique_ptr<Engine> inner_;
  const Local& local_;
  std::uint64_t key_limit_bytes_;
  std::span<const std::byte> trusted_;
  std::vector<Stream> streams_;
  std::vector<StreamId> unreported_;  // They have input that the socket knows nothing of.
  std::vector<Readiness> ready_;
  Bytes sealed_;
  std::array<std::byte, TlsSession::record_bytes> staging_{};
};

}  // namespace

std::unique_ptr<Engine> make_tls_engine(std::unique_ptr<Engine> inner, const Local& local,
                                        std::uint64_t key_limit_bytes) {
  return std::make_unique<TlsEngine>(std::move(inner), local, key_limit_bytes);
}

lnd::Verdict::Kind screen_source(const Local& local, const Nid& source, const ProcessId& peer) {
  // A router brings messages from other nets only: nodes of this one speak for themselves.
  const bool routed = source.net() != local.nid.net();
  const bool router = local.settings.tls.routers.contains(peer.nid);
  if (routed && router) return lnd::Verdict::place;
  local.node.log(LogLevel::error,
                 fmt::format("{}: {} sent a message in the name of {}{}", local.nid, peer, source,
                             routed ? "; if it is a router, list it in tls_routers" : ""));
  // A router only passes the lie on. Whoever told it must not be able to cut all others off.
  return router ? lnd::Verdict::drop : lnd::Verdict::protocol_error;
}

}  // namespace ulnet::tcp
