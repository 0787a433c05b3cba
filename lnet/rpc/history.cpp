#include "lnet/rpc/history.hpp"

namespace ulnet::rpc {

History::History(std::size_t budget_bytes, unsigned workers, std::uint64_t secret)
    : shards_(std::min(std::bit_ceil(workers), 8U)),
      shard_budget_bytes_(budget_bytes / shards_.size()),
      secret_(secret),
      is_shared_(workers > 1) {
  for (Shard& shard : shards_) shard.entries = decltype(shard.entries){0, Hash{secret}};
}

std::size_t History::cost(const Entry& entry) {
  constexpr std::size_t table_and_heap_bytes = 128;
  return sizeof entry + table_and_heap_bytes + entry.payload.capacity();
}

History::Slot History::slot(const RequestId& id) {
  Shard& shard = shards_[is_shared_ ? wire::mix(id.client ^ secret_) & (shards_.size() - 1) : 0];
  return {shard, {wire::slot_of(id), id.client}, shard_budget_bytes_, is_shared_};
}

History::Slot::Slot(Shard& shard, const Key& key, std::size_t budget_bytes, bool is_shared)
    : shard_(shard), key_(key), budget_bytes_(budget_bytes) {
  if (is_shared) lock_ = std::unique_lock{shard.mutex};
  if (shard.latest != nullptr && shard.latest->key == key) {
    entry_ = shard.latest;
  } else if (const auto found = shard.entries.find(key); found != shard.entries.end()) {
    entry_ = shard.latest = found->second.get();
  }
}

void History::Slot::begin(std::uint64_t sequence, Exchange& exchange) {
  if (entry_ == nullptr) {
    entry_ = shard_.entries.emplace(key_, std::make_unique<Entry>()).first->second.get();
    entry_->key = key_;
  } else if (entry_->age_hook.is_linked()) {
    entry_->age_hook.unlink();
    shard_.bytes -= cost(*entry_);
  }
  entry_->sequence = sequence;
  entry_->running = &exchange;
}

void History::Slot::finish(wire::Answer answer, std::span<const std::byte> payload,
                           bool may_run_again) {
  constexpr std::size_t spare_bytes = 4096;
  Entry& entry = *std::exchange(entry_, nullptr);
  entry.running = nullptr;
  entry.may_run_again = may_run_again;
  entry.answer = answer;
  if (entry.payload.capacity() > payload.size() + spare_bytes)
    entry.payload = decltype(entry.payload){};
  try {
    payload.empty() ? entry.payload.clear() : entry.payload.assign(payload.begin(), payload.end());
  } catch (const std::bad_alloc&) {
    entry.answer = wire::Answer::failure(Errc::no_memory);
    entry.answer.details = answer.details;
    entry.payload.clear();
  }
  shard_.by_age.push_back(entry);
  shard_.bytes += cost(entry);
  while (shard_.bytes > budget_bytes_) {
    const Entry& oldest = shard_.by_age.front();
    shard_.bytes -= cost(oldest);
    shard_.latest = nullptr;
    shard_.entries.erase(Key{oldest.key});
  }
}

}  // namespace ulnet::rpc
