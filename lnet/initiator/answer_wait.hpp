#pragma once

#include "lnet/initiator/attempts.hpp"

namespace ulnet::core {

// Finds the attempts whose response is late or can no longer come, and ends them.
class AnswerWait final : Timer {
 public:
  AnswerWait(Loop& loop, Network& network, RouteTrials& trials, PathChooser& chooser,
             LinkMonitor& monitor, Attempts& attempts)
      : loop_(loop),
        network_(network),
        trials_(trials),
        chooser_(chooser),
        monitor_(monitor),
        attempts_(attempts) {}

  // For an attempt that awaits a response, and has other paths or is routed.
  void watch(Operation& operation);
  // The link has lost its connections.
  void end_lost(Link& link);

 private:
  void expire() override;
  bool is_lost_beyond_gateway(Operation& operation);

  Loop& loop_;
  Network& network_;
  RouteTrials& trials_;
  PathChooser& chooser_;
  LinkMonitor& monitor_;
  Attempts& attempts_;
  List<Operation, &Operation::watch_hook> watched_;  // In the order of their launch.
};

}  // namespace ulnet::core
