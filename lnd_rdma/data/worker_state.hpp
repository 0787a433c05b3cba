// What the connections of one endpoint share.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "lnd_rdma/data/bulk_memory.hpp"
#include "lnd_rdma/data/connection.hpp"

namespace ulnet::rdma {

// All that a worker holds of a device.
struct OnDevice {
  OnDevice(std::shared_ptr<WorkerQueues> worker_queues, Shared& shared, Tally& tally)
      : queues(std::move(worker_queues)),
        can(queues->device().capabilities()),
        slots(queues->slots()),
        regions(queues->device().regions()),
        bulk(*queues, regions, shared, tally) {}

  const std::shared_ptr<WorkerQueues> queues;
  const Capabilities can;
  SendSlots& slots;
  RegionView regions;
  std::vector<CompletionQueue*> completion_queues;
  BulkMemory bulk;
};

struct WorkerState {
  WorkerState(Shared& interface, unsigned worker, lnd::Host& core)
      : shared(interface), index(worker), host(core), tally(interface.workers[worker].tally) {}

  void tick_soon() { next_tick = std::min(next_tick, now + tick_interval); }
  // A send slot, a window or staging memory has come back.
  void wake_starved() {
    while (Connection* connection = starved.pop_front()) {
      connection->starved = false;
      connection->mark_dirty();
    }
  }

  Shared& shared;
  const unsigned index;
  lnd::Host& host;
  Tally& tally;
  TimePoint now{};
  TimePoint next_tick = TimePoint::max();
  TimePoint grow_slots_after{};                      // Once the system has refused to pin more.
  Queue<Connection, &Connection::next_dirty> dirty;  // To be pumped in the next flush.
  Queue<Connection, &Connection::next_starved> starved;
  std::vector<Connection*> closing;
  std::optional<OnDevice> device;  // From the first connection on.
  TransferPool transfers;
  Frame frame;
  SendBatch batch;
};

inline void Connection::mark_dirty() {
  if (!std::exchange(dirty, true)) worker_.dirty.push_back(*this);
}

}  // namespace ulnet::rdma
