// What the selection policies (UDSP) say about a NID. Asked when a worker looks at a peer anew,
// never for a message.
#pragma once

#include <vector>

#include <ulnet/control/topology.hpp>

namespace ulnet::core {

using Policies = std::vector<control::Policy>;

struct Priorities {
  std::uint32_t net = control::no_priority, nid = control::no_priority;
};

Result<void> check_policies(const Policies& policies);
Priorities local_priorities(const Policies& policies, const Nid& nid);
Priorities peer_priorities(const Policies& policies, const Nid& nid);
bool prefers_source(const Policies& policies, const Nid& peer_nid, const Nid& local_nid);
bool prefers_gateway(const Policies& policies, const Nid& peer_nid, const Nid& gateway);

}  // namespace ulnet::core
