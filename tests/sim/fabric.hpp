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
  narrow,     // Small frames pass and large ones are lost, as with a wrong MTU. Nobody is told.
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

  // Whether this net's wires can be slow or narrow, and its addresses can clash.
  virtual bool can_shape(Net /*net*/) const { return false; }
  // In each direction, shared by the NID's connections. 0 lifts the limit.
  virtual void set_speed(const Nid& /*nid*/, std::size_t /*bytes_per_s*/) {}
  // Where several interfaces claim the address, the next of them gets its packets from now on, as
  // when ARP changes its mind. None of them is told.
  virtual void contest(const Nid& /*nid*/) {}
  // For runs that measure time: from now on nothing but a fault delays a message by more than some
  // milliseconds.
  virtual void make_steady() {}

  // For an interface that is added later: it does not listen, and its peers know it by this PID.
  virtual void set_user_pid(const Nid& /*nid*/, std::uint32_t /*pid*/) {}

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
