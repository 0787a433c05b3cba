#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include <ulnet/support/no_memory.hpp>

#include "lnet/peer/client_routes.hpp"
#include "lnet/peer/faults.hpp"
#include "lnet/peer/peer_table.hpp"
#include "lnet/peer/policies.hpp"
#include "lnet/peer/route_table.hpp"

namespace ulnet::core {

// What a node knows of the network, under one lock that the data path does not take: each worker
// copies what it needs when `generation` or a peer's version has moved.
class Network {
 public:
  explicit Network(Runtime& runtime) : runtime(runtime) {}

  Runtime& runtime;
  mutable std::mutex mutex;
  std::condition_variable changed;  // For calls that block.

  control::Settings settings;
  std::vector<LocalNi*> interfaces;  // Those in use: 0@lo, the primary NID, then net by net.
  std::vector<std::unique_ptr<LocalNi>> interface_records;
  PeerTable peers{runtime};
  RouteTable routes{settings};
  Policies policies;
  Faults faults;
  TimePoint forward_until;       // A router that is switched off forwards until its peers know.
  bool reopening_ports = false;  // A worker could not open one, and all will try again.

  // With the lock held.
  LocalNi* find_interface(const Nid& nid) const;
  // Whether the NID names this node. That of an interface that does not listen names the process
  // of this host that does.
  bool names_this_node(const Nid& nid) const;
  bool is_local(Net net) const;
  bool has_way_to(Net net) const { return is_local(net) || !routes.to(net).empty(); }
  // Whether this node reaches the net by TLS, directly or as far as a gateway, or did when it last
  // had a way there. Removing that way must not send the net's traffic over a plain one.
  bool is_protected(Net net) const { return protected_nets_.contains(net); }
  // After an interface on the net, or a route to it, has been added.
  void review_protection(Net net);
  void publish();
  // The same for a change of routes that leaves all that is known of each peer as it was.
  void publish_routes();
  std::uint64_t peers_generation() const { return peers_generation_; }
  // The task runs on worker 0, with the lock held.
  void schedule(Duration delay, Callback<void()> task);

  // Without it.
  std::uint64_t generation() const { return generation_.load(std::memory_order_acquire); }
  ClientRoutes client_routes;
  // Grows whenever this node has lost a link's connections, or may have.
  std::atomic<std::uint64_t> losses{0};
  TimePoint next_task() const { return next_task_.get(); }
  void run_tasks(TimePoint now);
  Error explain_no_path(const Nid& destination, Errc code) const;
  // The best sentence there is for why a message to this NID failed so.
  std::string explain(const Nid& nid, const Error& error) const;

 private:
  std::set<Net> protected_nets_;
  std::atomic<std::uint64_t> generation_{1};
  std::uint64_t peers_generation_ = 1;
  std::multimap<TimePoint, std::function<void()>> tasks_;
  Published<TimePoint> next_task_{TimePoint::max()};
};

}  // namespace ulnet::core
