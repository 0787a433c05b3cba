// The real TCP driver over simulated streams. All of it runs but lnd_tcp/system/, whose place this
// takes.
#pragma once

#include "tests/sim/drivers/streams.hpp"

namespace ulnet::sim {

struct TcpNetwork {
  TcpNetwork(World& world, Cables& cables, Counters& sums)
      : world(world), cables(cables), sums(sums) {}

  std::shared_ptr<lnd::Driver> make_driver();
  void choose_tunables(InterfaceConfig& config);
  void cable_changed(const Nid& nid);

  World& world;
  Cables& cables;
  Counters& sums;
  Streams streams{world, cables};
  std::multimap<Nid, lnd::InterfaceHost*> hosts;
  std::uint64_t incarnations = 0;
};

}  // namespace ulnet::sim
