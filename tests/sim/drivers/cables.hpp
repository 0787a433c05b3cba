// What the two simulated transports share: the state of the wires, and a sum of driver counters.
#pragma once

#include <map>
#include <set>

#include <ulnet/lnd/driver.hpp>

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

struct Cables {
  Cable of(const Nid& nid) const {
    const auto found = states.find(nid);
    return found == states.end() ? Cable::whole : found->second;
  }
  bool pass(const Nid& a, const Nid& b) const {
    return of(a) == Cable::whole && of(b) == Cable::whole &&
           !partitions.contains(std::minmax(a, b));
  }

  std::map<Nid, Cable> states;
  std::set<std::pair<Nid, Nid>> partitions;
};

// Adds what an interface has counted to the sums, as "tcp: stalls".
inline void add_counters(const lnd::Interface& interface, const Nid& nid, Counters& sums) {
  InterfaceStatistics statistics;
  interface.report(statistics);
  const std::string prefix = to_string(Net{nid.net().type, 0}) + ": ";
  for (const auto& [name, value] : statistics.counters) sums[prefix + name] += value;
}

inline const char* pick(World& world, std::initializer_list<const char*> values) {
  return values.begin()[world.below(values.size())];
}

// An action for the world that does nothing once `owner` is gone.
template <class Owner, class Action>
std::function<void()> while_alive(const std::shared_ptr<Owner>& owner, Action action) {
  return [weak = std::weak_ptr{owner}, action] {
    if (const auto alive = weak.lock()) std::invoke(action, *alive);
  };
}

}  // namespace ulnet::sim
