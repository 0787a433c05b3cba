// What the two simulated transports share: the wires, and a sum of driver counters.
#pragma once

#include "tests/sim/cables.hpp"

namespace ulnet::sim {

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
