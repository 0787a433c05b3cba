// Takes a node from one state to another.
#pragma once

#include "lnet/config/plan.hpp"

namespace ulnet::config {

// The host as it is now, and the node's drivers.
Environment environment_of(Node& node);

// Listing peers takes time, so a change that has none leaves them out of both states. `stated` is
// that of the last change; what the application has set since is added to it.
State state_of(Node& node, bool with_peers, const Stated& stated = {});

// One line for each difference.
std::vector<std::string> describe_changes(const State& from, const State& to,
                                          const Environment& environment);

// The node must be in state `from`, and is put back there if a step fails.
Result<void> apply(Node& node, const State& from, const State& to, const Environment& environment);

}  // namespace ulnet::config
