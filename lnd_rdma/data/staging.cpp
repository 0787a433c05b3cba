#include "lnd_rdma/data/staging.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {
namespace {

constexpr std::size_t smallest_bounce_bytes = 4096;
constexpr std::ptrdiff_t max_searched_bounces = 64;

std::size_t bounce_class(std::size_t size_bytes) {
  return std::bit_width((size_bytes - 1) / smallest_bounce_bytes);
}

}  // namespace

bool Staging::charge(Lease& lease, std::size_t size_bytes) {
  const std::size_t rounded = smallest_bounce_bytes << bounce_class(size_bytes);
  const bool fits = charged_bytes_ + rounded <= device_.settings().staging_bytes;
  if (!fits && !idle() && !lease.may_exceed_budget) return false;
  charged_bytes_ += lease.charged_bytes = rounded;
  return true;
}

Result<void> Staging::add_bounce(Lease& lease, std::size_t size_bytes) {
  const std::size_t size_class = bounce_class(size_bytes);
  if (auto& ready = idle_[size_class]; !ready.empty()) {
    // One that the same writer had last needs no cleaning.
    const auto recent = ready.end() - std::min(std::ssize(ready), max_searched_bounces);
    const auto own = std::find_if(recent, ready.end(),
                                  [&](const Idle& each) { return each.writer == lease.writer; });
    if (own != ready.end() && ready.back().writer != lease.writer) std::swap(*own, ready.back());
    Idle reused = std::move(ready.back());
    ready.pop_back();
    idle_bytes_ -= reused.memory.pages.size();
    if (reused.writer != lease.writer) {
      if (auto cleaned = clean(reused.memory); !cleaned) return cleaned;
    }
    lease.bounce = std::move(reused.memory);
    return {};
  }
  trim(device_.settings().staging_bytes);
  auto made = device_.allocate(smallest_bounce_bytes << size_class, bounce_access_);
  if (!made) return made.error();
  lease.bounce = std::move(*made);
  return {};
}

// A new writer must not be given the last one's data, and the last one must lose its key.
Result<void> Staging::clean(PinnedMemory& bounce) const {
  const Pages& pages = bounce.pages;
  const bool has_key = device_.capabilities().bounces_keep_keys;
  if (has_key) bounce.region.reset();
  std::memset(pages.data(), 0, pages.size());
  if (!has_key) return {};
  auto region = device_.register_memory(pages.data(), pages.size(), bounce_access_);
  if (!region) return region.error();
  bounce.region = std::move(*region);
  return {};
}

void Staging::release(Lease& lease) {
  lease.registration.reset();
  charged_bytes_ -= std::exchange(lease.charged_bytes, 0);
  if (!lease.has_bounce()) return;
  const std::size_t size = lease.bounce.pages.size();
  Idle freed{std::move(lease.bounce), lease.writer};
  if (if_memory_allows([&] { idle_[bounce_class(size)].push_back(std::move(freed)); })) {
    idle_bytes_ += size;
  }
}

void Staging::trim(std::size_t limit_bytes) {
  for (auto ready = idle_.rbegin(); ready != idle_.rend(); ++ready) {
    while (!ready->empty() && charged_bytes_ + idle_bytes_ > limit_bytes) {
      idle_bytes_ -= ready->back().memory.pages.size();
      ready->pop_back();
    }
  }
}

}  // namespace ulnet::rdma
