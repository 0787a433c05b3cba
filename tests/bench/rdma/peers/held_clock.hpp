// Under callgrind a message takes a thousand times too long, and a library's timers would then fire
// a thousand times too often for each. So the counted thread sees a clock that the benchmark moves.
#pragma once

#include <chrono>

namespace rdma_peers {

// From its first call on, this alone moves the calling thread's monotonic clocks.
void move_held_clock(std::chrono::nanoseconds by);

}  // namespace rdma_peers
