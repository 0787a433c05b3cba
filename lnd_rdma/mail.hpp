// What the connector's thread and the workers tell each other.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include <ulnet/lnd/control_thread.hpp>

#include "lnd_rdma/cause.hpp"
#include "lnd_rdma/verbs/queues.hpp"
#include "lnd_rdma/wire/handshake.hpp"

namespace ulnet::rdma {

namespace notice {

// Sent before the peer can use the connection, so that a worker finds one for every completion.
struct Opened {
  std::shared_ptr<ConnectionQueues> queues;
  Terms terms;
};
struct Changed {
  enum Change : std::uint8_t {
    established,
    broken,        // For `cause`.
    last_receive,  // The connection will take no more buffers from a shared receive queue.
    flushing,      // The queue pair is in the error state.
    gone,          // Its device is gone, and will flush nothing.
    released,      // No device can touch any memory through the connection.
  };
  std::uint32_t connection_id;
  Change change;
  Cause cause{};
};
// With status ok, the peer's own connection has made the dial needless.
struct DialEnded {
  std::uint64_t peer_nid;
  Cause cause;
};
struct MadeWindows {
  std::shared_ptr<WorkerQueues> queues;  // Keeps the device open for them.
  Windows windows;
};
// Fewer than were asked for, if the device has refused.
struct MadeInitiators {
  std::shared_ptr<WorkerQueues> queues;
  std::vector<std::unique_ptr<Initiator>> initiators;
};
// Give up every connection and all else on the device, without waiting for completions.
struct DeviceLost {
  Cause cause;
};
// A live tunable has changed.
struct Retuned {};
// From any worker to the peer's home, where the core must be told.
struct Stalled {
  ProcessId peer;
};

}  // namespace notice

using Notice =
    std::variant<notice::Opened, notice::Changed, notice::DialEnded, notice::MadeWindows,
                 notice::MadeInitiators, notice::DeviceLost, notice::Retuned, notice::Stalled>;

namespace request {

// From the peer's home worker, which gets one Opened or one DialEnded. With `spreads`, the dials
// are for the other workers instead, and a failure is only logged.
struct Dial {
  std::uint64_t peer_nid;
  bool spreads = false;
};
// The others are firmware commands, which would hold up all of a worker's peers.
struct Stop {
  std::shared_ptr<ConnectionQueues> queues;
  bool peer_misbehaved;  // Its other connections close too.
};
// The worker has done with the queues: dismantle them, and disconnect.
struct Release {
  std::shared_ptr<ConnectionQueues> queues;
};
struct MakeWindows {
  unsigned worker;
  unsigned count;
};
struct MakeInitiators {
  unsigned worker;
  unsigned count;
};
struct DestroyInitiator {
  std::unique_ptr<Initiator> initiator;
};

}  // namespace request

using Request = std::variant<request::Dial, request::Stop, request::Release, request::MakeWindows,
                             request::MakeInitiators, request::DestroyInitiator>;

}  // namespace ulnet::rdma
