// LNet's own traffic on portal 0, as operations of worker 0. A callback runs there with
// Network::mutex held, and not at all once the node is shutting down. One that runs out of
// memory is run again.
#pragma once

#include <functional>
#include <memory>

#include <ulnet/support/no_memory.hpp>

#include "lnet/wire/ping_buffer.hpp"
#include "lnet/worker/message.hpp"

namespace ulnet::core {

class Node;

struct Question {
  ProcessId target;
  Nid source{};
  Operation::Reach reach = Operation::Reach::any_nid;
  Duration timeout{};
  // Send it again while no answer comes: a router may have dropped it. The first answer counts.
  bool repeat = false;
  // A ping asks a ulnet node to pad its answer to wire::full_size_probe_bytes.
  bool full_size = false;
  Steering steering{};
};

using OnAnswer = Callback<void(const Result<wire::PingBuffer>&, const Event&)>;
using SharedBytes = std::shared_ptr<std::vector<std::byte>>;

// Pings, and again with more room if the answer was cut.
void ask(Node& node, const Question& question, const OnAnswer& on_answer);
void push(Node& node, const Question& question, const SharedBytes& buffer,
          const Callback<void(Errc)>& on_result);

}  // namespace ulnet::core
