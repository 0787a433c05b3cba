#pragma once

#include <ulnet/support/bytes.hpp>

#include "lnet/rpc/completion.hpp"
#include "lnet/rpc/cursor.hpp"
#include "lnet/rpc/flows.hpp"
#include "lnet/rpc/wire.hpp"

namespace ulnet::rpc {

class Dispatcher;

// One read or write of a client's bulk, in pieces of which several are under way at once. After
// prepare(), only the worker uses it.
class Transfer final : public detail::Completion, Timer, EventHandler {
 public:
  explicit Transfer(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  [[nodiscard]] Errc prepare(Exchange& exchange, wire::Channel channel,
                             std::span<const Fragment> fragments, std::uint64_t offset);
  Pending<> launch();
  // Cancels the pieces that are under way. If there are none, advance() must follow.
  void stop(Errc status);
  // Sends the pieces that can be sent, or ends the transfer.
  void advance();

  ListHook running_hook;

 private:
  // A range of one of the client's channels, and the local memory for it.
  struct Range {
    wire::Channel channel = wire::Channel::source;
    unsigned window_shift = 0;
    Cursor cursor;
    std::uint64_t offset = 0, size_bytes = 0;
  };
  struct Piece {
    Range range;
    OperationId operation{};
    BufferId pause{};
    Errc result = Errc::ok;
    unsigned failures = 0, timeouts = 0;
    TimePoint posted{}, first_failure{};
    bool busy = false, pausing = false, overdue = false;
  };

  void return_to_pool() override;
  void widen_to_blocks();
  void cancel() override;
  void start();
  std::uint64_t sendable_bytes(const Range& unsent) const;
  void post(Piece& piece);
  void pause(Piece& piece);
  void interrupt(const Piece& piece);
  void on_event(const Event& event) override;
  void expire() override;
  Flow& flow() const;
  void recover(Piece& piece);
  Duration patience(Errc status) const;
  void abandon(Errc status);
  bool is_intact() const;

  Dispatcher& dispatcher_;
  Exchange* exchange_ = nullptr;
  std::vector<Fragment> fragments_;
  Range data_;                   // All of it.
  std::array<Range, 2> unsent_;  // The data, and its checksums.
  std::array<Piece, 8> pieces_;
  unsigned busy_pieces_ = 0;
  Errc result_ = Errc::ok;

  // For a read with checksums.
  std::vector<std::byte> block_edges_;
  std::vector<le32> checksums_;
  Fragment checksums_fragment_;
};

}  // namespace ulnet::rpc
