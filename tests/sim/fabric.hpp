// What lies between simulated nodes: their drivers, and the faults that can befall the wires.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ulnet/node.hpp>

#include "tests/sim/world.hpp"

namespace ulnet::sim {

enum class Cable : std::uint8_t {
  whole,
  silent,     // Nothing passes, and nobody is told.
  unplugged,  // Nothing passes, and the interface reports its link down.
};

// It serves IPv4 NIDs on tcp and o2ib nets, and takes all time and chance from the world.
class Fabric {
 public:
  virtual ~Fabric() = default;

  // For one life of one node. `wake` makes all its workers turn, as a readable descriptor would.
  virtual std::vector<std::shared_ptr<lnd::Driver>> drivers(std::function<void()> wake) = 0;
  // Adds what the drivers need to an interface's config.
  virtual void complete(InterfaceConfig& /*config*/) {}

  // These last across the removal of an interface and the restart of its node.
  virtual void set_cable(const Nid& nid, Cable cable) = 0;
  virtual void set_partition(const Nid& a, const Nid& b, bool parted) = 0;
  // Breaks this NID's connections, with whatever is in flight on them.
  virtual void reset(const Nid& nid) = 0;

  // For an interface that is added later. Every worker is on node 0.
  virtual void set_numa_node(const Nid& /*nid*/, int /*node*/) {}

  // Once every node is gone. Throws Violation if anything is left or was misused.
  virtual void verify() {}
};

using MakeFabric = std::function<std::unique_ptr<Fabric>(World&)>;

// The simulated LND. On tcp nets a send completes when it has been copied; on o2ib nets when the
// peer has taken it, and large GETs are answered directly.
std::unique_ptr<Fabric> make_lnd_fabric(World& world);

}  // namespace ulnet::sim
