// Real nodes on a virtual clock. Everything runs on the calling thread, in an order that the seed
// alone decides.
#pragma once

#include <deque>
#include <string>

#include <ulnet/control/control.hpp>

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

struct HostConfig {
  std::vector<Nid> nids;
  control::Settings settings{};
  std::vector<control::RouteConfig> routes{};
  std::map<std::string, std::string> tunables{};
  unsigned workers = 1;
};

class Cluster;

// A machine, whose node can be stopped and started again.
class Host {
 public:
  Host(Cluster& cluster, HostConfig config) : config(std::move(config)), cluster_(cluster) {}

  void start();
  void stop();
  bool is_running() const { return node_ != nullptr; }
  void add_interface(const Nid& nid);
  // These change the machine's addresses, and so its node's interfaces if that is running.
  void gain_address(const Nid& nid);
  void give_up_address(const Nid& nid);
  // When the machine last had the address: now, or TimePoint::min() for never.
  TimePoint last_had(const Nid& nid) const;
  // Counts the starts of all the cluster's nodes, so it tells one life of one node. 0 before any.
  std::uint64_t life() const { return life_; }

  Node& node() { return *node_; }
  control::Control& control() { return control::Control::of(*node_); }
  const Nid& nid(std::size_t index = 0) const { return config.nids.at(index); }
  std::uint64_t counter(const std::string& name) { return node_->statistics().counters.at(name); }
  // What is wrong if the node should be at rest: a message, credit or buffer that is still out.
  std::string unrest();

  HostConfig config;

 private:
  struct Schedule {
    bool turn_due = false;
    TimePoint timer = TimePoint::max();
  };

  void wake(unsigned worker);
  void turn(unsigned worker);

  Cluster& cluster_;
  std::unique_ptr<Node> node_;
  std::vector<Schedule> schedules_;
  std::map<Nid, TimePoint> former_addresses_;
  std::uint64_t life_ = 0;
};

class Cluster {
 public:
  explicit Cluster(std::uint64_t seed, const MakeFabric& make_fabric = make_lnd_fabric)
      : world(seed), fabric(make_fabric(world)) {}
  ~Cluster() { stop_all(); }

  // It is running when this returns.
  Host& add(HostConfig config);
  void stop_all();

  World world;
  const std::unique_ptr<Fabric> fabric;
  std::deque<Host> hosts;
  std::function<void(const Host&, std::string_view)> log;
  std::function<void(Host&)> on_start;  // Before the node has any interface.
  std::uint64_t lives = 0;
};

// "10.0.0.7@tcp1" and the like; throws if it is no NID.
Nid nid_of(std::string_view text);
Net net_of(std::string_view text);

}  // namespace ulnet::sim
