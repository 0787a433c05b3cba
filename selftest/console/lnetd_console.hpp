#pragma once

#include "selftest/console/console.hpp"

namespace ulnet::selftest {

// A console that works through the node of lnetd, by its admin socket.
class LnetdConsole final : public Console {
 public:
  // Fails with `network_down` if lnetd does not run. It also fails if lnetd has a path to none of
  // the nodes, or if the settings ask for another interface or other tunables than lnetd has.
  static Result<std::unique_ptr<LnetdConsole>> connect(const NodeSettings& settings,
                                                       std::span<const ProcessId> nodes);

  Result<relay::Reply> submit(const relay::Request& request) override;
  void pause(TimePoint deadline, bool (*done)()) override;
  Result<void> reach(std::span<const ProcessId> nodes) override;

 private:
  using Console::Console;

  Result<void> adopt(const relay::Reply& lnetd, Net first_net);
  Error no_path_to(const Nid& nid) const;
};

}  // namespace ulnet::selftest
