// A worker's own picture of the peers that it talks to, and the choice of a path from it. The
// picture is checked against two counters for each message, and rebuilt under the network's lock
// only when one has moved.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include <ulnet/support/no_memory.hpp>

#include "lnet/peer/policies.hpp"
#include "lnet/peer/records.hpp"
#include "lnet/route/forward_share.hpp"

namespace ulnet::core {

class Deadlines;
struct Route;

struct PeerView {
  // One of the peer's NIDs.
  struct Member {
    PeerNi* ni;
    Priorities priorities;
    bool former = false;  // Used only by a message that insists on it.
    // It is the NID that was named, or its own answer lets it stand in for that.
    bool usable = false;
    bool hopeful = false;   // It is not usable, but may be once it has been asked.
    std::uint32_t net = 0;  // Index into `nets`.
    std::uint64_t last_used = 0;
    NidList preferred_gateways{};
  };
  struct PeerNet {
    Net net;
    std::uint64_t last_used = 0;
    // Scratch for one choice.
    int health = 0, local_health = 0;
    std::int64_t delay = 0;
  };
  // A member on a local net, and a local NI there.
  struct Path {
    Link* link;
    std::uint32_t member;
    Priorities local_priorities;
    bool preferred;
    // Scratch for one choice.
    bool suits = false;
    std::int64_t delay = 0;
  };

  // When a response last came through a gateway.
  TimePoint last_answer(const Nid& gateway) const {
    for (const auto& [through, time] : answers) {
      if (through == gateway) return time;
    }
    return TimePoint::min();
  }
  void note_answer(const Nid& gateway, TimePoint now) {
    for (auto& [through, time] : answers) {
      if (through == gateway) return void(time = now);
    }
    if_memory_allows([&] { answers.emplace_back(gateway, now); });
  }

  ProcessId id;
  PeerNi* ni = nullptr;  // Null: the NID is this node's own.
  std::uint32_t version = 0;
  std::uint64_t generation = 0;
  bool multi_rail = false;
  bool discovered = false;
  bool has_one_path = false;  // Straight to the NID that is named, which is all that it has.
  bool is_former_name = false;
  bool is_disputed = false;  // Two nodes have listed this NID.
  bool has_paths = false;    // Built by the first send.
  Nid primary;
  std::uint64_t instance = 0;                  // 0 unless it is a ulnet node.
  TimePoint instance_seen = TimePoint::min();  // When that instance last answered through a router.
  std::uint64_t addressee_tag = 0;
  // All start at random, so that handles are hard to guess, and no two views' numbers overlap.
  std::uint64_t salt = 0, next_put_number = 0, next_get_number = 0;
  std::shared_ptr<const NidList> nids;
  std::vector<std::uint64_t> cookies;  // One for each NID of its peer.
  std::vector<Link*> arrivals;
  std::vector<Path> paths;
  std::vector<Member> members;
  std::vector<PeerNet> nets;

  WaitList held;  // Operations that wait for discovery.
  bool discovery_asked = false;
  std::uint32_t unanswered = 0;  // Operations that have a place in its window.
  WaitList backlog;              // Those that wait for one.
  std::vector<std::pair<Nid, TimePoint>> answers;
  std::unique_ptr<ForwardShare> forward_share;

  // Every record that it has pointed at since the last sweep, for messages may still do so.
  std::vector<std::shared_ptr<const void>> kept;
  bool used = false;        // Since the last sweep.
  bool is_gateway = false;  // Then it lasts as long as the worker.
};

struct Wish {
  const LocalNi* source = nullptr;
  Operation::Reach reach = Operation::Reach::any_nid;
  bool any_source = false;  // Exempt from the fixed source of a peer without Multi-Rail.
  bool on_device = false;
  std::uint32_t size_bytes = 0;
  const Steering* steering = nullptr;
  bool takes_unconfirmed = false;  // A ping does no harm at another node.
};

struct Choice {
  Link* link = nullptr;  // Null: see `error`.
  const Nid* destination = nullptr;
  std::uint64_t cookie = 0;  // That of the process that was named.
  Errc error = Errc::ok;
  bool has_others = false;
  const Nid* gateway = nullptr;  // Of the route, if it takes one.
  // With no link: this NID may stand in once it has answered anew.
  PeerNi* unconfirmed = nullptr;
  bool through_kernel = false;  // The gateway is not known to be a ulnet node.

  bool is_sound() const {
    return link != nullptr && !link->suspect.get() && link->local.link_up.get();
  }
};

class Paths {
 public:
  static constexpr std::size_t max_views = 1 << 20;

  Paths(Node& node, unsigned worker) : node_(node), worker_(worker) {}

  // After the node's interfaces, routes, policies or settings have changed.
  void invalidate();

  // Null once the node knows as many peers as it may. A view lasts to the end of the stage.
  PeerView* view(const ProcessId& id) {
    PeerView* view = recent_;
    if (view == nullptr || view->id != id) [[unlikely]] {
      view = recent_ = with_reserve([&] { return find_or_add(id); });
      if (view == nullptr) return nullptr;
      view->used = true;
    }
    return is_current(*view) || refresh(*view) ? view : nullptr;
  }

  // The link by which a message from this peer came to this NI.
  Link& arrival(PeerView& view, LocalNi& local) {
    for (Link* link : view.arrivals) {
      if (&link->local == &local) return *link;
    }
    return with_reserve([&]() -> Link& { return add_arrival(view, local); });
  }

  // For a view of a remote NID.
  Choice choose(PeerView& view, const Wish& wish) {
    if (view.has_one_path && wish.source == nullptr && !wish.on_device && wish.steering == nullptr)
        [[likely]] {
      Link* link = view.paths.front().link;
      return {link, &link->next_hop.nid, link->cookie};
    }
    return choose_among(view, wish, nullptr);
  }

  // A NID on a local net that has a sound link, and lacks only its own answer. Null if none has.
  PeerNi* unconfirmed_rail(PeerView& view);
  bool is_neighbour(PeerView& view) {
    if (!view.has_paths) with_reserve([&] { build_paths(view); });
    return !view.paths.empty();
  }
  // Every link by which messages for this destination may have left.
  void for_each_next_hop(PeerView& view, const std::function<void(Link&)>& visit);
  // True about once a second for each route.
  bool is_trial_due(const Choice& choice);
  // Whether traffic that uses this link has somewhere sound to go instead.
  bool has_alternative(const Link& link);
  // Whether the route to `net` over this link is down, while another is up.
  bool is_dead_end(const Link& link, Net net);
  [[gnu::noinline]] bool is_gateway_to(const PeerView& last_hop, Net net);
  Result<std::vector<control::PathState>> trace(const Nid& destination);
  // forgetting.cpp. Returns how many views are left.
  std::size_t forget_idle(Deadlines& operations);

 private:
  struct RouteEntry {
    std::shared_ptr<const Route> route;
    PeerView* gateway;
    NidList unreached;
    TimePoint last_trial;
    std::uint64_t last_used = 0;

    // 2 if the route has failed for this NID, 1 if only for others.
    int doubt(const Nid& destination) const {
      if (unreached.empty()) return 0;
      return std::find(unreached.begin(), unreached.end(), destination) != unreached.end() ? 2 : 1;
    }
  };
  class Trace;

  bool is_current(const PeerView& view) const {
    return view.generation == generation_ &&
           (view.ni == nullptr || view.version == view.ni->version.get());
  }
  [[gnu::noinline]] PeerView* find_or_add(const ProcessId& id);
  [[gnu::noinline]] bool refresh(PeerView& view);
  [[gnu::noinline]] Link& add_arrival(PeerView& view, LocalNi& local);
  bool read_peer(PeerView& view);
  void read_identity(PeerView& view, const PeerNi& ni, NidList& nids);
  TimePoint now() const;
  void survey(PeerView& view, const Wish& wish);
  static bool is_open(const RouteEntry& entry, const Wish& wish);
  [[gnu::noinline]] void build_paths(PeerView& view);
  std::vector<RouteEntry>& routes_to(Net net);

  [[gnu::noinline]] Choice choose_among(PeerView& view, Wish wish, Trace* trace);
  Choice choose_route(PeerView& view, const Wish& wish, Trace* trace);
  PeerView::Member* best_routed_member(PeerView& view, const Wish& wish);
  const PeerView::Path* best_path(PeerView& view, const Wish& wish, Trace* trace);
  void mark_used(PeerView& view, const PeerView::Path& path, bool chose_nid);

  Node& node_;
  const unsigned worker_;
  std::uint64_t generation_ = 1;
  std::uint64_t uses_ = 0;
  PeerView* recent_ = nullptr;
  boost::unordered_flat_map<ProcessId, std::unique_ptr<PeerView>, std::hash<ProcessId>> views_;
  std::map<Net, std::vector<RouteEntry>> routes_;
  std::vector<std::shared_ptr<Link>> links_of_operations_;  // As of the last sweep.
};

}  // namespace ulnet::core
