#include "lnd_rdma/verbs/regions.hpp"

#include <algorithm>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {

void RegionKeys::add(const lnd::Region& region, Owned<ibv_mr> registration) {
  const std::uintptr_t begin = address_of(region.data);
  const RegionKey key{begin,
                      begin + region.size,
                      region.dmabuf_fd >= 0 ? region.dmabuf_offset - begin : 0,
                      registration->lkey,
                      region.dmabuf_fd,
                      registration.get()};
  const std::lock_guard lock{mutex_};
  entries_[begin] = {key, std::move(registration)};
  generation_.fetch_add(1, std::memory_order_release);
}

void RegionKeys::remove(const lnd::Region& region) {
  std::unique_lock lock{mutex_};
  const auto removed = entries_.extract(address_of(region.data));
  generation_.fetch_add(1, std::memory_order_release);
  lock.unlock();  // Deregistering is slow, and a worker may be waiting to reload.
}

void RegionView::reload() {
  with_reserve([this] {
    const std::lock_guard lock{keys_.mutex_};
    generation_ = keys_.generation_.load(std::memory_order_relaxed);
    last_ = &none;
    sorted_.clear();
    for (const auto& [begin, entry] : keys_.entries_) sorted_.push_back(entry.key);
  });
}

const RegionKey* RegionView::search(std::span<const std::byte> piece) {
  const auto found = std::partition_point(
      sorted_.begin(), sorted_.end(),
      [&](const RegionKey& key) { return key.end <= address_of(piece.data()); });
  if (found == sorted_.end() || !found->holds(piece)) return nullptr;
  return last_ = &*found;
}

}  // namespace ulnet::rdma
