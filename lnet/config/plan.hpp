// Works out, without touching a node, what a configuration would make of it.
#pragma once

#include <map>
#include <vector>

#include "lnet/config/model.hpp"

namespace ulnet::config {

using RouteKey = std::pair<Net, Nid>;

// What the site has set, as against defaults. It includes values that equal a default, and those
// that only kernel LNet has a use for.
struct Stated {
  std::map<Nid, TunableValues> tunables;
  std::map<std::string, std::uint32_t, std::less<>> settings;

  const TunableValues& tunables_of(const Nid& nid) const;
};

// All that can be configured in a node.
struct State {
  std::vector<InterfaceConfig> interfaces;  // Without 0@lo, and with every tunable filled in.
  std::map<RouteKey, control::RouteConfig> routes;
  std::map<Nid, control::PeerConfig> peers;  // Configured ones. Each lists its primary NID first.
  std::vector<control::Policy> policies;
  control::Settings settings;
  DriverOptions driver_options;
  Stated stated{};
  std::map<Nid, Place> places{};  // Of the interfaces that with_added() was asked for.

  const InterfaceConfig* find_interface(const Nid& nid) const;
  bool is_local(Net net) const;
};

// The result is only good if no error was reported.
State with_added(State state, const Config& config, const Environment& environment,
                 Diagnostics& diagnostics);
// Asks the drivers about the interfaces that with_added() has added or changed.
void check_interfaces(const State& from, const State& to, const Environment& environment,
                      Diagnostics& diagnostics);
// What is not there is skipped.
State with_removed(State state, const Config& config, Diagnostics& diagnostics);

// The NID and device that a request comes to on this host.
Result<InterfaceConfig> locate(const InterfaceRequest& request, const State& state,
                               const Environment& environment);
// Whether a request to remove interfaces means this one.
bool names_interface(const InterfaceRequest& request, const InterfaceConfig& interface);

// Whether two rules have the same patterns.
bool same_patterns(const control::Policy& a, const control::Policy& b);

}  // namespace ulnet::config
