// Posting receive buffers, and shared receive queues.
#include <utility>

#include "state.hpp"

namespace verbs_double {
namespace {

int post_buffers(ReceiveQueue& queue, Counters& counters, ibv_recv_wr* request,
                 ibv_recv_wr** refused) {
  if (const int error = instant() ? 0 : injected_error()) {
    *refused = request;
    return error;
  }
  int error = 0;
  ++counters.receive_posts;
  for (; request != nullptr; request = request->next) {
    const auto entry_count = static_cast<uint32_t>(request->num_sge);
    if (queue.posted - queue.consumed >= queue.capacity || entry_count > queue.max_sge) {
      violation("posting a receive: the queue is full, or the request has too many entries");
      error = entry_count > queue.max_sge ? EINVAL : ENOMEM;
      *refused = request;
      break;
    }
    *queue.requests.at(queue.posted) = {request->wr_id, entry_count};
    ibv_sge* kept = queue.entries.at(queue.posted);
    for (uint32_t i = 0; i < entry_count; ++i) kept[i] = request->sg_list[i];
    ++queue.posted;
    ++counters.receive_buffers;
  }
  if (std::exchange(queue.starved, false)) advance_all_awaited();
  return error;
}

int post_receive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  Qp& qp = unwrap(handle);
  // A thread domain's queue pairs share a doorbell page for sends, and nothing for receives.
  const DataPathLock lock(qp.domain->thread_domain != nullptr ? &qp.receive_callers : nullptr);
  if (qp.state == IBV_QPS_RESET || qp.srq != nullptr) {
    violation("ibv_post_recv: the queue pair is in RESET, or has a shared receive queue");
    *refused = request;
    return EINVAL;
  }
  const int error = post_buffers(qp.receives, qp.adapter->counters, request, refused);
  if (qp.state == IBV_QPS_ERR && !qp.adapter->profile.soft_roce_quirks) flush_receives(qp);
  return error;
}

int post_shared_receive(ibv_srq* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  const DataPathLock lock;
  return post_buffers(unwrap(handle).queue, unwrap(handle->context).adapter->counters, request,
                      refused);
}

}  // namespace

void install_receive_operations(Context& context) {
  context.context.ops.post_recv = post_receive;
  context.context.ops.post_srq_recv = post_shared_receive;
}

}  // namespace verbs_double

using namespace verbs_double;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* request) {
  const Lock lock = lock_fabric();
  Context& context = unwrap(pd->context);
  const Profile& profile = context.adapter->profile;
  const ibv_srq_attr& sizes = request->attr;
  if (!profile.shared_receive_queue) return null_with(EOPNOTSUPP);
  if (const int error = creation_error(context)) return null_with(error);
  if (sizes.max_wr == 0 || sizes.max_wr >= profile.max_queue_wrs ||
      sizes.max_sge > profile.max_sge) {
    return null_with(EINVAL);
  }
  auto srq = std::make_unique<Srq>();
  if (profile.pins_queues && !srq->pinned.charge(size_t{sizes.max_wr} * 32)) {
    return null_with(ENOMEM);
  }
  srq->context = pd->context;
  srq->srq_context = request->srq_context;
  srq->pd = pd;
  srq->queue.resize(sizes.max_wr, sizes.max_sge);
  ++unwrap(pd).users;
  return &adopt(state->shared_queues, std::move(srq));
}

int ibv_modify_srq(ibv_srq* handle, ibv_srq_attr* attributes, int mask) {
  const Lock lock = lock_fabric();
  Srq& srq = unwrap(handle);
  if (unwrap(srq.context).dead) return EIO;
  // No profile advertises IBV_DEVICE_SRQ_RESIZE.
  if (mask != IBV_SRQ_LIMIT || attributes->srq_limit > srq.queue.capacity) {
    violation("{}: only a limit within the queue's size can be set", __func__);
    return EINVAL;
  }
  srq.limit = attributes->srq_limit;
  return 0;
}

int ibv_query_srq(ibv_srq* handle, ibv_srq_attr* attributes) {
  const Lock lock = lock_fabric();
  const Srq& srq = unwrap(handle);
  *attributes = {srq.queue.capacity, srq.queue.max_sge, srq.limit};
  return 0;
}

int ibv_destroy_srq(ibv_srq* handle) {
  Lock lock = lock_fabric();
  Srq& srq = unwrap(handle);
  if (!is_live(state->shared_queues, &srq, __func__)) return EINVAL;
  if (srq.users != 0) return busy(__func__, "a queue pair");
  Context& context = unwrap(srq.context);
  drop_events(context, handle);
  await_acknowledgements(lock, srq.unacknowledged, __func__);
  --unwrap(srq.pd).users;
  destroy(state->shared_queues, srq);
  return destroyed(context);
}
