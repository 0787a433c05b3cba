// Memory that is pinned for the length of one transfer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lnd_rdma/verbs/device.hpp"

namespace ulnet::rdma {

struct Lease {
  PinnedMemory bounce;
  Owned<ibv_mr> registration;
  std::size_t charged_bytes = 0;
  bool may_exceed_budget = false;
  std::uint64_t writer = 0;  // Names the connection whose peer fills the bounce buffer; 0 if we do.

  bool has_bounce() const { return bounce.region != nullptr; }
};

// A worker has one for sources and one for sinks. A sink is held until the peer acts, which may
// need a source there; with one budget for both, two nodes could wait for each other.
class Staging {
 public:
  Staging(const Device& device, unsigned bounce_access)
      : device_(device), bounce_access_(bounce_access) {}

  bool idle() const { return charged_bytes_ == 0; }
  // One transfer is always admitted, and so is a lease that may exceed the budget.
  bool charge(Lease& lease, std::size_t size_bytes);
  // It holds nothing but zeros and what the lease's writer wrote earlier.
  Result<void> add_bounce(Lease& lease, std::size_t size_bytes);
  // Destroys the registration, which revokes its key.
  void release(Lease& lease);
  // Unpins idle bounce buffers until they and the transfers fit so many bytes.
  void trim(std::size_t limit_bytes);

 private:
  struct Idle {
    PinnedMemory memory;
    std::uint64_t writer;
  };

  Result<void> clean(PinnedMemory& bounce) const;

  const Device& device_;
  unsigned bounce_access_;
  std::size_t charged_bytes_ = 0, idle_bytes_ = 0;
  std::array<std::vector<Idle>, 9> idle_;  // By size, from 4 KiB to 1 MiB.
};

}  // namespace ulnet::rdma
