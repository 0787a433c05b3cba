// Messages that take more than one step: bulk transfers at either end, and those that are held.
#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <deque>
#include <vector>

#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

inline constexpr char out_of_memory[] = "no memory is left for its message";  // Told by address.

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
  // The DONE carries the error, and the connection stays up.
  void fail_writing(Errc status, lnd::Health health) {
    source.rest = {};
    last_status = -static_cast<std::int32_t>(status);
    outcome = {status, health};
  }

  State state = State::free;
  Scheduled* connection = nullptr;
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

// The transfers of one connection: their start, their time limits and their end.
class Transfers {
 public:
  enum class Delay : std::uint8_t { untimed, timed, long_enough_to_probe, overdue };

  Transfers(WorkerState& worker, TransferPool& pool, Scheduled& connection, const ProcessId& peer)
      : worker_(worker), pool_(pool), connection_(connection), peer_(peer) {}

  static lnd::Outcome outcome_of_status(std::int32_t negative_status);

  // What start() will give next. Null if there is no memory for one.
  Transfer* spare() { return pool_.spare(); }
  Transfer& start(Transfer::State state);
  Transfer* find(std::uint64_t cookie, Transfer::State state) const;
  Transfer* find(const lnd::Send& send);
  // Lets a transfer run on without the application's memory. False if a device may still touch it.
  bool detach(Transfer& transfer);
  // No device may be able to touch the transfer's memory any more.
  void finish(Transfer& transfer);

  // The longest of their delays. Called once in each tick.
  Delay check_time(TimePoint last_heard);
  void surrender_windows(ConnectionQueues& queues);
  void fail_all(const lnd::Outcome& failure);

  unsigned staged_sinks = 0, staged_sources = 0;  // Those that hold staging memory.
  // Sinks are numbered as they are offered. The lowest number that has ended since the last tick.
  std::uint64_t earliest_sink_done = UINT64_MAX;

 private:
  WorkerState& worker_;
  TransferPool& pool_;
  Scheduled& connection_;
  const ProcessId& peer_;
  boost::intrusive::list<Transfer, boost::intrusive::constant_time_size<false>> list_;
};

}  // namespace ulnet::rdma
