#include "lnd_rdma/verbs/receive_queue.hpp"

#include <algorithm>

namespace ulnet::rdma {

Result<std::unique_ptr<ReceiveQueue>> ReceiveQueue::create(const Device& device,
                                                           const Target& target, unsigned buffers) {
  auto memory =
      device.allocate(buffers * frame_stride_bytes, IBV_ACCESS_LOCAL_WRITE | lasting_access);
  if (!memory) return memory.error();
  auto queue = std::make_unique<ReceiveQueue>();
  queue->target_ = target;
  queue->batch_ = std::min(device.settings().repost_batch, buffers);
  queue->memory_ = std::move(*memory);
  queue->requests_.resize(buffers);

  const WorkKind kind = target.shared != nullptr ? WorkKind::shared_receive : WorkKind::receive;
  for (std::uint32_t index = buffers; index-- != 0;) {
    Request& each = queue->requests_[index];
    each.entry = {address_of(queue->buffer(index)), max_frame_bytes, queue->memory_.region->lkey};
    each.request = {WorkId{kind, index, target.connection_id}.packed(), nullptr, &each.entry, 1};
    queue->recycle(index);
  }
  if (const int cause = queue->repost()) return device.failure(cause, "receive buffers");
  return queue;
}

int ReceiveQueue::repost() {
  ibv_recv_wr* bad = used_;
  const int cause = target_.shared != nullptr ? ::ibv_post_srq_recv(target_.shared, used_, &bad)
                                              : ::ibv_post_recv(target_.queue_pair, used_, &bad);
  used_ = cause != 0 ? bad : nullptr;
  used_count_ = 0;
  for (const ibv_recv_wr* left = used_; left != nullptr; left = left->next) ++used_count_;
  return cause;
}

}  // namespace ulnet::rdma
