// The receiving end of reliable connections, and DC targets.
#pragma once

#include "tests/rig/device/completer.hpp"
#include "tests/rig/device/packets.hpp"

namespace rig {

class Responder {
 public:
  Responder(Completer& completer, Violations& violations)
      : completer_(completer), violations_(violations) {}

  // Returns the status for the Answer. `payload` is the request's, and becomes the answer's.
  ibv_wc_status respond(QueuePair& queue_pair, const Request& request, Bytes& payload);

 private:
  ibv_wc_status execute(QueuePair& queue_pair, const Request& request, Bytes& payload);
  ibv_wc_status access_memory(QueuePair& queue_pair, const Request& request, Bytes& payload);
  ibv_wc_status deliver(QueuePair& queue_pair, const Request& request, const Receive& receive,
                        const Bytes& payload);
  ibv_wc_status place(QueuePair& queue_pair, const Receive& receive, const Bytes& payload,
                      bool copy);

  Completer& completer_;
  Violations& violations_;
};

}  // namespace rig
