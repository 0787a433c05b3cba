// A worker's own picture of a peer that it talks to, and of a route.
#pragma once

#include <ulnet/support/no_memory.hpp>

#include "lnet/path/forward_share.hpp"
#include "lnet/peer/client_routes.hpp"
#include "lnet/peer/policies.hpp"
#include "lnet/peer/route_table.hpp"

namespace ulnet::core {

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
    LastUse last_use{};
    NidList preferred_gateways{};
  };
  struct PeerNet {
    Net net;
    LastUse last_use{};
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
  bool is_disputed = false;     // Two nodes have listed this NID.
  bool has_paths = false;       // Built by the first send.
  bool takes_straight = false;  // PUTs without ACK may leave with no record.
  Nid primary;
  std::uint64_t instance = 0;                  // 0 unless it is a ulnet node.
  TimePoint instance_seen = TimePoint::min();  // When that instance last answered through a router.
  std::uint64_t addressee_tag = 0;
  // All start at random, so that handles are hard to guess, and no two views' numbers overlap.
  std::uint64_t salt = 0, next_put_number = 0, next_get_number = 0;
  std::shared_ptr<const NidList> nids;
  std::vector<std::uint64_t> cookies;  // One for each NID of its peer.
  std::vector<WorkerLink*> arrivals;
  std::vector<Path> paths;
  std::vector<Member> members;
  std::vector<PeerNet> nets;
  // Of several paths, those that no policy or NUMA distance ranks below another, in the order of
  // their turns.
  std::vector<const Path*> equal_paths;
  std::uint32_t turn = 0;
  // The link of the PUTs that leave with no record in this batch; in every batch if it has one
  // path.
  WorkerLink* batch_link = nullptr;
  std::uint64_t batch = 0;

  WaitList held;  // Operations that wait for discovery.
  bool discovery_asked = false;
  std::uint32_t unanswered = 0;  // Operations that have a place in its window.
  WaitList backlog;              // Those that wait for one.
  std::vector<std::pair<Nid, TimePoint>> answers;
  std::unique_ptr<ForwardShare> forward_share;
  // Of a user process behind routers: a copy from Network::client_routes, and when it was made.
  mutable ClientRoutes::Sightings sightings;
  mutable TimePoint sightings_read;

  // Every record that it has pointed at since the last sweep, for messages may still do so.
  std::vector<std::shared_ptr<PeerNi>> kept_nis;
  std::vector<std::shared_ptr<Link>> kept_links;
  bool used = false;        // Since the last sweep.
  bool is_gateway = false;  // Then it lasts as long as the worker.
};

struct RouteView {
  // 2 if the route has failed for this NID, 1 if only for others.
  int doubt(const Nid& destination) const {
    if (unreached.empty()) return 0;
    return std::ranges::count(unreached, destination) != 0 ? 2 : 1;
  }

  std::shared_ptr<const Route> route;
  PeerView* gateway;
  NidList unreached;
  TimePoint last_trial;
  LastUse last_use{};
};

}  // namespace ulnet::core
