#pragma once

#include "lnet/rpc/caller.hpp"

namespace ulnet::rpc {

class Dispatcher;

// The reading half of Request::forward(). It reads the client's bulk in chunks, and tells the call
// to the next server of each. A chunk is a transfer, and so has passed its checksums by then.
class Relay final : public detail::Completion {
 public:
  static Forwarding forward(Exchange& exchange, Caller& caller, const Call& next,
                            std::span<const Fragment> buffer, std::uint64_t offset);

  explicit Relay(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

 private:
  struct Chunk {
    std::uint64_t end_bytes = 0;
    bool is_reading = false;
  };

  Errc prepare(Exchange& exchange, std::span<const Fragment> buffer, std::uint64_t offset);
  void cancel() override;
  void return_to_pool() override;
  void advance();
  void read_chunk();
  template <class Action>
  void tell_next_call(const Action& action);

  Dispatcher& dispatcher_;
  Exchange* exchange_ = nullptr;
  std::vector<Fragment> fragments_;
  Cursor unread_;
  std::uint64_t offset_ = 0, size_bytes_ = 0, asked_bytes_ = 0;
  std::array<Chunk, 4> chunks_;  // A ring.
  std::uint64_t chunks_started_ = 0, chunks_passed_on_ = 0;
  Errc result_ = Errc::ok;
  bool is_advancing_ = false;

  // The call to the next server, which may end first.
  boost::intrusive_ptr<Caller> caller_;
  OutgoingCall* next_call_ = nullptr;
  std::uint64_t next_call_use_ = 0;
};

}  // namespace ulnet::rpc
