// Executes send queues, one request at a time for each queue pair. A request's buffers are read and
// their keys checked only when it is sent, which is just before it completes.
#pragma once

#include "tests/rig/device/completer.hpp"
#include "tests/rig/device/packets.hpp"
#include "tests/rig/device/wire.hpp"

namespace rig {

class Requester {
 public:
  Requester(Wire& wire, Completer& completer, Violations& violations)
      : wire_(wire), completer_(completer), violations_(violations) {}

  // Each of these three returns whether it got anything done.
  // Decodes what has been posted since the last call.
  bool collect(QueuePair& queue_pair);
  // Executes pending requests until one must wait for its peer.
  bool advance(QueuePair& queue_pair);
  bool take_answer(QueuePair& queue_pair, const Answer& answer, const Bytes& payload);
  void lose_process(QueuePair& queue_pair, unsigned process);

 private:
  bool transmit(QueuePair& queue_pair, const Posted& request);
  void place_read(QueuePair& queue_pair, const Bytes& payload);
  void retry_or_fail(QueuePair& queue_pair, const Answer& answer);
  void reject(QueuePair& queue_pair, ibv_wc_status status, const std::string& why);

  Wire& wire_;
  Completer& completer_;
  Violations& violations_;
  std::uint64_t last_ticket_ = 0;
};

}  // namespace rig
