// Devices, contexts, queries and asynchronous events.
#include <infiniband/mlx5dv.h>

#include <cstring>

#include "state.hpp"

namespace verbs_double {
namespace {

int query_port(ibv_context* handle, uint8_t port, ibv_port_attr* attributes, size_t size) {
  const Lock lock = lock_fabric();
  const Context& context = unwrap(handle);
  if (context.dead) return EIO;
  if (port != 1) return EINVAL;
  if (const int error = injected_error()) return error;
  std::memset(attributes, 0, size);
  attributes->state = context.adapter->port_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  attributes->max_mtu = IBV_MTU_4096;
  attributes->active_mtu = IBV_MTU_4096;
  attributes->max_msg_sz = 1U << 30;
  attributes->gid_tbl_len = 1;
  attributes->pkey_tbl_len = 1;
  attributes->link_layer = IBV_LINK_LAYER_ETHERNET;
  return 0;
}

// The count of unacknowledged events of the object that `event` is about, if it is about one.
int* unacknowledged_count(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return &unwrap(event.element.cq).unacknowledged;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return &unwrap(event.element.srq).unacknowledged;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_COMM_EST:
      return &unwrap(event.element.qp).unacknowledged;
    default:
      return nullptr;
  }
}

}  // namespace

Context& open_context(Adapter& adapter) {
  Context& context = adopt(state->contexts, std::make_unique<Context>());
  context.adapter = &adapter;
  context.sz = sizeof(verbs_context);
  context.query_port = query_port;
  context.context.device = &adapter;
  context.context.cmd_fd = -1;
  context.context.async_fd = context.events.fd();
  context.context.num_comp_vectors = 4;
  context.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  install_memory_operations(context);
  install_completion_operations(context);
  install_queue_pair_operations(context);
  install_send_operations(context);
  install_receive_operations(context);
  return context;
}

int creation_error(Context& context, const char* call) {
  if (context.dead) return EIO;
  if (const int error = injected_error(call)) return error;
  auto& countdown = context.adapter->creations_before_failure;
  if (!countdown || (*countdown)-- != 0) return 0;
  countdown.reset();
  return ENOMEM;
}

void raise_event(Qp& qp, ibv_event_type type) {
  if (!qp.owner->dead) qp.owner->events.push({{.qp = &qp.qp_base}, type});
}

void raise_event(Cq& cq, ibv_event_type type) {
  unwrap(cq.context).events.push({{.cq = ibv_cq_ex_to_cq(&cq)}, type});
}

void raise_event(Srq& srq, ibv_event_type type) {
  unwrap(srq.context).events.push({{.srq = &srq}, type});
}

void drop_events(Context& context, const void* element) {
  context.events.extract([&](const ibv_async_event& event) { return event.element.qp == element; });
}

}  // namespace verbs_double

using namespace verbs_double;

ibv_device** ibv_get_device_list(int* count) {
  const Lock lock = lock_fabric();
  if (state == nullptr) return null_with(ENOSYS);
  auto** list = new ibv_device*[state->adapters.size() + 1]();
  int listed = 0;
  for (auto& adapter : state->adapters) {
    if (adapter->present) list[listed++] = adapter.get();
  }
  if (count != nullptr) *count = listed;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

int ibv_get_device_index(ibv_device* device) { return static_cast<Adapter*>(device)->index; }

__be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(0x0200000000000001 + static_cast<uint64_t>(ibv_get_device_index(device)));
}

ibv_context* ibv_open_device(ibv_device* device) {
  const Lock lock = lock_fabric();
  auto& adapter = *static_cast<Adapter*>(device);
  if (!adapter.present) return null_with(ENODEV);
  if (const int error = injected_error()) return null_with(error);
  return &open_context(adapter).context;
}

int ibv_close_device(ibv_context* handle) {
  const Lock lock = lock_fabric();
  const Context& context = unwrap(handle);
  if (context.owned_by_cm) return minus_one_with(busy(__func__, "librdmacm, which opened it"));
  if (context.users != 0) return minus_one_with(busy(__func__, "the objects made on it"));
  destroy(state->contexts, context);
  const int error = injected_error();
  return error == 0 ? 0 : minus_one_with(error);
}

int ibv_query_device(ibv_context* handle, ibv_device_attr* attributes) {
  const Lock lock = lock_fabric();
  const Context& context = unwrap(handle);
  if (context.dead) return EIO;
  if (const int error = injected_error()) return error;
  const Profile& profile = context.adapter->profile;
  *attributes = {};
  attributes->node_guid = ibv_get_device_guid(context.adapter);
  attributes->vendor_id = profile.vendor_id;
  attributes->max_mr_size = std::numeric_limits<uint64_t>::max();
  attributes->page_size_cap = ~uint64_t{0xfff};
  attributes->max_qp = attributes->max_cq = attributes->max_pd = attributes->max_mr = 1 << 18;
  attributes->max_qp_wr = static_cast<int>(profile.max_queue_wrs);
  attributes->max_sge = static_cast<int>(profile.max_sge);
  attributes->max_cqe = static_cast<int>(profile.max_cq_entries);
  attributes->max_qp_rd_atom = attributes->max_qp_init_rd_atom = 16;
  attributes->phys_port_cnt = 1;
  attributes->device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  if (profile.advertises_windows) {
    attributes->device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  }
  if (profile.windows || profile.advertises_windows) attributes->max_mw = 1 << 18;
  if (profile.shared_receive_queue) {
    attributes->max_srq = 1 << 16;
    attributes->max_srq_wr = attributes->max_qp_wr - 1;
    attributes->max_srq_sge = attributes->max_sge;
  }
  return 0;
}

// The name is also a macro, whose inline function falls back on this.
int(ibv_query_port)(ibv_context*, uint8_t, _compat_ibv_port_attr*) { return EOPNOTSUPP; }

int ibv_get_async_event(ibv_context* handle, ibv_async_event* event) {
  Lock lock = lock_fabric();
  const auto next = unwrap(handle).events.pop(lock);
  if (!next) return -1;
  *event = *next;
  if (int* count = unacknowledged_count(*event)) ++*count;
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  const Lock lock = lock_fabric();
  int* count = unacknowledged_count(*event);
  if (count != nullptr && --*count < 0) violation("{}: acknowledged twice", __func__);
  event_acknowledged.notify_all();
}

int ibv_fork_init() { return 0; }

ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

// The double's devices have no ECE.
int ibv_query_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) { return EOPNOTSUPP; }
int ibv_set_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) { return EOPNOTSUPP; }
int rdma_get_remote_ece(rdma_cm_id* /*id*/, ibv_ece* /*ece*/) { return minus_one_with(EOPNOTSUPP); }
int rdma_set_local_ece(rdma_cm_id* /*id*/, ibv_ece* /*ece*/) { return minus_one_with(EOPNOTSUPP); }

bool mlx5dv_is_supported(ibv_device* device) {
  return static_cast<Adapter*>(device)->profile.mlx5dv;
}

int mlx5dv_query_device(ibv_context* handle, mlx5dv_context* attributes) {
  if (!mlx5dv_is_supported(handle->device)) return EOPNOTSUPP;
  *attributes = {};
  attributes->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1 | MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD;
  return 0;
}
