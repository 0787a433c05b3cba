// Runs all the queues of a process.
#pragma once

#include "tests/rig/device/requester.hpp"
#include "tests/rig/device/responder.hpp"

namespace rig {

class Transport {
 public:
  Transport(Contexts& contexts, Wire& wire, Completer& completer, Violations& violations)
      : contexts_(contexts),
        wire_(wire),
        completer_(completer),
        requester_(wire, completer, violations),
        responder_(completer, violations) {}

  // Each returns whether it got anything done. A retry that fails again does not count.
  // Starts the requests that the last sweep found, and looks for new ones.
  bool sweep();
  bool take(Wire::Message& message);

 private:
  Contexts& contexts_;
  Wire& wire_;
  Completer& completer_;
  Requester requester_;
  Responder responder_;
};

}  // namespace rig
