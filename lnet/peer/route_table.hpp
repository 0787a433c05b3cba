#pragma once

#include <map>
#include <span>

#include "lnet/peer/records.hpp"

namespace ulnet::core {

struct Route {
  control::RouteConfig config;
  PeerNi* gateway = nullptr;
  Published<bool> alive;
  // Destinations that answer by another route, but not by this one.
  std::vector<Nid> unreached;
};

// The routes, and whether each is alive. Every call is under Network::mutex.
class RouteTable {
 public:
  static constexpr std::size_t max_routes = 1 << 20;

  explicit RouteTable(const control::Settings& settings) : settings_(settings) {}

  std::span<const std::shared_ptr<Route>> to(Net net) const;
  Result<void> add(const control::RouteConfig& config, PeerNi& gateway);
  Result<void> remove(Net net, const Nid& gateway);
  // Those to the net, or those through it.
  void remove_to(Net net);
  void remove_through(Net net);

  // Judges the routes through this peer again. Returns those whose verdict changed.
  std::vector<control::RouteState> review(const Peer& gateway);
  // Whether a net that this gateway serves has a live route through another.
  bool has_stand_in(const Peer& gateway) const;
  // Whether a net that this gateway serves has no live route at all.
  bool serves_cut_off_net(const Peer& gateway) const;
  std::vector<PeerNi*> gateways() const;
  control::RouteState state(const Route& route) const;
  std::vector<control::RouteState> states() const;

 private:
  std::vector<Route*> through(const Peer& gateway) const;

  const control::Settings& settings_;
  std::map<Net, std::vector<std::shared_ptr<Route>>> by_net_;
  std::map<Nid, std::vector<Route*>> by_gateway_;
  std::size_t size_ = 0;
};

}  // namespace ulnet::core
