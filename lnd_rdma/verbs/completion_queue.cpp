#include "lnd_rdma/verbs/completion_queue.hpp"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cerrno>

namespace ulnet::rdma {

Result<std::unique_ptr<CompletionQueue>> CompletionQueue::create(const Device& device,
                                                                 ibv_comp_channel* channel,
                                                                 unsigned entries,
                                                                 unsigned worker) {
  const Capabilities& can = device.capabilities();
  auto queue = std::make_unique<CompletionQueue>();
  entries = std::min(entries, can.max_completions);
  const unsigned vector = worker % std::max(device.context()->num_comp_vectors, 1);

  if (can.mlx5) {
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = entries;
    attributes.cq_context = queue.get();
    attributes.channel = channel;
    attributes.comp_vector = vector;
    attributes.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM;
    mlx5dv_cq_init_attr mlx5{};
    mlx5.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
    mlx5.cqe_size = can.cqe_bytes;
    if (ibv_cq_ex* made = ::mlx5dv_create_cq(device.context(), &attributes, &mlx5)) {
      queue->queue_.reset(::ibv_cq_ex_to_cq(made));
      if (can.extended_verbs) queue->extended_ = made;
    }
  } else {
    queue->queue_.reset(::ibv_create_cq(device.context(), static_cast<int>(entries), queue.get(),
                                        channel, static_cast<int>(vector)));
  }
  if (!queue->queue_) return device.failure(errno, "a completion queue");
  queue->room_ = entries;
  return queue;
}

bool CompletionQueue::take_event(ibv_comp_channel& channel) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (::ibv_get_cq_event(&channel, &queue, &context) != 0) return false;
  ::ibv_ack_cq_events(queue, 1);
  static_cast<CompletionQueue*>(context)->armed_ = false;
  return true;
}

}  // namespace ulnet::rdma
