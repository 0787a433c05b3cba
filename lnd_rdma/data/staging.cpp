#include "lnd_rdma/data/staging.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "lnet/base/no_memory.hpp"

namespace ulnet::rdma {
namespace {

constexpr std::size_t smallest_bounce_bytes = 4096;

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
    lease.bounce = std::move(ready.back().memory);
    // A peer that says DONE without writing must not be given another's data.
    if (ready.back().writer != lease.writer) {
      std::memset(lease.bounce.pages.data(), 0, lease.bounce.pages.size());
    }
    ready.pop_back();
    idle_bytes_ -= lease.bounce.pages.size();
    return {};
  }
  trim(device_.settings().staging_bytes);
  auto made = device_.allocate(smallest_bounce_bytes << size_class, bounce_access_);
  if (!made) return made.error();
  lease.bounce = std::move(*made);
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
