// Completion queues, both ways to poll them, and completion channels.
#include <infiniband/mlx5dv.h>

#include "state.hpp"

namespace verbs_double {
namespace {

const Profile& profile_of(const Cq& cq) { return unwrap(cq.context).adapter->profile; }

// Executes what could produce an entry on this queue.
void advance_producers(Cq& cq) {
  if (instant()) return;
  for (Qp* qp : cq.queue_pairs) {
    advance(*qp);
    if (qp->peer != nullptr) advance(*qp->peer);
  }
}

bool consume(Cq& cq, ibv_wc& completion) {
  if (cq.consumed == cq.produced) return false;
  const Cqe& entry = *cq.entries.at(cq.consumed);
  completion = entry.wc;
  if (entry.sender != nullptr) {
    retire_sends(*entry.sender, entry.retires_to, entry.wc.status == IBV_WC_SUCCESS);
  }
  ++cq.consumed;
  return true;
}

int poll_completions(ibv_cq* handle, int most, ibv_wc* completions) {
  Cq& cq = unwrap(handle);
  const DataPathLock lock;
  if (cq.polling) violation("ibv_poll_cq: between ibv_start_poll and ibv_end_poll");
  if (cq.consumed == cq.produced) advance_producers(cq);
  int count = 0;
  while (count < most && consume(cq, completions[count])) ++count;
  return count;
}

int request_notification(ibv_cq* handle, int solicited_only) {
  Cq& cq = unwrap(handle);
  const DataPathLock lock;
  if (const int error = injected_error()) return error;
  if (cq.channel == nullptr) violation("ibv_req_notify_cq: the queue has no channel");
  // What completes now comes before the arming, so a caller that does not poll again misses it.
  advance_producers(cq);
  cq.armed = solicited_only != 0 ? Cq::Armed::solicited : Cq::Armed::all;
  return 0;
}

int move_to_next(Cq& cq) {
  if (!consume(cq, cq.current)) return ENOENT;
  cq.status = cq.current.status;
  cq.wr_id = cq.current.wr_id;
  ++unwrap(cq.context).adapter->counters.extended_polls;
  return 0;
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  Cq& cq = unwrap(handle);
  const DataPathLock lock;
  if (profile_of(cq).extended_polling == Support::broken) {
    violation("ibv_start_poll: broken in this provider");
  }
  if (cq.polling || attributes->comp_mask != 0) {
    violation("ibv_start_poll: the last poll has not ended, or comp_mask is not 0");
    return EINVAL;
  }
  if (cq.consumed == cq.produced) advance_producers(cq);
  const int result = move_to_next(cq);
  cq.polling = result == 0;
  return result;
}

int next_poll(ibv_cq_ex* handle) {
  Cq& cq = unwrap(handle);
  const DataPathLock lock;
  if (!cq.polling) violation("ibv_next_poll: no poll has started");
  return move_to_next(cq);
}

void end_poll(ibv_cq_ex* handle) {
  Cq& cq = unwrap(handle);
  const DataPathLock lock;
  if (!cq.polling) violation("ibv_end_poll: no poll has started");
  cq.polling = false;
}

template <auto Field, uint64_t NeededFlag = 0>
auto read_field(ibv_cq_ex* handle) {
  const Cq& cq = unwrap(handle);
  if (!cq.polling || (cq.readable_fields & NeededFlag) != NeededFlag) [[unlikely]] {
    const DataPathLock lock;
    violation("ibv_wc_read_*: outside a poll, or of a field that wc_flags did not ask for");
  }
  return cq.current.*Field;
}

void install_extended_polling(Cq& cq) {
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = end_poll;
  cq.read_opcode = read_field<&ibv_wc::opcode>;
  cq.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  cq.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  cq.read_byte_len = read_field<&ibv_wc::byte_len, IBV_WC_EX_WITH_BYTE_LEN>;
  cq.read_imm_data = read_field<&ibv_wc::imm_data, IBV_WC_EX_WITH_IMM>;
  cq.read_qp_num = read_field<&ibv_wc::qp_num, IBV_WC_EX_WITH_QP_NUM>;
  cq.read_src_qp = read_field<&ibv_wc::src_qp, IBV_WC_EX_WITH_SRC_QP>;
}

Cq* create_completion_queue(ibv_context* handle, const ibv_cq_init_attr_ex& request,
                            uint32_t entry_bytes) {
  const Lock lock = lock_fabric();
  Context& context = unwrap(handle);
  const Profile& profile = context.adapter->profile;
  if (const int error = creation_error(context)) return null_with(error);
  if (request.cqe == 0 || request.cqe > profile.max_cq_entries) return null_with(EINVAL);
  const bool has_domain = (request.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
  if (request.comp_vector >= static_cast<uint32_t>(handle->num_comp_vectors) ||
      (request.channel != nullptr && request.channel->context != handle) ||
      (has_domain && (request.parent_domain == nullptr ||
                      unwrap(request.parent_domain).protection == request.parent_domain))) {
    violation("creating a completion queue: bad vector, channel or parent domain");
    return null_with(EINVAL);
  }
  const bool rounds = profile.sizing == Sizing::mlx5 || profile.sizing == Sizing::rxe;
  const uint32_t capacity = rounds ? std::bit_ceil(request.cqe + 1) - 1 : request.cqe;
  auto cq = std::make_unique<Cq>();
  if (profile.pins_queues && !cq->pinned.charge(size_t{capacity} * entry_bytes)) {
    return null_with(ENOMEM);
  }
  cq->context = handle;
  cq->channel = request.channel;
  cq->cq_context = request.cq_context;
  cq->cqe = static_cast<int>(capacity);
  cq->entries.resize(capacity);
  cq->readable_fields = request.wc_flags;
  if (has_domain) {
    cq->parent_domain = &unwrap(request.parent_domain);
    ++cq->parent_domain->users;
  }
  if (cq->channel != nullptr) ++cq->channel->refcnt;
  ++context.users;
  return &adopt(state->completion_queues, std::move(cq));
}

ibv_cq_ex* create_extended(ibv_context* handle, ibv_cq_init_attr_ex* request,
                           uint32_t entry_bytes) {
  Cq* cq = create_completion_queue(handle, *request, entry_bytes);
  if (cq != nullptr) install_extended_polling(*cq);
  return cq;
}

}  // namespace

void install_completion_operations(Context& context) {
  context.context.ops.poll_cq = poll_completions;
  context.context.ops.req_notify_cq = request_notification;
  if (context.adapter->profile.extended_polling == Support::absent) return;
  context.create_cq_ex = [](ibv_context* handle, ibv_cq_init_attr_ex* request) {
    return create_extended(handle, request, 64);
  };
}

Cqe* produce_completion(Cq& cq, bool solicited) {
  if (cq.failed) return nullptr;
  if (cq.produced - cq.consumed == static_cast<uint64_t>(cq.cqe)) {
    violation("a completion queue of {} entries overran", cq.cqe);
    fail_completion_queue(cq);
    return nullptr;
  }
  if (cq.armed == Cq::Armed::all || (cq.armed == Cq::Armed::solicited && solicited)) {
    cq.armed = Cq::Armed::no;
    if (cq.channel != nullptr) static_cast<Channel*>(cq.channel)->events.push(&cq);
  }
  return cq.entries.at(cq.produced++);
}

void fail_completion_queue(Cq& cq) {
  if (cq.failed) return;
  cq.failed = true;
  raise_event(cq, IBV_EVENT_CQ_ERR);
  for (Qp* qp : cq.queue_pairs) {
    if (qp->state == IBV_QPS_ERR) continue;
    raise_event(*qp, IBV_EVENT_QP_FATAL);
    enter_error_state(*qp);
  }
}

}  // namespace verbs_double

using namespace verbs_double;

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* cq_context,
                      ibv_comp_channel* channel, int vector) {
  ibv_cq_init_attr_ex request{};
  request.cqe = static_cast<uint32_t>(entries);
  request.cq_context = cq_context;
  request.channel = channel;
  request.comp_vector = static_cast<uint32_t>(vector);
  return ibv_cq_ex_to_cq(create_completion_queue(context, request, 64));
}

ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* request,
                            mlx5dv_cq_init_attr* vendor) {
  if (!mlx5dv_is_supported(context->device)) return null_with(EOPNOTSUPP);
  const bool sized =
      vendor != nullptr && (vendor->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE) != 0;
  const uint32_t entry_bytes = sized ? vendor->cqe_size : 64;
  if (entry_bytes != 64 && entry_bytes != 128) {
    const Lock lock = lock_fabric();
    violation("{}: an entry has 64 or 128 bytes, not {}", __func__, entry_bytes);
    return null_with(EINVAL);
  }
  return create_extended(context, request, entry_bytes);
}

int ibv_destroy_cq(ibv_cq* handle) {
  Lock lock = lock_fabric();
  Cq& cq = unwrap(handle);
  if (!is_live(state->completion_queues, &cq, __func__)) return EINVAL;
  if (!cq.queue_pairs.empty()) return busy(__func__, "a queue pair");
  Context& context = unwrap(cq.context);
  drop_events(context, handle);
  if (auto* channel = static_cast<Channel*>(cq.channel)) {
    channel->events.extract([&](const Cq* signalled) { return signalled == &cq; });
    --channel->refcnt;
  }
  await_acknowledgements(lock, cq.unacknowledged, __func__);
  if (cq.parent_domain != nullptr) --cq.parent_domain->users;
  --context.users;
  destroy(state->completion_queues, cq);
  return destroyed(context);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Lock lock = lock_fabric();
  if (const int error = creation_error(unwrap(context))) return null_with(error);
  Channel& channel = adopt(state->channels, std::make_unique<Channel>());
  channel.context = context;
  channel.fd = channel.events.fd();
  ++unwrap(context).users;
  return &channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* handle) {
  const Lock lock = lock_fabric();
  auto* channel = static_cast<Channel*>(handle);
  if (!is_live(state->channels, channel, __func__)) return EINVAL;
  if (channel->refcnt != 0) return busy(__func__, "a completion queue");
  --unwrap(channel->context).users;
  destroy(state->channels, *channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Lock lock = lock_fabric();
  const auto signalled = static_cast<Channel*>(channel)->events.pop(lock);
  if (!signalled) return -1;
  ++(*signalled)->unacknowledged;
  *cq = ibv_cq_ex_to_cq(*signalled);
  *cq_context = (*signalled)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* handle, unsigned count) {
  const Lock lock = lock_fabric();
  Cq& cq = unwrap(handle);
  cq.unacknowledged -= static_cast<int>(count);
  if (cq.unacknowledged < 0) violation("{}: more events than were taken", __func__);
  event_acknowledged.notify_all();
}
