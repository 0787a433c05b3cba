#include "lnet/discovery/table_sweeper.hpp"

#include <ulnet/support/no_memory.hpp>

#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

// The table has one reference to each record.
bool is_held(const PeerNi& ni) {
  return ni.was_gateway || !ni.waiters.empty() || ni.weak_from_this().use_count() > 1 ||
         std::any_of(ni.links.begin(), ni.links.end(),
                     [](const auto& link) { return link.use_count() > 1; });
}

bool may_go(const Peer& peer, std::size_t nids) {
  if (peer.configured || peer.pushing || PeerTable::is_in_touch(peer)) return false;
  bool direct = false;
  for (const auto* nis : {&peer.nis, &peer.former_nis}) {
    for (const PeerNi* ni : *nis) {
      if (is_held(*ni)) return false;
      direct = direct || ni->heard;
    }
  }
  return !peer.has_answered || nids > (direct ? TableSweeper::nids_with_lost_peers
                                              : TableSweeper::nids_with_routed_peers);
}

}  // namespace

void TableSweeper::note_growth() {
  const Runtime& runtime = network_.runtime;
  const std::size_t allowed = std::max(growth_allowed_, runtime.environment.growth_between_sweeps);
  if (++growth_ < allowed || std::exchange(sweeping_, true)) return;
  growth_ = views_left_ = 0;
  workers_to_sweep_ = runtime.options.workers;
  for (Loop* loop : runtime.loops) {
    loop->post_task([this, loop] {
      const std::size_t views = workers_.forget_idle_views(loop->index);
      std::unique_lock lock{network_.mutex};
      views_left_ += views;
      if (--workers_to_sweep_ == 0) start_sweep(lock);
    });
  }
}

void TableSweeper::start_sweep(std::unique_lock<std::mutex>& lock) {
  // A node on a simulator's clock has no threads.
  if (network_.peers.nid_count() > most_nids_on_a_worker && !network_.runtime.environment.clock) {
    join();  // The last sweep has let go of the lock for good.
    Result<std::thread> thread = Errc::no_memory;
    if_memory_allows([&] {
      thread = start_thread("ulnet-sweep", [this] {
        std::unique_lock own_lock{network_.mutex};
        sweep(own_lock);
      });
    });
    if (thread) return void(thread_ = std::move(*thread));
  }
  sweep(lock);
}

void TableSweeper::join() {
  if (thread_.joinable()) thread_.join();
}

void TableSweeper::sweep(std::unique_lock<std::mutex>& lock) {
  constexpr std::size_t records_per_lock = 256;
  PeerTable& peers = network_.peers;
  const auto for_each_record = [&](auto visit) {
    for (std::size_t i = 0; i < peers.slot_count() && !network_.runtime.is_stopping(); ++i) {
      if (PeerNi* ni = peers.slot(i)) visit(*ni);
      if ((i + 1) % records_per_lock != 0) continue;
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    }
  };
  for_each_record([nids = peers.nid_count()](PeerNi& ni) {
    // A client with no address of its own comes with a new PID each time that it starts.
    std::erase_if(ni.links, [](const auto& link) {
      return link->next_hop.pid != lustre_pid && link.use_count() == 1;
    });
    const auto peer = ni.peer;
    if (peer && peer->nis.front() == &ni && may_go(*peer, nids)) PeerTable::dissolve(*peer);
  });
  for_each_record([&](PeerNi& ni) {
    if (!ni.peer && !is_held(ni)) peers.erase(ni);
  });
  // A sweep's cost is spread over as many additions as a quarter of what it visits.
  growth_allowed_ = std::max(peers.nid_count(), views_left_) / 4;
  sweeping_ = false;
}

}  // namespace ulnet::core
