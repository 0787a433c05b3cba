#pragma once

#include <array>
#include <memory>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/queue.hpp>

#include "lnd_tcp/protocol/gather.hpp"
#include "lnd_tcp/protocol/wire.hpp"

namespace ulnet::tcp {

// Whole frames of small messages that have no Send. Connections borrow it for one write.
struct CopyBatch {
  std::span<std::byte> unsent() {
    return std::span{bytes}.subspan(sent_bytes, size_bytes - sent_bytes);
  }

  std::size_t size_bytes = 0, sent_bytes = 0, frames = 0;
  TimePoint blocked_since = TimePoint::max();  // When a write first left some of it behind.
  std::array<std::byte, 64 << 10> bytes;
};

// One connection's outgoing stream. It keeps only the queue and a position in it, and encodes
// again what a socket did not take, so that staging buffers can be shared between connections.
// It uses scratch[1] of a send.
class FrameWriter {
 public:
  // A piece of payload up to this size is cheaper to copy than to give an entry of its own.
  static constexpr std::size_t copy_limit_bytes = max_bare_payload_bytes;

  FrameWriter(std::uint32_t version, bool checksums, bool signals = false)
      : version_(version),
        checksums_(checksums && version == 2),
        signals_(signals),
        takes_copies_(!checksums_) {}

  bool has_signals() const { return signals_; }
  bool can_carry(const lnd::Send& send) const {
    return version_ == 4 || wire::fits_header4(send.header);
  }
  void push(lnd::Send& send);

  // Copies are taken only while nothing else waits and no write has left any behind, so they are
  // always the start of the stream. push_copy() needs a `batch`.
  bool takes_copies() const { return takes_copies_; }
  void push_copy(const wire::Header& header, const lnd::Payload& payload);
  // Gives those that have not left whole to Host::copy_failed(), unless they are too old.
  void return_copies(lnd::Host& host, TimePoint oldest);
  std::unique_ptr<CopyBatch> batch;  // The caller takes it away once all of it has left.

  // These pass the messages that have not begun to leave.
  void push_hello(const Hello& hello) { append(urgent_, hello), takes_copies_ = false; }
  void push_keepalive() { push_noop(0, version_ == 2 ? 0 : keepalive_cookie); }
  void push_signal(Signal signal, std::uint64_t argument = 0) {
    push_noop(argument << 8 | static_cast<std::uint64_t>(signal), 0);
  }
  // Acknowledges each cookie once, in as few frames as the version allows. Sorts them.
  void push_acks(std::span<std::uint64_t> cookies);

  // The farewell follows what is queued. Nothing may be pushed after this.
  void finish() { farewell_due_ = true, takes_copies_ = false; }

  // Describes the start of what is queued, but for the batch, stopping soon after `limit_bytes`.
  // Returns how many bytes of payload it copied.
  std::size_t gather(Gather& out, std::size_t limit_bytes);
  // So many bytes have left, after those of the batch. Completes, and counts, the messages that
  // they end.
  std::size_t advance(std::size_t size_bytes, lnd::Host& host);

  // Nobody knows how much has left, so every message counts as begun.
  void lose_position() { position_lost_ = true; }
  // Fails for a message that has begun to leave.
  bool withdraw(lnd::Send& send);
  // Completes a message that has begun with `cancelled`, and finishes its frame without the
  // message's memory: from a copy if `deliver`, else with padding. Fails if it can do neither.
  bool detach(lnd::Send& send, bool deliver, lnd::Host& host);
  // A write of so many gathered bytes has met memory that cannot be read. The next writes take one
  // frame each, and the one that faults again fails with `bad_address`. Returns whether the stream
  // can go on, as it cannot in the middle of a frame that may not be padded.
  bool survive_fault(std::size_t gathered_bytes, lnd::Host& host);
  bool seeks_fault() const { return suspect_bytes_ != 0; }
  // The last call.
  void fail_all(lnd::Host& host, Errc status, lnd::Health health);

  bool empty() const { return queue_.empty() && !has_own_bytes() && !farewell_due_ && !batch; }
  std::size_t front_payload_bytes() const {
    return queue_.empty() ? 0 : queue_.front()->header.payload_bytes;
  }
  std::size_t queued_bytes() const { return queued_bytes_ + rest_.size() - rest_sent_bytes_; }
  std::size_t urgent_bytes() const { return urgent_.size(); }

 private:
  std::size_t trailer_bytes(const lnd::Send& send) const {
    return send.header.payload_bytes > max_bare_payload_bytes && signals_ ? trailer_size_bytes : 0;
  }
  std::size_t frame_bytes(const lnd::Send& send) const {
    return headers_bytes(version_) + send.header.payload_bytes + trailer_bytes(send);
  }
  void encode_headers(const wire::Header& header, std::uint32_t checksum,
                      std::span<std::byte> out) const;
  void encode_headers(const lnd::Send& send, std::span<std::byte> out) const;
  void push_noop(std::uint64_t first_cookie, std::uint64_t second_cookie);
  bool gather_frame(const lnd::Send& send, std::size_t skip, Gather& out, std::size_t limit_bytes,
                    std::size_t& copied) const;
  bool has_own_bytes() const { return !urgent_.empty() || !rest_.empty(); }
  [[gnu::noinline]] const lnd::Send* gather_start(Gather& out, std::size_t limit_bytes,
                                                  std::size_t& copied);
  bool advance_front(std::size_t& size_bytes, lnd::Host& host);
  [[gnu::noinline]] void advance_own_bytes(std::size_t& size_bytes);
  bool keep_rest(bool deliver);
  void push_failed_reply(const lnd::Send& send);
  void end_front(Errc status, lnd::Host& host);

  std::uint32_t version_;
  bool checksums_, signals_, takes_copies_;
  bool position_lost_ = false, farewell_due_ = false;
  std::uint32_t front_sent_bytes_ = 0;
  Queue<lnd::Send> queue_;
  std::size_t queued_bytes_ = 0;
  Bytes urgent_;
  Bytes rest_;  // The end of a frame whose message is gone.
  std::uint32_t rest_sent_bytes_ = 0;
  std::uint32_t suspect_bytes_ = 0;  // So many of the next bytes hold some that cannot be read.
};

}  // namespace ulnet::tcp
