// What every seeded run has: a cluster under checked traffic, a story to tell, and a clean end.
#pragma once

#include <map>
#include <set>
#include <string>

#include "tests/sim/kernel_router.hpp"
#include "tests/sim/traffic.hpp"

namespace ulnet::sim {

struct Report {
  std::uint64_t fingerprint = 0;  // Equal for equal seeds.
  // How often each fault, and each outcome, came about.
  std::map<std::string, std::uint64_t> counts;
};

class Run {
 public:
  // With `verbose`, tells the story on standard error.
  Run(std::uint64_t seed, const MakeFabric& make_fabric, bool verbose);
  Run(const Run&) = delete;
  ~Run();

  void tell(std::string_view text) const;
  void tell_peers();
  // Tells of a fault, and counts it.
  void note_fault(const std::string& kind, std::string_view subject);

  // An address that no other machine has. `rail` tells apart those of one machine.
  static Nid address(Net net, std::size_t machine, std::size_t rail);
  KernelRouter& add_kernel_router(std::vector<Nid> nids);

  // These throw Violation.
  void require_rest();
  void require_drops_logged();
  // Takes the buffers down, calls `last_traffic`, and stops every node with that in flight.
  Report finish(const std::function<void()>& last_traffic);

  Cluster cluster;
  World& world = cluster.world;
  Fabric& fabric = *cluster.fabric;
  Traffic traffic{cluster};
  std::deque<KernelRouter> kernel_routers;

 private:
  void count_outcomes();

  const TimePoint start_ = world.now();
  const bool verbose_;
  std::set<std::uint64_t> lives_that_logged_a_drop_;
  Report report_;
};

}  // namespace ulnet::sim
