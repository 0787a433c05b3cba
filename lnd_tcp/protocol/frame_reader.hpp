#pragma once

#include <array>
#include <functional>

#include <ulnet/lnd/endpoint.hpp>

#include "lnd_tcp/protocol/wire.hpp"

namespace ulnet::tcp {

// The interface that readers deliver to.
struct Recipient {
  Nid nid;
  // If set, it judges each message whose source is not the peer. `place` leaves it to the host.
  std::function<lnd::Verdict::Kind(const Nid& source, const ProcessId& peer)> screen{};
};

// Turns one connection's incoming bytes, split anywhere, into calls on the host. It keeps no more
// than a frame's headers, so that read buffers can be shared between connections.
class FrameReader {
 public:
  // `hello` is the peer's.
  FrameReader(lnd::Host& host, const ProcessId& peer, const Hello& hello, bool signals)
      : host_(host),
        peer_(peer),
        version_(hello.version),
        swapped_(hello.swapped),
        signals_(signals) {}

  // The tag is left in scratch[0] of each Receive. With a channel, small messages from the peer to
  // the recipient that are whole in the bytes of one call go to Host::arrived_whole().
  void attach(std::uint64_t tag, lnd::Channel* channel, const Recipient& recipient) {
    tag_ = tag;
    channel_ = channel;
    recipient_ = &recipient;
  }

  static constexpr std::uint32_t small_payload_bytes = 16 << 10;

  // What a run of bytes has brought besides messages.
  struct Harvest {
    std::uint64_t frames = 0;
    std::uint64_t payload_bytes_copied = 0;
    bool small_payload = false;  // Of 1 to small_payload_bytes.
    bool noop = false, keepalive = false, stalled = false, farewell = false;
    std::uint64_t shortcut_signal = 0;   // The latest; each waits for the answer to the one before.
    std::vector<std::uint64_t> cookies;  // The peer waits for an ACK of each.
  };

  // Returns how many bytes it used: all, unless it became held() or failed().
  std::size_t consume(std::span<const std::byte> bytes, Harvest& harvest);

  // Where the next bytes belong, if they may be read straight there. Report them to placed().
  lnd::Payload destination() const { return state_ == State::payload ? wanted_ : lnd::Payload{}; }
  void placed(std::size_t size_bytes, Harvest& harvest);

  // Follow it with consume(), even of nothing: the message may be empty.
  void resume() { begin_payload(); }
  // The same, but the held message fails and its payload is dropped.
  void skip_held(Errc status);
  // Fails the message whose payload is being placed, if there is one, and drops the rest of it.
  void discard_rest(Errc status);
  // Fails the message under way, if there is one, and reads no more.
  void abandon(Errc status);

  bool is_placing(const lnd::Receive& receive) const { return receive_ == &receive && !held(); }
  bool held() const { return state_ == State::held; }
  bool failed() const { return state_ == State::failed; }
  // For a reader that failed(): what the peer did.
  std::string_view problem() const { return problem_; }
  bool mid_frame() const {
    return state_ == State::payload || partial_bytes_ != 0 || (trailer_due_ && !held());
  }
  // For sizing reads: whether payload is being dropped, and what the next headers still lack.
  bool discarding() const { return payload_left_ > wanted_.size(); }
  std::size_t headers_wanted() const {
    return (trailer_due_ ? trailer_size_bytes : 0) + headers_bytes(version_) - partial_bytes_;
  }
  std::uint32_t last_payload_bytes() const { return last_payload_bytes_; }

 private:
  enum class State : std::uint8_t { headers, payload, held, failed };

  std::size_t headers_length(std::span<const std::byte> start) const;
  std::size_t take_headers(std::span<const std::byte> bytes, Harvest& harvest);
  bool is_plain_and_for_us(std::span<const std::byte> frame) const;
  std::size_t take_whole_messages(std::span<const std::byte> bytes, Harvest& harvest);
  void begin_frame(std::span<const std::byte> headers, Harvest& harvest);
  void begin_message(const wire::Header& header, Harvest& harvest);
  [[gnu::noinline]] std::size_t take_split_headers(std::span<const std::byte> bytes,
                                                   Harvest& harvest);
  [[gnu::noinline]] bool accept_cookies(const FrameHeader& frame);
  [[gnu::cold, gnu::noinline]] void begin_checksum(std::span<const std::byte> headers);
  void take_trailer(std::span<const std::byte> bytes, Harvest& harvest);
  [[gnu::noinline]] void take_noop(const FrameHeader& frame, Harvest& harvest);
  void begin_payload();
  void advance_payload(std::size_t size_bytes, Harvest& harvest);
  void end_frame(Harvest& harvest);
  [[gnu::cold, gnu::noinline]] void reject(const char* problem);

  lnd::Host& host_;
  ProcessId peer_;
  const Recipient* recipient_ = nullptr;
  lnd::Channel* channel_ = nullptr;
  std::uint64_t tag_ = 0;
  std::uint32_t version_;
  bool swapped_, signals_;
  bool trailer_due_ = false;  // A trailer has yet to say whether the payload is sound.
  State state_ = State::headers;
  std::uint32_t partial_bytes_ = 0;

  lnd::Receive* receive_ = nullptr;
  lnd::Payload wanted_;
  std::uint32_t payload_left_ = 0;  // On the wire; more than wanted_ if the end is dropped.
  std::uint32_t last_payload_bytes_ = 0;
  std::uint64_t cookie_ = 0;
  std::uint32_t claimed_checksum_ = 0;
  Checksum checksum_;

  std::array<std::byte, max_headers_bytes> partial_{};
  const char* problem_ = "";
};

}  // namespace ulnet::tcp
