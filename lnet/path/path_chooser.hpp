#pragma once

#include "lnet/path/peer_views.hpp"
#include "lnet/peer/steering.hpp"

namespace ulnet::core {

// What a message needs of its path.
struct PathNeeds {
  const LocalNi* source = nullptr;
  Reach reach = Reach::any_nid;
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

// Chooses the path of each of one worker's messages.
class PathChooser {
 public:
  PathChooser(Loop& loop, Network& network, PeerViews& views)
      : loop_(loop), network_(network), views_(views) {}

  // For a view of a remote NID.
  Choice choose(PeerView& view, const PathNeeds& needs) {
    if (view.has_one_path && needs.source == nullptr && !needs.on_device &&
        needs.steering == nullptr) [[likely]] {
      Link* link = view.paths.front().link;
      return {link, &link->next_hop.nid, link->cookie};
    }
    return choose_among(view, needs, nullptr);
  }

  // The paths that rank equally take turns, so a small message needs no ranking of its own. Returns
  // the one whose turn it is, or null if anything is amiss with that path or it has work queued.
  const PeerView::Path* take_turn(PeerView& view) const {
    if (++view.turn >= view.equal_paths.size()) view.turn = 0;
    const PeerView::Path* path = view.equal_paths[view.turn];
    const Link& link = *path->link;
    const bool is_ready = !link.suspect.get() && !link.unproven.get() && link.local.link_up.get() &&
                          !link.is_next_hop_down() && link.local.health.is_best() &&
                          link.remote->health.is_best() && link.load.is_idle(loop_.now());
    return is_ready ? path : nullptr;
  }

  // A NID on a local net that has a sound link, and lacks only its own answer. Null if none has.
  PeerNi* unconfirmed_rail(PeerView& view);
  // True about once a second for each route.
  bool is_trial_due(const Choice& choice);
  // Whether traffic that uses this link has somewhere sound to go instead.
  bool has_alternative(const Link& link);
  // Whether the route to `net` over this link is down, while another is up.
  bool is_dead_end(const Link& link, Net net);
  [[gnu::noinline]] bool is_gateway_to(const PeerView& last_hop, Net net);
  Result<std::vector<control::PathState>> trace(const Nid& destination);

 private:
  class Trace;

  TimePoint now() const { return loop_.now(); }
  void survey(PeerView& view, const PathNeeds& needs);
  [[gnu::noinline]] Choice choose_among(PeerView& view, PathNeeds needs, Trace* trace);
  [[gnu::noinline]] const LocalNi* source_for_client(PeerView& view);
  Choice choose_route(PeerView& view, const PathNeeds& needs, Trace* trace);
  PeerView::Member* best_routed_member(PeerView& view, const PathNeeds& needs);
  const PeerView::Path* best_path(PeerView& view, const PathNeeds& needs, Trace* trace);
  void mark_used(PeerView& view, const PeerView::Path& path, const PathNeeds& needs);

  Loop& loop_;
  Network& network_;
  PeerViews& views_;
  std::int64_t uses_ = 0;
};

}  // namespace ulnet::core
