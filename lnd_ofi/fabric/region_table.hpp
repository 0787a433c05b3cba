// The memory that the node has registered. Each worker keeps a copy, and registers a region with
// its own domain when it first needs to.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include <ulnet/lnd/driver.hpp>

namespace ulnet::ofi {

// Any thread.
class RegionTable {
 public:
  struct Entry {
    std::size_t size = 0;
    std::uint64_t serial = 0;  // Tells a region from an earlier one at the same address.
  };
  using Entries = std::map<std::byte*, Entry>;

  void add(const lnd::Region& region) {
    const std::lock_guard lock{mutex_};
    entries_[region.data] = {region.size, version_ + 1};
    ++version_;
  }
  void remove(const lnd::Region& region) {
    const std::lock_guard lock{mutex_};
    entries_.erase(region.data);
    ++version_;
  }

  // Rises with each change.
  std::uint64_t version() const { return version_; }
  Entries entries() const {
    const std::lock_guard lock{mutex_};
    return entries_;
  }

 private:
  mutable std::mutex mutex_;
  Entries entries_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace ulnet::ofi
