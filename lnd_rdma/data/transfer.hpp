// A message that takes more than one step: a bulk transfer at either end, or one that is held.
#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <deque>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/no_memory.hpp>
#include <ulnet/support/queue.hpp>

#include "lnd_rdma/data/bulk_memory.hpp"

namespace ulnet::rdma {

class Connection;

struct Transfer : boost::intrusive::list_base_hook<> {
  enum class State : std::uint8_t {
    free,
    held_immediate,
    held_request,
    // At the sink.
    exposing,
    awaiting_put_done,
    awaiting_get_done,
    revoking,
    // At the source, or at a sink that refuses.
    awaiting_put_ack,
    preparing,
    writing,  // Then the last message goes, and its completion ends the transfer.
  };

  void serve(lnd::Receive& arrived) {
    receive = &arrived;
    arrived.scratch[0] = address_of(this);
  }

  State state = State::free;
  Connection* connection = nullptr;
  Transfer* next = nullptr;
  std::uint64_t cookie = 0, peer_cookie = 0;
  // Whose end this is. Neither, for a refusal.
  lnd::Send* send = nullptr;
  lnd::Receive* receive = nullptr;
  lnd::Outcome outcome;

  lnd::Payload sink;  // Cut to what was written, once that is known.
  Exposure exposure;
  bool forwarded = false;  // A router sends on what the sink holds.
  std::uint64_t sink_number = 0;
  // Its send or receive has been given back, and only the peer's part of the protocol is still to
  // come.
  bool abandoned = false;
  TimePoint deadline{};

  Source source;
  std::vector<RemoteFragment> remote;  // What is left of the peer's sink, from `remote_index`.
  std::size_t remote_index = 0;
  std::uint32_t remote_key = 0;
  bool invalidate_remote_key = false;
  FrameType last_message{};
  std::int32_t last_status = 0;

  std::vector<std::byte> held;
};

using TransferList = boost::intrusive::list<Transfer, boost::intrusive::constant_time_size<false>>;

// A cookie is an index and a generation, so that a late or invented one finds nothing.
class TransferPool {
 public:
  // What take() will give next. Null if there is no memory for one.
  Transfer* spare() {
    if (free_.empty()) {
      if_memory_allows([this] {
        free_.push_front(all_.emplace_back());
        all_.back().cookie = all_.size() - 1;
      });
    }
    return free_.front();
  }
  Transfer& take() { return *free_.pop_front(); }
  // It keeps the capacity of its vectors.
  void give(Transfer& transfer) {
    transfer.state = Transfer::State::free;
    transfer.connection = nullptr;
    transfer.cookie += std::uint64_t{1} << 32;
    transfer.send = nullptr;
    transfer.receive = nullptr;
    transfer.outcome = {};
    transfer.sink = transfer.source.rest = {};
    transfer.invalidate_remote_key = transfer.forwarded = transfer.abandoned = false;
    free_.push_front(transfer);
  }
  Transfer* find(std::uint64_t cookie) {
    const auto index = static_cast<std::uint32_t>(cookie);
    return index < all_.size() && all_[index].cookie == cookie ? &all_[index] : nullptr;
  }

 private:
  std::deque<Transfer> all_;
  Queue<Transfer> free_;
};

}  // namespace ulnet::rdma
