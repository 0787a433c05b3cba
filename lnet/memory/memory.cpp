#include "lnet/memory/memory.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet {

RegisteredMemory::~RegisteredMemory() {
  if (owner_ != nullptr) owner_->release(bytes_);
}

namespace core {
namespace {

constexpr std::size_t max_region_bytes = std::size_t{1} << 46;
constexpr std::size_t max_pool_step_bytes = 64 << 20;

Result<void> check_region_size(std::size_t size_bytes) {
  if (size_bytes != 0 && size_bytes <= max_region_bytes) return {};
  return fail(Errc::invalid_argument, "cannot register {} bytes: the size must be from 1 to {}",
              size_bytes, max_region_bytes);
}

Result<void> add_region(lnd::Interface& interface, const lnd::Region& region) try {
  return interface.add_region(region);
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

}  // namespace

Result<RegisteredMemory> Memory::allocate(std::size_t size_bytes) try {
  if (size_bytes == 0) return RegisteredMemory{};
  if (auto valid = check_region_size(size_bytes); !valid) return valid.error();
  const std::lock_guard lock{mutex_};
  const auto shift = std::max<unsigned>(smallest_shift, std::bit_width(size_bytes - 1));
  if (shift > largest_shift) {
    auto entry = map_entry((size_bytes + Pages::huge_page_bytes - 1) & -Pages::huge_page_bytes);
    if (!entry) return entry.error();
    entry->region.size = size_bytes;
    return add_single(std::move(*entry));
  }
  unsigned source = shift;
  while (source < largest_shift && free_blocks_[source].empty()) ++source;
  if (free_blocks_[source].empty()) {
    if (auto grown = grow_pool(); !grown) return grown.error();
  }
  for (unsigned half = shift; half < source; ++half) free_blocks_[half].reserve(1);
  std::byte* block = free_blocks_[source].back();
  free_blocks_[source].pop_back();
  while (source-- > shift) free_blocks_[source].push_back(block + (std::size_t{1} << source));
  return hand_out({block, size_bytes});
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

// Doubling keeps the regions few, so that a scattered sink usually lies in one. Near the limit of
// pinned memory, the smallest step may still fit.
Result<void> Memory::grow_pool() {
  constexpr std::size_t block_bytes = std::size_t{1} << largest_shift;
  for (auto step = std::clamp(pool_bytes_, block_bytes, max_pool_step_bytes);; step = block_bytes) {
    free_blocks_[largest_shift].reserve(step / block_bytes);
    auto entry = map_entry(step);
    if (!entry) return entry.error();
    entry->pooled = true;
    std::byte* data = entry->region.data;
    if (auto added = add_entry(std::move(*entry)); !added) {
      if (step == block_bytes) return added;
      continue;
    }
    for (std::size_t end = step; end != 0; end -= block_bytes) {
      free_blocks_[largest_shift].push_back(data + end - block_bytes);
    }
    pool_bytes_ += step;
    return {};
  }
}

Result<Memory::Entry> Memory::map_entry(std::size_t size_bytes) const {
  int numa_node = -1;
  for (const auto* interface : interfaces_) {
    if (numa_node < 0) numa_node = interface->numa_node();
  }
  auto pages = Pages::map(size_bytes, numa_node);
  if (!pages) return pages.error();
  return Entry{.region = {pages->data(), size_bytes}, .pages = std::move(*pages)};
}

Result<RegisteredMemory> Memory::add(void* data, std::size_t size_bytes) try {
  if (auto valid = check_region_size(size_bytes); !valid) return valid.error();
  if (data == nullptr) return fail(Errc::invalid_argument, "cannot register a null pointer");
  auto* first = static_cast<std::byte*>(data);
  const std::lock_guard lock{mutex_};
  const auto next = entries_.lower_bound(first);
  if (entry_at(first) != nullptr || (next != entries_.end() && next->first < first + size_bytes)) {
    return fail(Errc::exists, "cannot register {} bytes at {}: part of them is registered already",
                size_bytes, data);
  }
  return add_single({.region = {first, size_bytes}});
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Result<RegisteredMemory> Memory::add_dmabuf(int fd, std::uint64_t offset,
                                            std::size_t size_bytes) try {
  if (auto valid = check_region_size(size_bytes); !valid) return valid.error();
  UniqueFd own{::fcntl(fd, F_DUPFD_CLOEXEC, 0)};  // An interface added later needs it too.
  if (!own) return fail_errno(errno, "cannot register dmabuf {}", fd);
  // Devices want the address and the offset to agree within a page, which may be of 64 KiB.
  const std::size_t lead = offset % 65536;
  auto addresses = Pages::reserve(size_bytes + 65536);
  if (!addresses) return addresses.error();
  const auto misalignment = reinterpret_cast<std::uintptr_t>(addresses->data());
  std::byte* first = addresses->data() + (lead - misalignment) % 65536;
  const lnd::Region region{first, size_bytes, own.get(), offset};
  const std::lock_guard lock{mutex_};
  return add_single({.region = region, .pages = std::move(*addresses), .dmabuf = std::move(own)});
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Result<RegisteredMemory> Memory::add_single(Entry entry) {
  const std::span bytes{entry.region.data, entry.region.size};
  if (auto added = add_entry(std::move(entry)); !added) return added.error();
  return hand_out(bytes);
}

Result<void> Memory::add_entry(Entry given) {
  // Its place in the map is made first: nothing may throw once a device has it.
  std::map<const std::byte*, Entry> alone;
  const std::byte* key = given.region.data;
  const Entry& entry = alone.emplace(key, std::move(given)).first->second;
  for (auto each = interfaces_.begin(); each != interfaces_.end(); ++each) {
    if (auto added = add_region(**each, entry.region); !added) {
      while (each != interfaces_.begin()) (*--each)->remove_region(entry.region);
      return added;
    }
  }
  if (entry.dmabuf) ++device_regions_;
  entries_.merge(alone);
  return {};
}

RegisteredMemory Memory::hand_out(std::span<std::byte> bytes) {
  if (handed_out_++ == 0) self_ = shared_from_this();
  return {*this, bytes};
}

void Memory::release(std::span<std::byte> bytes) {
  if (fork_count() != forks_at_birth_) return;  // The registrations are the parent's.
  std::shared_ptr<Memory> last_to_go;
  const std::lock_guard lock{mutex_};
  if (--handed_out_ == 0) last_to_go = std::move(self_);
  const Entry& entry = *entry_at(bytes.data());
  if (entry.pooled) {
    const auto shift = std::max<unsigned>(smallest_shift, std::bit_width(bytes.size() - 1));
    with_reserve([&] { free_blocks_[shift].push_back(bytes.data()); });
    return;
  }
  for (auto* interface : interfaces_) interface->remove_region(entry.region);
  if (entry.dmabuf) --device_regions_;
  entries_.erase(bytes.data());
}

Result<void> Memory::connect(lnd::Interface& interface) {
  const std::lock_guard lock{mutex_};
  interfaces_.reserve(interfaces_.size() + 1);
  for (auto each = entries_.begin(); each != entries_.end(); ++each) {
    if (auto added = add_region(interface, each->second.region); !added) {
      while (each != entries_.begin()) interface.remove_region((--each)->second.region);
      return added;
    }
  }
  interfaces_.push_back(&interface);
  return {};
}

void Memory::disconnect(lnd::Interface& interface) {
  const std::lock_guard lock{mutex_};
  std::erase(interfaces_, &interface);
  for (const auto& [data, entry] : entries_) interface.remove_region(entry.region);
}

const Memory::Entry* Memory::entry_at(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto next = entries_.upper_bound(byte);
  if (next == entries_.begin()) return nullptr;
  const Entry& entry = std::prev(next)->second;
  return byte < entry.region.data + entry.region.size ? &entry : nullptr;
}

bool Memory::find_device(std::span<const Fragment> fragments) const {
  const std::lock_guard lock{mutex_};
  return std::any_of(fragments.begin(), fragments.end(), [&](const Fragment& fragment) {
    const Entry* entry = entry_at(fragment.data);
    return entry != nullptr && entry->dmabuf;
  });
}

}  // namespace core
}  // namespace ulnet
