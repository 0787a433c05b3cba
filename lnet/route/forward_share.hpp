#pragma once

#include <array>

#include "lnet/worker/credits.hpp"

namespace ulnet::core {

// What one destination has of a worker's router buffers, in each of the three pools.
struct ForwardShare {
  std::array<Credits, 3> buffers;
  bool overloaded = false;  // Its excess is dropped on arrival.
};

}  // namespace ulnet::core
