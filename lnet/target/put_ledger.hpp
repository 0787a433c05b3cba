#pragma once

#include <array>
#include <mutex>
#include <unordered_map>

#include <ulnet/support/no_memory.hpp>
#include <ulnet/support/spin_lock.hpp>

#include "lnet/loop/message.hpp"
#include "lnet/target/sequence_runs.hpp"

namespace ulnet::core {

// The numbered PUTs that have come from one worker of one sender.
struct PutStream {
  std::uint64_t id = 0;
  SequenceRuns taken;  // Those that are placed, or are being placed.
  // Those that are being placed, and copies that wait to see how that ends.
  List<Message, &Message::ledger_hook> originals, copies;
  TimePoint last_used, next_sweep;
  ListHook use_hook;
};

// Remembers which numbered PUTs a node has placed, so that a copy is acknowledged and not placed
// again. A GET is here only while it has a place that a copy could need. A copy may come by any
// rail, so any worker may call this.
class PutLedger {
 public:
  // Beyond either limit the oldest are forgotten early.
  static constexpr std::size_t max_streams = 1 << 20, max_runs = 1 << 22;
  // What was kept of a PUT, beside a number of bytes.
  static constexpr std::uint32_t kept_whole = 1U << 30, kept_without_ack = kept_whole + 1;

  enum class Admission : std::uint8_t {
    original,     // Match it, and call end() when its fate is known.
    successor,    // It has the place that its broken original had matched. Call end() likewise.
    copy,         // Its original was placed. Message::answer says what was kept.
    waits,        // It is held until its original ends or is parked.
    cannot_wait,  // The same for a GET that its driver answers, and cannot hold.
    no_memory,
  };
  Admission begin(Message& put, TimePoint now);
  // `kept` is empty if the PUT was not placed. Returns the copies that have waited for this.
  ReadyQueue end(Message& put, std::optional<std::uint32_t> kept, TimePoint now);

  // For a PUT that is placed whole in one step: calls `place` unless the PUT is a copy, and records
  // it if that returns true. Returns whether it has done both.
  template <class Place>
  bool place_once(const wire::Handle& handle, TimePoint now, Place place) {
    Shard& shard = shard_of(handle);
    const std::lock_guard lock{shard.lock};
    PutStream* stream = nullptr;
    if_memory_allows([&] { stream = &stream_for(shard, wire::stream_of(handle), now); });
    const std::uint64_t number = wire::sequence_of(handle);
    if (stream == nullptr || stream->taken.find(number) || !place()) return false;
    if (now >= stream->next_sweep || !stream->taken.extend(number, kept_whole, now)) [[unlikely]] {
      with_reserve([&] { record(shard, *stream, number, now); });
    }
    return true;
  }

  // The original keeps its place for a successor. Returns the copies that wait, or nothing if it
  // has its receipt and need not be parked.
  std::optional<ReadyQueue> park(Message& put);
  // Returns the GET if it is parked. Only its own worker may look at it.
  Message* take_receipt(const wire::Handle& handle);
  // False if a successor has taken the place. The parked PUT then needs no end().
  bool unpark(Message& put);

  // For a copy that waits. Null if its wait is over.
  Message* original_of(const Message& copy);
  // False if the wait is over, and the copy is on its way home.
  bool stop_waiting(Message& copy);

 private:
  struct alignas(64) Shard {
    SpinLock lock;
    std::unordered_map<std::uint64_t, PutStream> streams;
    List<PutStream, &PutStream::use_hook> by_use;  // The least recently used is first.
    PutStream* recent = nullptr;
    std::size_t runs = 0;
  };
  static constexpr std::size_t shard_count = 16;

  Shard& shard_of(const wire::Handle& handle);
  Shard& shard_of(const Message& put) { return shard_of(put.header.handle); }
  static PutStream& stream_for(Shard& shard, std::uint64_t id, TimePoint now);
  static void forget_old_streams(Shard& shard, TimePoint now);
  [[gnu::noinline]] static void record(Shard& shard, PutStream& stream, std::uint64_t number,
                                       TimePoint now);
  static Admission admit_again(PutStream& stream, Message& put, std::uint32_t kept);

  std::array<Shard, shard_count> shards_;
};

}  // namespace ulnet::core
