// Makes any memory fit for an RDMA write: a source readable by the device, a sink by the peer.
#pragma once

#include <array>
#include <cstdint>
#include <random>

#include <ulnet/lnd/payload.hpp>

#include "lnd_rdma/data/canaries.hpp"
#include "lnd_rdma/data/staging.hpp"
#include "lnd_rdma/data/window_pool.hpp"
#include "lnd_rdma/shared.hpp"
#include "lnd_rdma/wire/codec.hpp"

namespace ulnet::rdma {

struct Exposure {
  SinkKey key = SinkKey::transfer;  // What the caller wants; a shortage of windows may overrule it.
  Lease lease;
  Owned<ibv_mw> window;
  std::uint32_t rkey = 0;
  Canaries canaries;
  bool unregistered = false;  // The sink itself, if it is bounced.
};

// What to tell the peer of a sink, valid until the next is exposed, and the window's range.
struct Offer {
  Descriptor descriptor;
  ibv_mw_bind_info bind{};
};

struct Source {
  lnd::Payload rest;  // Not yet posted.
  Lease lease;
  Fragment staged;  // All of the data, if the lease holds it.

  // Null if the data lies in the node's regions.
  const ibv_mr* staged_region() const {
    return lease.has_bounce() ? lease.bounce.region.get() : lease.registration.get();
  }
};

// One worker's. Errc::busy means: try again once something has been released.
class BulkMemory {
 public:
  BulkMemory(WorkerQueues& queues, RegionView& regions, Shared& shared, Tally& tally);

  WindowPool& windows() { return windows_; }

  // If it leaves a window in the exposure, the caller must bind that with `rkey`.
  Errc expose(const lnd::Payload& sink, unsigned max_fragments, bool forwarded, Exposure& exposure,
              Offer& offer);
  // The window, if there still is one, must be invalid. `filled` is the part of the sink that the
  // peer says it has written. Errc::protocol_error: it has not.
  Errc conceal(Exposure& exposure, const lnd::Payload& filled);

  Errc prepare(Source& source);
  void release(Source& source) { sources_.release(source.lease); }

 private:
  // Where a sink lies. Its fragments, merged, are in `fragments_` if there are few enough.
  struct Survey {
    const RegionKey* region = nullptr;  // Null unless one holds it all.
    bool unregistered = false;
    unsigned fragments = 0;
    std::uint64_t begin = 0, end = 0;
  };

  Survey survey(const lnd::Payload& sink);
  Errc expose_in_place(const Survey& where, std::size_t size, Exposure& exposure, Offer& offer);
  Errc expose_bounce(std::size_t size, Exposure& exposure, Offer& offer);
  void guard(const Descriptor& sink, bool forwarded, Exposure& exposure);
  bool use_lasting_key(ibv_mr& region, std::uint64_t begin, std::uint64_t end, Exposure& exposure,
                       Offer& offer);
  Result<void> register_sink(const Survey& where, Exposure& exposure);
  Result<void> register_under_window(const Survey& where, Exposure& exposure, Offer& offer);
  template <class Acquire>
  Errc stage(Staging& staging, Lease& lease, std::size_t size, Acquire acquire);

  const Device& device_;
  RegionView& regions_;
  Shared& shared_;
  Tally& tally_;
  Staging sources_, sinks_;
  std::mt19937_64 secrets_;
  WindowPool windows_;
  // A kernel source has room for 256 writes and the DONE.
  std::array<RemoteFragment, max_descriptor_fragments - 1> fragments_;
};

}  // namespace ulnet::rdma
