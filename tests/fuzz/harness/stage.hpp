// Simulated fabrics with room for one real node, and for peers that a script plays.
#pragma once

#include "tests/fuzz/harness/target.hpp"
#include "tests/sim/cluster.hpp"
#include "tests/sim/drivers/cables.hpp"

namespace ulnet::fuzz {

// No cable fails here: the faults are the peers'.
class SoundFabric : public sim::Fabric {
 public:
  void set_cable(const Nid& /*nid*/, sim::Cable /*cable*/) override {}
  void set_partition(const Nid& /*a*/, const Nid& /*b*/, bool /*parted*/) override {}
  void reset(const Nid& /*nid*/) override {}

 protected:
  sim::Cables cables_;
  Counters sums_;
};

template <class Fabric>
struct Stage : sim::Cluster {
  explicit Stage(Script& script)
      : Cluster(script.byte(), [](sim::World& world) { return std::make_unique<Fabric>(world); }) {
    if (std::getenv("ULNET_FUZZ_LOG") == nullptr) return;
    log = [](const sim::Host&, std::string_view text) { fmt::print(stderr, "{}\n", text); };
  }

  Fabric& wires() { return static_cast<Fabric&>(*fabric); }
};

}  // namespace ulnet::fuzz
