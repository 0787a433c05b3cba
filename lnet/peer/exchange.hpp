// LNet's own traffic on portal 0, as operations of worker 0. A callback runs there with
// Network::mutex held, and not at all once the node is shutting down.
#pragma once

#include <functional>
#include <memory>

#include "lnet/wire/ping_buffer.hpp"
#include "lnet/worker/message.hpp"

namespace ulnet::core {

class Node;

struct Question {
  ProcessId target;
  Nid source{};
  Operation::Reach reach = Operation::Reach::any_nid;
  Duration timeout{};
};

using OnAnswer = std::function<void(const Result<wire::PingBuffer>&, const Event&)>;
using SharedBytes = std::shared_ptr<std::vector<std::byte>>;

// Pings, and again with more room if the answer was cut.
void ask(Node& node, const Question& question, OnAnswer on_answer);
void push(Node& node, const Question& question, SharedBytes buffer,
          std::function<void(Errc)> on_result);

}  // namespace ulnet::core
