#include "lnet/target/put_ledger.hpp"

#include <mutex>

#include <ulnet/support/no_memory.hpp>

#include "lnet/peer/records.hpp"
#include "lnet/wire/handle.hpp"

namespace ulnet::core {
namespace {

std::uint64_t put_number(const Message& put) { return wire::sequence_of(put.header.handle); }

Message* find_original(PutStream& stream, const wire::Handle& handle) {
  for (Message& each : stream.originals) {
    if (put_number(each) == wire::sequence_of(handle)) return &each;
  }
  return nullptr;
}

ReadyQueue release_copies(PutStream& stream, const Message& original) {
  ReadyQueue released;
  for (auto each = stream.copies.begin(); each != stream.copies.end();) {
    Message& copy = *each++;
    if (put_number(copy) != put_number(original)) continue;
    copy.ledger_hook.unlink();
    copy.stage = Stage::resume;
    released.push_back(copy);
  }
  return released;
}

bool may_succeed(Message& original, const Message& copy) {
  return original.parked && original.requested_bytes == copy.requested_bytes &&
         (!original.incoming().on_device() || copy.arrival->link.local.carries_device_memory.get());
}

// Keeps a shard's count of runs right across a change to one of its streams.
class RunCounter {
 public:
  RunCounter(std::size_t& total, const SequenceRuns& runs) : total_(total), runs_(runs) {
    total_ -= runs_.size();
  }
  ~RunCounter() { total_ += runs_.size(); }

 private:
  std::size_t& total_;
  const SequenceRuns& runs_;
};

}  // namespace

PutLedger::Shard& PutLedger::shard_of(const wire::Handle& handle) {
  const std::uint64_t id = wire::stream_of(handle);
  return shards_[(id >> 8 ^ id >> 2) % shard_count];
}

PutStream& PutLedger::stream_for(Shard& shard, std::uint64_t id, TimePoint now) {
  if (shard.recent == nullptr || shard.recent->id != id) {
    shard.recent = nullptr;
    forget_old_streams(shard, now);
    PutStream& stream = shard.streams[id];
    stream.id = id;
    stream.use_hook.unlink();
    shard.by_use.push_back(stream);
    shard.recent = &stream;
  }
  shard.recent->last_used = now;
  return *shard.recent;
}

void PutLedger::forget_old_streams(Shard& shard, TimePoint now) {
  for (auto each = shard.by_use.begin(); each != shard.by_use.end();) {
    PutStream& oldest = *each++;
    const bool full =
        shard.streams.size() >= max_streams / shard_count || shard.runs >= max_runs / shard_count;
    if (!full && now - oldest.last_used < wire::copy_memory) return;
    if (!oldest.originals.empty()) continue;
    shard.runs -= oldest.taken.size();
    shard.streams.erase(std::uint64_t{oldest.id});
  }
}

void PutLedger::record(Shard& shard, PutStream& stream, std::uint64_t number, TimePoint now) {
  const bool full = shard.runs >= max_runs / shard_count;
  const RunCounter counter{shard.runs, stream.taken};
  if (now >= stream.next_sweep) [[unlikely]] {
    stream.taken.forget_before(now - wire::copy_memory);
    stream.next_sweep = now + wire::copy_memory / 10;
  }
  if (full && stream.taken.size() > 1) stream.taken.forget_lowest();
  stream.taken.add(number, kept_whole, now);
}

PutLedger::Admission PutLedger::begin(Message& put, TimePoint now) try {
  put.has_receipt = false;
  Shard& shard = shard_of(put);
  const std::lock_guard lock{shard.lock};
  PutStream& stream = stream_for(shard, wire::stream_of(put.header.handle), now);
  if (const auto kept = stream.taken.find(put_number(put))) [[unlikely]] {
    return admit_again(stream, put, *kept);
  }
  record(shard, stream, put_number(put), now);
  stream.originals.push_back(put);
  put.stream = &stream;
  return Admission::original;
} catch (const std::bad_alloc&) {
  return Admission::no_memory;
}

PutLedger::Admission PutLedger::admit_again(PutStream& stream, Message& put, std::uint32_t kept) {
  Message* original = find_original(stream, put.header.handle);
  if (original == nullptr) {
    put.answer = kept;
    return Admission::copy;
  }
  if (!may_succeed(*original, put)) {
    if (put.direct_get) return Admission::cannot_wait;
    put.held = true;
    stream.copies.push_back(put);
    return Admission::waits;
  }
  put.buffer = original->buffer;
  put.force_at = original->force_at;
  put.buffer_offset = original->buffer_offset;
  put.incoming() = original->incoming();
  put.stream = &stream;
  original->ledger_hook.unlink();
  stream.originals.push_back(put);
  return Admission::successor;
}

ReadyQueue PutLedger::end(Message& put, std::optional<std::uint32_t> kept, TimePoint now) {
  Shard& shard = shard_of(put);
  const std::lock_guard lock{shard.lock};
  PutStream& stream = *std::exchange(put.stream, nullptr);
  put.ledger_hook.unlink();
  if (kept != kept_whole) [[unlikely]] {
    const RunCounter counter{shard.runs, stream.taken};
    with_reserve([&] { stream.taken.remove(put_number(put)); });
    if (kept) with_reserve([&] { stream.taken.add(put_number(put), *kept, now); });
  }
  return release_copies(stream, put);
}

std::optional<ReadyQueue> PutLedger::park(Message& put) {
  const std::lock_guard lock{shard_of(put).lock};
  if (put.has_receipt) return std::nullopt;
  put.parked = true;
  return release_copies(*put.stream, put);
}

Message* PutLedger::take_receipt(const wire::Handle& handle) {
  Shard& shard = shard_of(handle);
  const std::lock_guard lock{shard.lock};
  const auto stream = shard.streams.find(wire::stream_of(handle));
  Message* get = stream != shard.streams.end() ? find_original(stream->second, handle) : nullptr;
  if (get == nullptr) return nullptr;
  get->has_receipt = true;
  return get->parked ? get : nullptr;
}

bool PutLedger::unpark(Message& put) {
  const std::lock_guard lock{shard_of(put).lock};
  put.parked = false;
  return put.ledger_hook.is_linked();
}

Message* PutLedger::original_of(const Message& copy) {
  Shard& shard = shard_of(copy);
  const std::lock_guard lock{shard.lock};
  if (!copy.ledger_hook.is_linked()) return nullptr;
  return find_original(shard.streams.at(wire::stream_of(copy.header.handle)), copy.header.handle);
}

bool PutLedger::stop_waiting(Message& copy) {
  const std::lock_guard lock{shard_of(copy).lock};
  if (!copy.ledger_hook.is_linked()) return false;
  copy.ledger_hook.unlink();
  return true;
}

}  // namespace ulnet::core
