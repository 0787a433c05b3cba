// Runs the simulator's seeds from a command line.
#pragma once

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

// A program's main(): runs seeds as its flags say, and prints how to replay one that fails.
int chaos_main(int argc, char** argv, const MakeFabric& make_fabric);

}  // namespace ulnet::sim
