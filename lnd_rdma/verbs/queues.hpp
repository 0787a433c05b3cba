// The verbs objects of a worker, and of each of its connections. The connector makes and destroys
// them, which is slow. In between, only the worker uses them.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lnd_rdma/verbs/completion_queue.hpp"
#include "lnd_rdma/verbs/dc.hpp"
#include "lnd_rdma/verbs/queue_pair.hpp"
#include "lnd_rdma/verbs/receive_queue.hpp"
#include "lnd_rdma/verbs/send_slots.hpp"

namespace ulnet::rdma {

class WorkerQueues {
 public:
  static constexpr unsigned first_windows = 16;

  static Result<std::shared_ptr<WorkerQueues>> create(std::shared_ptr<Device> device,
                                                      unsigned worker);

  Device& device() const { return *device_; }
  unsigned worker() const { return worker_; }
  ibv_pd* domain() const { return parent_domain_ ? parent_domain_.get() : device_->domain(); }
  ibv_comp_channel& channel() const { return *channel_; }
  SendSlots& slots() { return slots_; }
  Windows take_first_windows() { return std::move(first_windows_); }
  // Both are null unless the receive queue is shared.
  ibv_srq* shared_queue() const { return shared_queue_.get(); }
  ReceiveQueue* shared_receives() const { return shared_receives_.get(); }

  // Both are null until the first DC connection.
  DcTarget* dc_target() const { return dc_target_.get(); }
  CompletionQueue* dc_completions() const { return dc_completions_; }

  // Only the connector calls these two. The first adds a larger queue when all are full.
  Result<CompletionQueue*> reserve_completions(unsigned entries);
  Result<void> make_dc_target(const DcLink& link);

 private:
  WorkerQueues(std::shared_ptr<Device> device, unsigned worker)
      : device_(std::move(device)), worker_(worker), slots_(*device_) {}
  void make_thread_domain();
  Result<void> make_shared_queue();

  // Destroyed bottom up.
  std::shared_ptr<Device> device_;
  unsigned worker_;
  SendSlots slots_;
  Windows first_windows_;
  Owned<ibv_td> thread_domain_;
  Owned<ibv_pd> parent_domain_;
  Owned<ibv_comp_channel> channel_;
  std::vector<std::unique_ptr<CompletionQueue>> completions_;
  std::unique_ptr<ReceiveQueue> shared_receives_;
  Owned<ibv_srq> shared_queue_;
  CompletionQueue* dc_completions_ = nullptr;
  std::unique_ptr<DcTarget> dc_target_;
};

// A DC initiator that is ready to send, with its room in a completion queue.
class Initiator {
 public:
  // The worker must have its target.
  static Result<std::unique_ptr<Initiator>> create(const std::shared_ptr<WorkerQueues>& queues);
  ~Initiator();

  CompletionQueue& completions() const { return completions_; }
  QueuePair& queue_pair() { return queue_pair_; }

 private:
  Initiator(std::shared_ptr<WorkerQueues> queues, CompletionQueue& completions, unsigned reserved)
      : queues_(std::move(queues)), completions_(completions), reserved_(reserved) {}

  std::shared_ptr<WorkerQueues> queues_;
  CompletionQueue& completions_;
  unsigned reserved_;
  QueuePair queue_pair_;
};

class ConnectionQueues {
 public:
  static Result<std::unique_ptr<ConnectionQueues>> create(
      const std::shared_ptr<WorkerQueues>& queues, std::uint32_t id, unsigned queue_depth);
  // For a DC connection whose request or answer has come. The worker must have its target.
  static Result<std::unique_ptr<ConnectionQueues>> create_dc(
      const std::shared_ptr<WorkerQueues>& queues, std::uint32_t id, rdma_cm_id& cm_id);
  ~ConnectionQueues();

  // Before a request goes out.
  Result<void> initialise(rdma_cm_id& cm_id);
  // Once the depth is agreed: posts the receives, and lets the queue pair send.
  Result<void> start(rdma_cm_id& cm_id, unsigned queue_depth);

  // The connector calls these two when asked, and a worker that cannot wait for it does too.
  // Stops all access to memory, and flushes what is posted. False if nothing will be flushed.
  bool stop();
  // Destroys the queue pair, its bound windows and its receive buffers.
  void dismantle();
  // Before dismantle(). A queue pair in error executes no invalidation.
  void add_bound_window(Owned<ibv_mw> window);
  // Before stop(). A DC connection's unfinished requests end only with their initiator.
  void add_initiator(std::unique_ptr<Initiator> initiator) { initiator_ = std::move(initiator); }

  std::uint32_t id() const { return id_; }
  const std::shared_ptr<WorkerQueues>& queues() const { return queues_; }
  CompletionQueue& completions() const { return completions_; }
  QueuePair& queue_pair() { return queue_pair_; }
  // Null if the receive queue is shared.
  ReceiveQueue* receives() const { return receives_.get(); }
  // Our end of a DC connection, and the path to the other. Both are null on a reliable one.
  const std::optional<DcAddress>& dc_address() const { return dc_address_; }
  ibv_ah* dc_path() const { return dc_path_.get(); }
  // What the completions of a shared receive queue call this connection.
  std::uint32_t sender() const { return dc_address_ ? dc_address_->name : queue_pair_.number(); }

 private:
  ConnectionQueues(std::shared_ptr<WorkerQueues> queues, std::uint32_t id,
                   CompletionQueue& completions, unsigned reserved)
      : queues_(std::move(queues)), id_(id), completions_(completions), reserved_(reserved) {}

  // Destroyed bottom up: the queue pair must go before the memory that it points into.
  std::shared_ptr<WorkerQueues> queues_;
  std::uint32_t id_;
  CompletionQueue& completions_;
  unsigned reserved_;
  std::mutex ending_mutex_;
  std::unique_ptr<ReceiveQueue> receives_;
  QueuePair queue_pair_;
  Windows bound_windows_;
  std::optional<DcAddress> dc_address_;
  Owned<ibv_ah> dc_path_;
  std::unique_ptr<Initiator> initiator_;
};

}  // namespace ulnet::rdma
