// The changes of state and attributes that the InfiniBand specification allows a queue pair.
#pragma once

#include "tests/rig/device/objects.hpp"

namespace rig {

// Returns the attributes after the command, or refuses it.
ibv_qp_attr modified_attributes(const QueuePair& queue_pair, const ib_uverbs_modify_qp& command);
ib_uverbs_query_qp_resp describe(const QueuePair& queue_pair);

}  // namespace rig
