// The counters of one thread of an interface. docs/ofi.md explains each.
#pragma once

#include <ulnet/lnd/counters.hpp>

namespace ulnet::ofi {

// clang-format off
#define ULNET_OFI_COUNTERS(X) \
  X(sends_copied) X(sends_gathered) X(sends_offered) X(payload_bytes_copied) \
  X(frames_sent) X(frames_received) X(frames_repeated) X(frames_early) X(frames_stray) \
  X(reads) X(read_bytes) X(bulk_staged) X(registrations) \
  X(credit_waits) X(provider_busy) X(provider_errors) X(fabric_reopenings) \
  X(connections_dialled) X(connections_accepted) X(connections_closed) X(callers_refused) \
  X(protocol_errors)
// clang-format on

ULNET_DRIVER_COUNTERS(Tally, ULNET_OFI_COUNTERS);

}  // namespace ulnet::ofi
