// Describes a running node, as plain values. Each call takes the network's lock itself.
#pragma once

#include "lnet/worker/worker.hpp"

namespace ulnet::core {

std::vector<control::LocalNiState> describe_interfaces(const SharedParts& node);
std::array<control::RouterPoolState, 3> describe_router_pools(const control::Settings& settings,
                                                              const Worker::All& workers);
std::vector<control::PeerState> describe_peers(SharedParts& node);
std::optional<control::PeerState> describe_peer(const SharedParts& node, const Nid& nid);

}  // namespace ulnet::core
