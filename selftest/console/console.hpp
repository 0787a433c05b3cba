#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "selftest/console/node_settings.hpp"
#include "selftest/rpc/clock.hpp"
#include "selftest/wire/relay.hpp"

namespace ulnet::selftest {

// The LNet node through which the program commands test nodes: one of its own, or lnetd.
class Console {
 public:
  Console(const Console&) = delete;
  virtual ~Console() = default;

  // Blocks until every question is answered or has timed out.
  virtual Result<relay::Reply> submit(const relay::Request& request) = 0;
  // Lets the node work until the deadline, or until `done`, if there is one, returns true.
  virtual void pause(TimePoint deadline, bool (*done)()) = 0;
  // Fails, and says what would help, if the node has no path to one of these.
  virtual Result<void> reach(std::span<const ProcessId> nodes) = 0;

  const NodeSettings& settings() const { return settings_; }
  const std::vector<Nid>& nids() const { return nids_; }
  // The name under which the console takes part in a test, unless the user gives another.
  ProcessId id() const { return {nids_.front()}; }
  bool is_own(const ProcessId& node) const {
    return node.pid == lustre_pid && std::ranges::count(nids_, node.nid) != 0;
  }

  // The keys of the agents that this console has launched.
  std::map<ProcessId, std::string> agent_keys;

 protected:
  explicit Console(NodeSettings settings) : settings_(std::move(settings)) {}

  // Makes a NID on this net the console's id, if it has one there.
  void put_first(Net net) {
    const auto found = std::ranges::find(nids_, net, &Nid::net);
    if (found != nids_.end()) std::iter_swap(nids_.begin(), found);
  }

  NodeSettings settings_;
  std::vector<Nid> nids_;
};

}  // namespace ulnet::selftest
