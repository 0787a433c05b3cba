// LNet's own traffic on portal 0, as operations of worker 0. A callback runs there with
// Network::mutex held, and not at all once the node is shutting down. One that runs out of
// memory is run again.
#pragma once

#include <functional>
#include <memory>

#include <ulnet/support/no_memory.hpp>

#include "lnet/peer/network.hpp"
#include "lnet/peer/steering.hpp"

namespace ulnet::core {

// What the keepers of a node's tables ask of its workers, which lie above them.
class WorkerAccess {
 public:
  virtual ulnet::Worker& first_worker() = 0;
  // Posts an operation on the first worker.
  virtual Result<OperationId> submit(MessageType type, const PutRequest& request, Reach reach,
                                     const Steering& steering) = 0;
  // Drops the link's connections if its traffic can go another way.
  virtual void fail_over_soon(Link& link) = 0;
  // Only on that worker. Returns how many views it has left.
  virtual std::size_t forget_idle_views(unsigned worker) = 0;

 protected:
  ~WorkerAccess() = default;
};

struct Question {
  ProcessId target;
  Nid source{};
  Reach reach = Reach::any_nid;
  Duration timeout{};
  // Send it again while no answer comes: a router may have dropped it. The first answer counts.
  bool repeat = false;
  // A ping asks a ulnet node to pad its answer to wire::full_size_probe_bytes.
  bool full_size = false;
  Steering steering{};
  Nid gateway{};  // As in PutRequest. Unlike `steering`, it does not make a ping a route's trial.
};

using OnAnswer = Callback<void(const Result<wire::PingBuffer>&, const Event&)>;
using SharedBytes = std::shared_ptr<std::vector<std::byte>>;

class Pinger {
 public:
  Pinger(Network& network, WorkerAccess& workers) : network(network), workers(workers) {}

  // Pings, and again with more room if the answer was cut.
  void ask(const Question& question, const OnAnswer& on_answer);
  void push(const Question& question, const SharedBytes& buffer,
            const Callback<void(Errc)>& on_result);

  Network& network;
  WorkerAccess& workers;
};

}  // namespace ulnet::core
