// What the links of one worker have in common.
#pragma once

#include <functional>

#include <ulnet/lnd/counters.hpp>
#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/lnd/tunables.hpp>

namespace ulnet::shm {

// docs/shm.md explains each.
// clang-format off
#define ULNET_SHM_LINK_COUNTERS(X)                                                                 \
  X(connections) X(messages_sent) X(messages_received) X(payload_bytes_copied) X(one_copy_bytes)   \
  X(buffered_bytes) X(one_copy_refusals) X(wake_ups) X(sends_queued) X(messages_held)
inline constexpr lnd::Tunable one_copy_tunable{"one_copy", "1", 0, 1, {}, false, "read bulk straight from a peer of the same user on this host, where the kernel permits"};
// clang-format on
ULNET_DRIVER_COUNTERS(LinkCounters, ULNET_SHM_LINK_COUNTERS);

struct Context {
  Nid nid;  // Of the interface.
  lnd::Host& host;
  LinkCounters& counters;
  bool one_copy = true;
  unsigned timeout_s = 0;  // For a payload that we have asked for.
  // If set, it judges each message whose source is not the peer. `place` leaves it to the host.
  std::function<lnd::Verdict::Kind(const Nid& source, const ProcessId& peer)> screen{};

  bool has_asked = false;  // Set by a link that asks for a payload, so that the wait gets timed.
};

// Why a link cannot go on.
struct Fault {
  Errc status = Errc::ok;
  const char* why = "";
};

}  // namespace ulnet::shm
