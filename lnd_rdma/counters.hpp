// The driver's counters; docs/rdma.md says what each counts.
#pragma once

#include <ulnet/lnd/counters.hpp>

// clang-format off
#define ULNET_RDMA_COUNTERS(X)                                                                   \
  X(sends_inline) X(sends_chain) X(sends_copy) X(sends_rdma) X(sends_header_only)                \
  X(payload_bytes_copied) X(inline_work_requests) X(compact_frames_sent) X(messages_batched)     \
  X(work_requests) X(doorbells) X(signalled_sends) X(completions) X(completion_polls)            \
  X(receives) X(receive_posts) X(compact_frames_received) X(scatter_eligible_receives)           \
  X(copies_forced) X(copies_small) X(copies_unregistered) X(copies_too_many_fragments)           \
  X(inline_too_large) X(rdma_writes) X(source_bounces) X(source_registrations)                   \
  X(sink_windows) X(sink_registrations) X(sink_plain_keys) X(sink_bounces_unregistered)          \
  X(sink_bounces_scattered) X(sink_bytes_copied) X(window_shortages) X(staging_waits)            \
  X(registration_failures) X(device_memory_refusals) X(invalidations_local)                      \
  X(invalidations_remote) X(sends_with_invalidate) X(messages_held) X(noops_sent)                \
  X(keepalives_sent) X(probes_sent) X(credit_waits) X(send_queue_waits) X(connections_dialled)   \
  X(connections_accepted) X(connections_closed) X(connections_extended) X(connect_failures)      \
  X(connect_retries) X(rejects_sent) X(rejects_received) X(connection_races) X(protocol_errors)  \
  X(completion_errors) X(timeouts) X(async_events) X(port_downs) X(device_resets)                \
  X(callers_denied) X(callers_over_limit) X(callers_anonymous) X(sink_bytes_cleared)             \
  X(sink_bounce_keys) X(window_waits) X(sinks_unwritten) X(transfers_abandoned)                  \
  X(copies_returned) X(receive_buffer_bytes) X(dc_connections) X(dc_initiators) X(dc_loans)      \
  X(dc_waits) X(dc_initiators_lost) X(dc_stray_frames)
// clang-format on

namespace ulnet::rdma {

// Each thread writes its own. Only the sum means anything, since one thread may subtract from a
// level what another has added.
ULNET_DRIVER_COUNTERS(Tally, ULNET_RDMA_COUNTERS);

}  // namespace ulnet::rdma
