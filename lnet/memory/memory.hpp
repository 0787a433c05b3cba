#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/pages.hpp>
#include <ulnet/support/unique_fd.hpp>

#include "lnet/loop/runtime.hpp"

namespace ulnet::core {

// A node's registered memory: the pool and the application's registrations. It keeps every region
// registered with every interface. Any thread may call it.
class Memory : public std::enable_shared_from_this<Memory> {
 public:
  Result<RegisteredMemory> allocate(std::size_t size_bytes);
  Result<RegisteredMemory> add(void* data, std::size_t size_bytes);
  Result<RegisteredMemory> add_dmabuf(int fd, std::uint64_t offset, std::size_t size_bytes);
  void release(std::span<std::byte> bytes);

  Result<void> connect(lnd::Interface& interface);
  void disconnect(lnd::Interface& interface);

  bool on_device(std::span<const Fragment> fragments) const {
    return device_regions_.load(std::memory_order_relaxed) != 0 && find_device(fragments);
  }

 private:
  // The pool hands out powers of two from 64 bytes to 2 MiB. A larger request is its own region.
  static constexpr unsigned smallest_shift = 6, largest_shift = 21;

  struct Entry {
    lnd::Region region;
    bool pooled = false;
    Pages pages{};
    UniqueFd dmabuf{};
  };

  Result<RegisteredMemory> add_single(Entry entry);
  Result<void> add_entry(Entry entry);
  Result<Entry> map_entry(std::size_t size_bytes) const;
  Result<void> grow_pool();
  const Entry* entry_at(const void* address) const;
  [[gnu::noinline]] bool find_device(std::span<const Fragment> fragments) const;

  RegisteredMemory hand_out(std::span<std::byte> bytes);

  const unsigned forks_at_birth_ = fork_count();
  mutable std::mutex mutex_;
  // The application may keep registered memory for longer than the node, and that keeps this alive.
  std::size_t handed_out_ = 0;
  std::shared_ptr<Memory> self_;
  std::map<const std::byte*, Entry> entries_;
  std::vector<lnd::Interface*> interfaces_;
  std::array<std::vector<std::byte*>, largest_shift + 1> free_blocks_;
  std::size_t pool_bytes_ = 0;
  std::atomic<unsigned> device_regions_{0};
};

}  // namespace ulnet::core
