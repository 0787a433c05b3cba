// Making, sizing, modifying and destroying queue pairs.
#include <infiniband/mlx5dv.h>

#include "state.hpp"
#include "support/queue_pair_transitions.hpp"

namespace verbs_double {
namespace {

constexpr uint32_t entry_bytes = sizeof(ibv_sge);

constexpr uint32_t round_up(uint32_t value, uint32_t unit) {
  return (value + unit - 1) / unit * unit;
}

// Sets `granted`, and returns the size of a send queue slot or 0 if the provider refuses.
uint32_t size_for_mlx5(ibv_qp_cap& granted, const std::optional<uint64_t>& operations) {
  constexpr uint32_t block_bytes = 64;
  constexpr uint32_t most_slot_bytes = 1024;
  constexpr uint32_t most_blocks = 32768;
  constexpr uint32_t inline_prefix_bytes = 4;
  const auto uses = [&](uint64_t wanted) { return !operations || (*operations & wanted) != 0; };
  uint32_t overhead = 16;
  if (uses(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ)) overhead = 32;
  if (uses(IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)) overhead = 192;
  if (granted.max_inline_data > most_slot_bytes) return 0;
  const uint32_t inline_bytes =
      granted.max_inline_data == 0 ? 0 : granted.max_inline_data + inline_prefix_bytes;
  const uint32_t slot_bytes =
      round_up(overhead + std::max(inline_bytes, granted.max_send_sge * entry_bytes), block_bytes);
  const uint32_t ring_bytes = std::bit_ceil(granted.max_send_wr * slot_bytes);
  if (slot_bytes > most_slot_bytes || ring_bytes / block_bytes > most_blocks) return 0;
  granted.max_inline_data =
      std::max(slot_bytes - overhead, inline_prefix_bytes) - inline_prefix_bytes;
  granted.max_send_wr = ring_bytes / slot_bytes;
  if (granted.max_recv_wr != 0) granted.max_recv_wr = std::bit_ceil(granted.max_recv_wr);
  return slot_bytes;
}

uint32_t size_queues(const Profile& profile, ibv_qp_cap& granted,
                     const std::optional<uint64_t>& operations) {
  if (std::max(granted.max_send_wr, granted.max_recv_wr) > profile.max_queue_wrs ||
      std::max(granted.max_send_sge, granted.max_recv_sge) > profile.max_sge) {
    return 0;
  }
  if (profile.sizing == Sizing::mlx5) return size_for_mlx5(granted, operations);
  if (profile.sizing == Sizing::clamping) {
    granted.max_inline_data = std::min(granted.max_inline_data, profile.max_inline_bytes);
  }
  if (granted.max_inline_data > profile.max_inline_bytes) return 0;
  const uint32_t data_bytes = std::max(granted.max_inline_data, granted.max_send_sge * entry_bytes);
  if (profile.sizing == Sizing::rxe) {
    granted.max_inline_data = data_bytes;
    granted.max_send_sge = data_bytes / entry_bytes;
  }
  return round_up(32 + data_bytes, 64);
}

int request_error(Context& context, const ibv_qp_init_attr_ex& request) {
  const auto foreign = [&](const auto* object) {
    return object == nullptr || object->context != &context.context;
  };
  if ((request.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || foreign(request.pd) ||
      foreign(request.send_cq) || foreign(request.recv_cq) ||
      (request.srq != nullptr && foreign(request.srq))) {
    violation("creating a queue pair: its domain and queues must be of one context");
    return EINVAL;
  }
  if (request.qp_type != IBV_QPT_RC) return EOPNOTSUPP;
  if ((request.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 &&
      context.adapter->profile.work_request_api == Support::absent) {
    return EOPNOTSUPP;
  }
  return creation_error(context);
}

// The double cannot reset a queue pair.
bool is_allowed(ibv_qp_state from, ibv_qp_state to, int mask) {
  const auto change = verbs_test::find_transition(from, to);
  return to != IBV_QPS_RESET && change && change->takes(static_cast<unsigned>(mask));
}

Qp* find_queue_pair(uint32_t number) {
  for (auto& qp : state->queue_pairs) {
    if (qp->qp_base.qp_num == number) return qp.get();
  }
  return nullptr;
}

// mlx5 removes a destroyed queue pair's completions. Other providers leave them to be polled.
void forget_completions(Cq& cq, const Qp& qp) {
  const bool purges = qp.adapter->profile.mlx5dv;
  uint64_t kept = cq.consumed;
  for (uint64_t position = cq.consumed; position != cq.produced; ++position) {
    Cqe entry = *cq.entries.at(position);
    if (entry.wc.qp_num == qp.qp_base.qp_num) {
      if (purges) continue;
      entry.sender = nullptr;
    }
    *cq.entries.at(kept++) = entry;
  }
  cq.produced = kept;
  std::erase(cq.queue_pairs, &qp);
}

}  // namespace

void install_queue_pair_operations(Context& context) {
  if (context.adapter->profile.work_request_api == Support::absent) return;
  context.create_qp_ex = [](ibv_context* handle, ibv_qp_init_attr_ex* request) {
    const Lock lock = lock_fabric();
    return create_queue_pair(unwrap(handle), *request);
  };
}

ibv_qp* create_queue_pair(Context& context, ibv_qp_init_attr_ex& request) {
  if (const int error = request_error(context, request)) return null_with(error);
  const Profile& profile = context.adapter->profile;
  auto qp = std::make_unique<Qp>();
  if ((request.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    qp->builder_operations = request.send_ops_flags;
    install_builders(*qp);
  }
  // A provider may have changed the request by the time it refuses, and so does this.
  ibv_qp_cap& granted = request.cap;
  if (request.srq != nullptr) granted.max_recv_wr = granted.max_recv_sge = 0;
  const uint32_t slot_bytes = size_queues(profile, granted, qp->builder_operations);
  if (slot_bytes == 0) {
    ++context.adapter->counters.refused_queue_pairs;
    return null_with(EINVAL);
  }
  if (profile.pins_queues && !qp->pinned.charge(size_t{granted.max_send_wr} * slot_bytes)) {
    return null_with(ENOMEM);
  }
  qp->owner = &context;
  qp->adapter = context.adapter;
  qp->domain = &unwrap(request.pd);
  qp->send_cq = &unwrap(request.send_cq);
  qp->receive_cq = &unwrap(request.recv_cq);
  qp->srq = static_cast<Srq*>(request.srq);
  qp->attributes.cap = granted;
  qp->signal_all = request.sq_sig_all != 0;
  qp->requests.resize(granted.max_send_wr);
  const uint32_t inline_entries = round_up(granted.max_inline_data, entry_bytes) / entry_bytes;
  qp->request_data.resize(granted.max_send_wr, std::max(granted.max_send_sge, inline_entries));
  qp->receives.resize(granted.max_recv_wr, granted.max_recv_sge);

  ibv_qp& handle = qp->qp_base;
  handle.context = &context.context;
  handle.qp_context = request.qp_context;
  handle.pd = request.pd;
  handle.send_cq = request.send_cq;
  handle.recv_cq = request.recv_cq;
  handle.srq = request.srq;
  handle.qp_num = state->next_qp_number++;
  handle.qp_type = request.qp_type;

  ++qp->domain->users;
  if (qp->srq != nullptr) ++qp->srq->users;
  qp->send_cq->queue_pairs.push_back(qp.get());
  if (qp->receive_cq != qp->send_cq) qp->receive_cq->queue_pairs.push_back(qp.get());
  return &adopt(state->queue_pairs, std::move(qp)).qp_base;
}

int modify_queue_pair(Qp& qp, const ibv_qp_attr& attributes, int mask) {
  if (qp.owner->dead) return EIO;
  const ibv_qp_state target = (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : qp.state;
  if (!is_allowed(qp.state, target, mask)) {
    // A queue pair can fail at any moment, which its owner cannot know.
    if (qp.state != IBV_QPS_ERR) {
      violation("ibv_modify_qp: mask {:#x} does not lead from state {} to {}", mask,
                static_cast<int>(qp.state), static_cast<int>(target));
    }
    return EINVAL;
  }
  ibv_qp_attr& kept = qp.attributes;
  if ((mask & IBV_QP_ACCESS_FLAGS) != 0) kept.qp_access_flags = attributes.qp_access_flags;
  if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) kept.min_rnr_timer = attributes.min_rnr_timer;
  if ((mask & IBV_QP_TIMEOUT) != 0) kept.timeout = attributes.timeout;
  if ((mask & IBV_QP_RETRY_CNT) != 0) kept.retry_cnt = attributes.retry_cnt;
  if ((mask & IBV_QP_RNR_RETRY) != 0) kept.rnr_retry = attributes.rnr_retry;
  if ((mask & IBV_QP_PATH_MTU) != 0) kept.path_mtu = attributes.path_mtu;
  if ((mask & IBV_QP_DEST_QPN) != 0) {
    kept.dest_qp_num = attributes.dest_qp_num;
    qp.peer = find_queue_pair(attributes.dest_qp_num);
  }
  if ((mask & IBV_QP_STATE) != 0) qp.qp_base.state = target;
  if (target == IBV_QPS_ERR) {
    enter_error_state(qp);
  } else {
    qp.state = target;
  }
  advance_all_awaited();
  return 0;
}

}  // namespace verbs_double

using namespace verbs_double;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* request) {
  const Lock lock = lock_fabric();
  ibv_qp_init_attr_ex extended = extend(*request, pd);
  ibv_qp* qp = create_queue_pair(unwrap(pd->context), extended);
  request->cap = extended.cap;
  return qp;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* request,
                         mlx5dv_qp_init_attr* /*vendor*/) {
  if (!mlx5dv_is_supported(context->device)) return null_with(EOPNOTSUPP);
  const Lock lock = lock_fabric();
  return create_queue_pair(unwrap(context), *request);
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* handle) {
  Qp& qp = unwrap(handle);
  return qp.builder_operations ? &qp : nullptr;
}

// The driver needs these three only for DC, which the double lacks.
mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex* /*qp*/) { return null_with(EOPNOTSUPP); }
ibv_ah* ibv_create_ah(ibv_pd* /*pd*/, ibv_ah_attr* /*attributes*/) { return null_with(EOPNOTSUPP); }
int ibv_destroy_ah(ibv_ah* /*ah*/) { return EINVAL; }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return error;
  if (!is_live(state->queue_pairs, &unwrap(qp), __func__)) return EINVAL;
  return modify_queue_pair(unwrap(qp), *attributes, mask);
}

int ibv_query_qp(ibv_qp* handle, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* initial) {
  const Lock lock = lock_fabric();
  const Qp& qp = unwrap(handle);
  if (qp.owner->dead) return EIO;
  *attributes = qp.attributes;
  attributes->qp_state = attributes->cur_qp_state = qp.state;
  *initial = {handle->qp_context, handle->send_cq, handle->recv_cq,      handle->srq,
              qp.attributes.cap,  handle->qp_type, qp.signal_all ? 1 : 0};
  return 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  Lock lock = lock_fabric();
  Qp& qp = unwrap(handle);
  if (!is_live(state->queue_pairs, &qp, __func__)) return EINVAL;
  if (qp.bound_windows != 0) return busy(__func__, "a bound window");
  Context& context = *qp.owner;
  qp.state = IBV_QPS_ERR;
  drop_events(context, handle);
  await_acknowledgements(lock, qp.unacknowledged, __func__);
  forget_completions(*qp.send_cq, qp);
  forget_completions(*qp.receive_cq, qp);
  for (auto& other : state->queue_pairs) {
    if (other->peer == &qp) other->peer = nullptr;
  }
  --qp.domain->users;
  if (qp.srq != nullptr) --qp.srq->users;
  destroy(state->queue_pairs, qp);
  advance_all_awaited();
  return destroyed(context);
}
