#include "lnd_rdma/data/bulk_memory.hpp"

#include <sys/random.h>

#include <algorithm>
#include <cstring>

#include "lnd_rdma/data/guarded_copy.hpp"

namespace ulnet::rdma {
namespace {

constexpr unsigned transfer_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
constexpr std::uint64_t max_window_bytes = 1U << 31;  // mlx5 refuses to post a longer bind.

// No peer is shown a secret, so a generator that is only hard to guess will do.
std::uint64_t random_seed() {
  auto seed = static_cast<std::uint64_t>(TimePoint::clock::now().time_since_epoch().count());
  (void)!::getrandom(&seed, sizeof seed, GRND_NONBLOCK);
  return seed;
}

}  // namespace

BulkMemory::BulkMemory(WorkerQueues& queues, RegionView& regions, Shared& shared, Tally& tally)
    : device_(queues.device()),
      regions_(regions),
      shared_(shared),
      tally_(tally),
      sources_(device_, IBV_ACCESS_LOCAL_WRITE | lasting_access),
      sinks_(device_, device_.capabilities().bounces_keep_keys
                          ? transfer_access
                          : device_.sink_access() | lasting_access),
      secrets_(random_seed()),
      windows_(queues, shared) {}

// When the system refuses to pin more, first wait for our own transfers, then unpin what is idle.
template <class Acquire>
Errc BulkMemory::stage(Staging& staging, Lease& lease, std::size_t size, Acquire acquire) {
  for (bool trimmed = false;; trimmed = true) {
    if (!staging.charge(lease, size)) break;
    const Result<void> acquired = or_no_memory(acquire);
    if (acquired) return Errc::ok;
    staging.release(lease);
    ++tally_.registration_failures;
    if (acquired.code() == Errc::no_memory && !(staging.idle() && sources_.idle())) break;
    if (acquired.code() != Errc::no_memory || trimmed) {
      shared_.log(LogLevel::warning, acquired.error());
      return acquired.code() == Errc::busy ? Errc::io_error : acquired.code();
    }
    sources_.trim(0);
    sinks_.trim(0);
  }
  ++tally_.staging_waits;
  return Errc::busy;
}

BulkMemory::Survey BulkMemory::survey(const lnd::Payload& sink) {
  regions_.refresh();
  Survey where{.region = regions_.find(*sink.begin()), .begin = UINT64_MAX};
  std::uint64_t previous_end = 0;
  for (const auto piece : sink) {
    const RegionKey* region = regions_.find(piece);
    if (region == nullptr) where.unregistered = true;
    if (region != where.region) where.region = nullptr;
    const std::uint64_t address =
        region != nullptr ? region->device_address(piece.data()) : address_of(piece.data());
    const bool adjoins = where.fragments != 0 && address == previous_end;
    if (!adjoins) ++where.fragments;
    if (where.fragments <= fragments_.size()) {
      RemoteFragment& fragment = fragments_[where.fragments - 1];
      if (!adjoins) fragment = {address, 0};
      fragment.size += piece.size();
    }
    previous_end = address + piece.size();
    where.begin = std::min(where.begin, address);
    where.end = std::max(where.end, previous_end);
  }
  return where;
}

Errc BulkMemory::expose(const lnd::Payload& sink, unsigned max_fragments, bool forwarded,
                        Exposure& exposure, Offer& offer) {
  if (exposure.key == SinkKey::window && windows_.is_awaited()) {
    ++tally_.window_waits;
    return Errc::busy;
  }
  const Survey where = survey(sink);
  const bool describable =
      where.fragments <= std::min<std::size_t>(max_fragments, fragments_.size());
  const bool gapless = where.fragments == 1;
  const Scope gaps = device_.settings().expose_gaps;
  const bool gaps_allowed =
      gaps == Scope::all ||
      (gaps == Scope::where_needed && (sink.on_device() || exposure.key == SinkKey::plain));
  const bool may_span = describable && (gapless || gaps_allowed);
  const bool lasting_keys = exposure.key != SinkKey::transfer;

  bool in_place = false;
  if (sink.on_device()) {
    if (where.region == nullptr || !may_span) {
      ++tally_.device_memory_refusals;
      return Errc::not_supported;
    }
    in_place = true;
  } else if (!lasting_keys) {
    in_place = gapless;  // Its key then ends with the transfer.
  } else if (where.region != nullptr) {
    in_place =
        may_span && (exposure.key == SinkKey::plain || where.end - where.begin <= max_window_bytes);
  } else {
    in_place = gapless && sink.size() >= shared_.live.register_threshold.get();
  }

  if (!exposure.canaries.reserve(sink.size(), in_place ? where.fragments : 1)) {
    return Errc::no_memory;
  }
  exposure.unregistered = where.unregistered;
  const Errc status = in_place ? expose_in_place(where, sink.size(), exposure, offer)
                               : expose_bounce(sink.size(), exposure, offer);
  if (status != Errc::ok) return status;
  if (exposure.lease.has_bounce()) {
    ++(where.unregistered ? tally_.sink_bounces_unregistered : tally_.sink_bounces_scattered);
    fragments_[0] = {address_of(exposure.lease.bounce.pages.data()), sink.size()};
  }
  ++(exposure.window                            ? tally_.sink_windows
     : exposure.lease.registration              ? tally_.sink_registrations
     : device_.capabilities().bounces_keep_keys ? tally_.sink_bounce_keys
                                                : tally_.sink_plain_keys);
  offer.descriptor = {exposure.rkey,
                      {fragments_.data(), exposure.lease.has_bounce() ? 1 : where.fragments},
                      exposure.window != nullptr};
  if (!sink.on_device()) guard(offer.descriptor, forwarded, exposure);
  return Errc::ok;
}

// Canaries miss a hole that lies between two of them. What a router's buffer holds there is another
// peer's message, so it is zeroed too. A bounce buffer never holds another's bytes.
void BulkMemory::guard(const Descriptor& sink, bool forwarded, Exposure& exposure) {
  const Scope clearing = device_.settings().clear_sinks;
  if (clearing == Scope::none) return;
  if (clearing == Scope::all || (forwarded && !exposure.lease.has_bounce())) {
    for (const RemoteFragment& fragment : sink.fragments) {
      std::memset(reinterpret_cast<void*>(fragment.address), 0, fragment.size);
      tally_.sink_bytes_cleared += fragment.size;
    }
  }
  exposure.canaries.plant(sink.fragments, secrets_());
}

Errc BulkMemory::expose_in_place(const Survey& where, std::size_t size, Exposure& exposure,
                                 Offer& offer) {
  // A dmabuf cannot have windows.
  const bool dmabuf = where.region != nullptr && where.region->dmabuf_fd >= 0;
  const bool has_key = where.region != nullptr && (!dmabuf || exposure.key == SinkKey::plain);
  // Soft-RoCE lets a peer write all of a window's region, so each window gets a region of its own.
  if (has_key && device_.capabilities().soft_roce && exposure.key == SinkKey::window) {
    return stage(sinks_, exposure.lease, size,
                 [&] { return register_under_window(where, exposure, offer); });
  }
  if (has_key && use_lasting_key(*where.region->region, where.begin, where.end, exposure, offer)) {
    return Errc::ok;
  }
  if (where.fragments != 1 && !dmabuf) return expose_bounce(size, exposure, offer);
  const Errc status =
      stage(sinks_, exposure.lease, size, [&] { return register_sink(where, exposure); });
  // Some memory cannot be pinned for writing, such as a mapped file; it can still be copied to.
  const bool unpinnable = status != Errc::ok && status != Errc::busy && status != Errc::no_memory;
  return unpinnable && !dmabuf ? expose_bounce(size, exposure, offer) : status;
}

Errc BulkMemory::expose_bounce(std::size_t size, Exposure& exposure, Offer& offer) {
  return stage(sinks_, exposure.lease, size, [&]() -> Result<void> {
    if (auto added = sinks_.add_bounce(exposure.lease, size); !added) return added;
    const PinnedMemory& bounce = exposure.lease.bounce;
    const std::uint64_t begin = address_of(bounce.pages.data());
    if (device_.capabilities().bounces_keep_keys) {
      exposure.rkey = bounce.region->rkey;
      return {};
    }
    if (use_lasting_key(*bounce.region, begin, begin + size, exposure, offer)) return {};
    return register_sink({.begin = begin, .end = begin + size}, exposure);
  });
}

// A window over the region, or the region's own key: neither takes a system call.
bool BulkMemory::use_lasting_key(ibv_mr& region, std::uint64_t begin, std::uint64_t end,
                                 Exposure& exposure, Offer& offer) {
  switch (exposure.key) {
    case SinkKey::transfer:
      return false;
    case SinkKey::plain:
      exposure.rkey = region.rkey;
      return true;
    case SinkKey::window:
      break;
  }
  exposure.window = windows_.take();
  if (!exposure.window) {
    ++tally_.window_shortages;
    return false;
  }
  exposure.rkey = ::ibv_inc_rkey(exposure.window->rkey);
  offer.bind = {&region, begin, end - begin, IBV_ACCESS_REMOTE_WRITE};
  return true;
}

Result<void> BulkMemory::register_sink(const Survey& where, Exposure& exposure) {
  const std::size_t size = where.end - where.begin;
  auto registration =
      where.region != nullptr && where.region->dmabuf_fd >= 0
          ? device_.register_dmabuf(where.region->dmabuf_fd, where.begin, size, transfer_access)
          : device_.register_memory(reinterpret_cast<void*>(where.begin), size, transfer_access);
  if (!registration) return registration.error();
  exposure.rkey = (*registration)->rkey;
  exposure.lease.registration = std::move(*registration);
  return {};
}

Result<void> BulkMemory::register_under_window(const Survey& where, Exposure& exposure,
                                               Offer& offer) {
  auto registration = device_.register_memory(reinterpret_cast<void*>(where.begin),
                                              where.end - where.begin, device_.sink_access());
  if (!registration) return registration.error();
  if (!use_lasting_key(**registration, where.begin, where.end, exposure, offer)) {
    return register_sink(where, exposure);
  }
  exposure.lease.registration = std::move(*registration);
  return {};
}

Errc BulkMemory::conceal(Exposure& exposure, const lnd::Payload& filled) {
  if (exposure.window) windows_.give(std::move(exposure.window));
  exposure.lease.registration.reset();
  Errc status = Errc::ok;
  if (!exposure.canaries.harvest(filled.size())) {
    ++tally_.sinks_unwritten;
    status = Errc::protocol_error;
  } else if (exposure.lease.has_bounce()) {
    const std::byte* const bounce = exposure.lease.bounce.pages.data();
    if (exposure.unregistered) {
      status = guarded_copy(bounce, filled);
    } else {
      filled.copy_from(bounce);
    }
    tally_.sink_bytes_copied += filled.size();
  }
  sinks_.release(exposure.lease);
  return status;
}

Errc BulkMemory::prepare(Source& source) {
  const lnd::Payload data = source.rest;
  std::byte* const first = (*data.begin()).data();
  bool registered = true, contiguous = true;
  std::uintptr_t next = address_of(first);
  regions_.refresh();
  for (const auto piece : data) {
    registered = registered && regions_.find(piece) != nullptr;
    contiguous = contiguous && address_of(piece.data()) == next;
    next += piece.size();
  }
  if (registered) return Errc::ok;
  if (data.on_device()) {
    ++tally_.device_memory_refusals;
    return Errc::not_supported;
  }

  Lease& lease = source.lease;
  const bool in_place = contiguous && data.size() >= shared_.live.register_threshold.get();
  const Errc status = stage(sources_, lease, data.size(), [&]() -> Result<void> {
    // Some memory cannot be pinned, such as a mapping of a device; it can still be copied.
    if (in_place) {
      auto registration = device_.register_memory(first, data.size(), 0);
      if (registration) lease.registration = std::move(*registration);
      if (registration || registration.code() == Errc::no_memory) return registration.error();
      ++tally_.registration_failures;
    }
    return sources_.add_bounce(lease, data.size());
  });
  if (status != Errc::ok) return status;

  source.staged = {lease.has_bounce() ? lease.bounce.pages.data() : first, data.size()};
  source.rest = {&source.staged, 0, data.size()};
  ++(lease.has_bounce() ? tally_.source_bounces : tally_.source_registrations);
  if (!lease.has_bounce()) return Errc::ok;
  tally_.payload_bytes_copied += data.size();
  return guarded_copy(data, lease.bounce.pages.data());
}

}  // namespace ulnet::rdma
