#include "lnd_rdma/data/send_queue.hpp"

#include <bit>
#include <utility>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {

SendQueue::SendQueue(Link& link, SendBatch& batch, const LiveSettings& live, Tally& tally)
    : mask_(std::bit_ceil(link.queue_pair().send_depth()) - 1),
      capacity_(link.queue_pair().send_depth() - 1),  // One is kept for the drain marker.
      link_id_(link.id()),
      ring_(with_reserve([this] { return std::vector<Posted>(mask_ + 1); })),
      queue_pair_(link.queue_pair()),
      batch_(batch),
      live_(live),
      tally_(tally) {}

// bnxt_re in rdma-core 47 to 49 gives it the length of the request before it in the same post.
void SendQueue::add_empty_write() {
  if (count_ != 0) ring_doorbell();
  add_bare(IBV_WR_RDMA_WRITE, {}).wr.rdma = {};
}

void SendQueue::add_bind(ibv_mw& window, std::uint32_t rkey, const ibv_mw_bind_info& range) {
  add_bare(IBV_WR_BIND_MW, {}).bind_mw = {&window, rkey, range};
  expect_answer();
  has_binds_ = true;
}

void SendQueue::ring_doorbell() {
  const std::span requests{batch_.requests.data(), std::exchange(count_, 0)};
  entries_used_ = 0;
  if (error_ != 0) return;

  ibv_send_wr* const spare = std::exchange(requests.back().next, nullptr);
  error_ = queue_pair_.post(requests.front());
  requests.back().next = spare;
  tally_.work_requests += requests.size();
  ++tally_.doorbells;

  // Providers read a window's present key from it, and never update it.
  if (!std::exchange(has_binds_, false) || error_ != 0) return;
  for (const ibv_send_wr& request : requests) {
    if (request.opcode == IBV_WR_BIND_MW) request.bind_mw.mw->rkey = request.bind_mw.rkey;
  }
}

bool SendQueue::post_drain_marker() {
  ibv_send_wr marker{};
  marker.wr_id = WorkId{WorkKind::drain_marker, 0, link_id_}.packed();
  marker.opcode = IBV_WR_RDMA_WRITE;
  marker.send_flags = IBV_SEND_SIGNALED;
  return queue_pair_.post(marker) == 0;
}

}  // namespace ulnet::rdma
