// A random cluster under random traffic and faults, all from one seed.
#pragma once

#include <map>
#include <string>

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

struct ChaosReport {
  std::uint64_t fingerprint = 0;  // Equal for equal seeds.
  // How often each fault, and each outcome, came about.
  std::map<std::string, std::uint64_t> counts;
};

// Throws Violation. With `verbose`, tells the story on standard error.
ChaosReport run_chaos(std::uint64_t seed, const MakeFabric& make_fabric, bool verbose);

// A program's main(): runs seeds as its flags say, and prints how to replay one that fails.
int chaos_main(int argc, char** argv, const MakeFabric& make_fabric);

}  // namespace ulnet::sim
