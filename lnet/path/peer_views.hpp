#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "lnet/discovery/discovery.hpp"
#include "lnet/discovery/membership.hpp"
#include "lnet/discovery/table_sweeper.hpp"
#include "lnet/loop/loop.hpp"
#include "lnet/path/peer_view.hpp"

namespace ulnet::core {

// One worker's views of peers and routes. A view is checked against two counters for each message,
// and is rebuilt under the network's lock only when one of them has moved.
class PeerViews {
 public:
  static constexpr std::size_t max_views = 1 << 20;

  PeerViews(Loop& loop, Network& network, Membership& membership, Discovery& discovery,
            TableSweeper& sweeper)
      : loop_(loop),
        network_(network),
        membership_(membership),
        discovery_(discovery),
        sweeper_(sweeper) {}

  // Call this with the network's lock held, after the network has published a change.
  void invalidate();

  // Returns null unless there is a view that needs no rebuilding.
  PeerView* find_current(const ProcessId& id) {
    if (recent_ == nullptr || recent_->id != id) [[unlikely]] {
      if (!find_other(id)) return nullptr;
    }
    return is_current(*recent_) ? recent_ : nullptr;
  }
  // A view lasts to the end of the stage. If there can be none, shortage() says why.
  PeerView* view(const ProcessId& id) {
    PeerView* view = find_current(id);
    return view != nullptr ? view : add_or_refresh(id);
  }
  Errc shortage() const { return shortage_; }
  bool is_current(const PeerView& view) const {
    return view.generation == generation_ &&
           (view.ni == nullptr || view.version == view.ni->version.get());
  }
  // Returns false if the node knows as many peers as it may.
  bool make_current(PeerView& view) { return is_current(view) || refresh(view); }

  // The link by which a message from this peer came to this NI.
  WorkerLink& arrival(PeerView& view, LocalNi& local) {
    for (WorkerLink* part : view.arrivals) {
      if (&part->link.local == &local) return *part;
    }
    return add_arrival(view, local);
  }
  // For a view of a remote NID. It also fills in the view's members and nets.
  std::vector<PeerView::Path>& paths(PeerView& view) {
    if (!view.has_paths) [[unlikely]] {
      build_paths(view);
    }
    return view.paths;
  }
  std::vector<RouteView>& routes_to(Net net);
  // Visits every link by which messages for this destination may have left.
  void for_each_next_hop(PeerView& view, const std::function<void(Link&)>& visit);
  // Lets go of the views that have not been used since the last call. Returns how many are left.
  std::size_t forget_idle();

  // For a user process behind routers. Both take a lock only about once in sighting_interval.
  static constexpr Duration sighting_interval = std::chrono::milliseconds{250};
  [[gnu::noinline]] void note_sighting(const PeerView& client, const Link& router);
  const ClientRoutes::Sightings& sightings(const PeerView& client);

 private:
  [[gnu::noinline]] bool find_other(const ProcessId& id);
  [[gnu::noinline]] PeerView* add_or_refresh(const ProcessId& id);
  [[gnu::noinline]] bool refresh(PeerView& view);
  [[gnu::noinline]] WorkerLink& add_arrival(PeerView& view, LocalNi& local);
  [[gnu::noinline]] void build_paths(PeerView& view);
  PeerView* find_or_add(const ProcessId& id);
  bool read_peer(PeerView& view);
  void read_identity(PeerView& view, const PeerNi& ni, NidList& nids);
  void read_paths(PeerView& view);
  void add_member(PeerView& view, PeerNi& ni, bool former);

  Loop& loop_;
  Network& network_;
  Membership& membership_;
  Discovery& discovery_;
  TableSweeper& sweeper_;
  std::uint64_t generation_ = 1;
  PeerView* recent_ = nullptr;
  Errc shortage_ = Errc::ok;
  boost::unordered_flat_map<ProcessId, std::unique_ptr<PeerView>, std::hash<ProcessId>> views_;
  std::map<Net, std::vector<RouteView>> routes_;
};

}  // namespace ulnet::core
