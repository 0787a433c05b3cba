#include "lnet/peer/policies.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::core {
namespace {

using Side = control::Selector control::Policy::*;
using control::max_policies;

Priorities priorities_by(const Policies& policies, Side side, const Nid& nid) {
  Priorities found;
  // Backwards, so that the lowest index has the last word.
  for (auto policy = policies.rbegin(); policy != policies.rend(); ++policy) {
    const control::Selector& selector = (*policy).*side;
    if (selector && !policy->pairs_nids() && selector.matches(nid)) {
      (selector.whole_nets ? found.net : found.nid) = policy->priority;
    }
  }
  return found;
}

bool prefers(const Policies& policies, Side side, const Nid& peer_nid, const Nid& other) {
  for (const auto& policy : policies) {
    if (policy.destination && policy.*side && policy.destination.matches(peer_nid)) {
      return (policy.*side).matches(other);
    }
  }
  return false;
}

}  // namespace

Result<void> check_policies(const Policies& policies) {
  if (policies.size() > max_policies) {
    return fail(Errc::limit_reached, "a node takes at most {} selection policies", max_policies);
  }
  for (const auto& policy : policies) {
    if (policy.gateway ? policy.source || !policy.destination
                       : !policy.source && !policy.destination) {
      return fail(Errc::invalid_argument,
                  "a selection policy needs src, dst, src with dst, or dst with rte");
    }
  }
  return {};
}

Priorities local_priorities(const Policies& policies, const Nid& nid) {
  return priorities_by(policies, &control::Policy::source, nid);
}

Priorities peer_priorities(const Policies& policies, const Nid& nid) {
  return priorities_by(policies, &control::Policy::destination, nid);
}

bool prefers_source(const Policies& policies, const Nid& peer_nid, const Nid& local_nid) {
  return prefers(policies, &control::Policy::source, peer_nid, local_nid);
}

bool prefers_gateway(const Policies& policies, const Nid& peer_nid, const Nid& gateway) {
  return prefers(policies, &control::Policy::gateway, peer_nid, gateway);
}

}  // namespace ulnet::core
