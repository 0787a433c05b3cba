// What the connections of one endpoint share.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include <ulnet/lnd/waiting.hpp>

#include "lnd_rdma/data/bulk_memory.hpp"
#include "lnd_rdma/data/initiator_pool.hpp"
#include "lnd_rdma/data/send_queue.hpp"

namespace ulnet::rdma {

// All that a worker holds of a device.
struct OnDevice {
  OnDevice(std::shared_ptr<WorkerQueues> worker_queues, Shared& shared, Tally& tally)
      : queues(std::move(worker_queues)),
        can(queues->device().capabilities()),
        slots(queues->slots()),
        regions(queues->device().regions()),
        bulk(*queues, regions, shared, tally),
        initiators(shared, queues->worker(), tally) {}

  const std::shared_ptr<WorkerQueues> queues;
  const Capabilities can;
  SendSlots& slots;
  RegionView regions;
  std::vector<CompletionQueue*> completion_queues;
  BulkMemory bulk;
  InitiatorPool initiators;
};

class Connection;

// A connection's place in its worker's lists.
struct Scheduled {
  Scheduled* next_dirty = nullptr;
  Scheduled* next_starved = nullptr;
  bool dirty = false, starved = false;
  bool backlog = false;  // The connection may have more to post than one frame of copies.
};

struct WorkerState {
  WorkerState(Shared& interface, unsigned worker, lnd::Host& core)
      : shared(interface), index(worker), host(core), tally(interface.workers[worker].tally) {}

  void tick_soon() { next_tick = std::min(next_tick, now + lnd::check_interval); }
  void flush_soon(Scheduled& connection) {
    if (!std::exchange(connection.dirty, true)) dirty.push_back(connection);
  }
  // A send slot, a window or staging memory has come back.
  void wake_starved() {
    while (Scheduled* connection = starved.pop_front()) {
      connection->starved = false;
      connection->backlog = true;
      flush_soon(*connection);
    }
  }

  Shared& shared;
  const unsigned index;
  lnd::Host& host;
  Tally& tally;
  TimePoint now{};
  TimePoint next_tick = TimePoint::max();
  TimePoint grow_slots_after{};                    // Once the system has refused to pin more.
  Queue<Scheduled, &Scheduled::next_dirty> dirty;  // To be pumped in the next flush.
  Queue<Scheduled, &Scheduled::next_starved> starved;
  std::vector<Connection*> closing;
  // Null unless polling this one queue is all that a turn has to do before the next tick or notice.
  CompletionQueue* only_queue = nullptr;
  unsigned windows_bound = 0;  // To sinks that peers may still write.
  unsigned copy_slots = 0;     // Send slots that hold copies.
  std::uint64_t connections_made = 0;
  std::optional<OnDevice> device;  // From the first connection on.
  Frame frame;
  RequestScratch scratch;
};

}  // namespace ulnet::rdma
