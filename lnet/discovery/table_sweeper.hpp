#pragma once

#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {

// Drops the records that are of no more use, so that neither peers that come and go nor NIDs that
// a peer makes up can fill the node. Growth sets it off, so an idle node needs no timer. First each
// worker lets go of the views that it has not used since the last time; then what no view holds can
// go. Every call is under Network::mutex.
class TableSweeper {
 public:
  // What discovery has learnt is kept, until the node knows so many NIDs.
  static constexpr std::size_t nids_with_lost_peers = 1 << 14;
  static constexpr std::size_t nids_with_routed_peers = 1 << 19;
  // A larger table is swept by a thread of its own, so that no worker is held up.
  static constexpr std::size_t most_nids_on_a_worker = 4096;

  TableSweeper(Network& network, WorkerAccess& workers) : network_(network), workers_(workers) {}

  // A view or a NID was added.
  void note_growth();
  // Waits for a sweep's thread. Call this without the lock, while no worker turns.
  void join();

 private:
  void start_sweep(std::unique_lock<std::mutex>& lock);
  void sweep(std::unique_lock<std::mutex>& lock);

  Network& network_;
  WorkerAccess& workers_;
  std::size_t growth_ = 0, growth_allowed_ = 0;
  std::size_t views_left_ = 0;
  unsigned workers_to_sweep_ = 0;
  bool sweeping_ = false;
  std::thread thread_;
};

}  // namespace ulnet::core
