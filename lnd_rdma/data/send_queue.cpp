#include "lnd_rdma/data/send_queue.hpp"

#include <bit>
#include <utility>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {

SendQueue::SendQueue(ConnectionQueues& queues, RequestScratch& scratch, Tally& tally)
    : mask_(std::bit_ceil(queues.queue_pair().send_depth()) - 1),
      depth_(queues.queue_pair().send_depth()),
      capacity_(depth_ - 1),  // One is kept for the drain marker.
      connection_id_(queues.id()),
      held_(with_reserve([this] { return std::vector<Posted>(mask_ + 1); })),
      queue_pair_(&queues.queue_pair()),
      scratch_(scratch),
      tally_(tally) {}

// A queue that is more than half full always has a completion on its way.
void SendQueue::retune(const LiveSettings& live) {
  batch_limit_ = live.doorbell_batch.get();
  signal_interval_ = std::min(live.signal_interval.get(), depth_ / 2);
  lone_signal_interval_ = signal_interval_;
}

// A write of no bytes. bnxt_re in rdma-core 47 to 49 gives it the length of the request before it
// in the same post.
void SendQueue::add_probe() {
  if (count_ != 0) ring_doorbell();
  add_bare(IBV_WR_RDMA_WRITE).wr.rdma = {};
  await_latest();
}

void SendQueue::add_bind(ibv_mw& window, std::uint32_t rkey, const ibv_mw_bind_info& range) {
  add_bare(IBV_WR_BIND_MW).bind_mw = {&window, rkey, range};
  has_binds_ = true;
}

void SendQueue::ring_doorbell() {
  const std::span requests{scratch_.requests.data(), std::exchange(count_, 0)};
  entries_used_ = 0;
  if (error_ != 0) return;

  ibv_send_wr* const spare = std::exchange(requests.back().next, nullptr);
  error_ = queue_pair_->post(requests.front());
  requests.back().next = spare;
  tally_.work_requests += requests.size();
  ++tally_.doorbells;

  // Providers read a window's present key from it, and never update it.
  if (!std::exchange(has_binds_, false) || error_ != 0) return;
  for (const ibv_send_wr& request : requests) {
    if (request.opcode == IBV_WR_BIND_MW) request.bind_mw.mw->rkey = request.bind_mw.rkey;
  }
}

}  // namespace ulnet::rdma
