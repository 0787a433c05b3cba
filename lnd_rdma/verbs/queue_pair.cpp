#include "lnd_rdma/verbs/queue_pair.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/verbs/newer_calls.hpp"
#include "lnd_rdma/wire/credits.hpp"

namespace ulnet::rdma {
namespace {

// No query gives the inline limit. These are the limits of known devices.
constexpr unsigned inline_steps[] = {512, 236, 128, 96, 48, 0};
constexpr unsigned min_send_depth = 128;
constexpr unsigned ethernet_ack_timeout = 18;  // About a second.

bool has_ece_calls() {
  return ::ibv_query_ece != nullptr && ::ibv_set_ece != nullptr &&
         ::rdma_get_remote_ece != nullptr && ::rdma_set_local_ece != nullptr;
}

ibv_qp* create_mlx5_queue_pair(const Device& device, ibv_qp_init_attr_ex& attributes) {
  const Capabilities& can = device.capabilities();
  if (can.extended_verbs) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE;
    if (can.remote_invalidation) attributes.send_ops_flags |= IBV_QP_EX_WITH_SEND_WITH_INV;
    if (can.sink_key == SinkKey::window) {
      attributes.send_ops_flags |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
    }
  }
  mlx5dv_qp_init_attr mlx5{};
  if (!device.settings().scatter_to_cqe) {
    mlx5.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  } else if (device.settings().scatter_unsignalled) {
    mlx5.create_flags = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
  }
  if (mlx5.create_flags != 0) mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
  return ::mlx5dv_create_qp(device.context(), &attributes, &mlx5);
}

template <class Attributes>
Attributes queue_pair_attributes(const QueuePair::Setup& setup, const ibv_qp_cap& wanted) {
  Attributes attributes{};
  attributes.qp_context = reinterpret_cast<void*>(std::uintptr_t{setup.connection_id});
  attributes.send_cq = attributes.recv_cq = setup.completions;
  attributes.srq = setup.shared_receives;
  attributes.cap = wanted;
  attributes.qp_type = IBV_QPT_RC;
  return attributes;
}

[[gnu::always_inline]] inline void set_extended_data(ibv_qp_ex* queue_pair,
                                                     const ibv_send_wr& request) {
  const ibv_sge* entries = request.sg_list;
  const auto count = static_cast<std::size_t>(request.num_sge);
  if ((request.send_flags & IBV_SEND_INLINE) == 0) {
    if (count == 1)
      return ::ibv_wr_set_sge(queue_pair, entries->lkey, entries->addr, entries->length);
    return ::ibv_wr_set_sge_list(queue_pair, count, entries);
  }
  ibv_data_buf pieces[max_gather_entries];
  for (std::size_t i = 0; i < count; ++i) {
    pieces[i] = {reinterpret_cast<void*>(entries[i].addr), entries[i].length};
  }
  ::ibv_wr_set_inline_data_list(queue_pair, count, pieces);
}

}  // namespace

// Credits do not bound work requests. What does not fit waits, and a transfer can go in parts.
unsigned QueuePair::send_depth_for(const Device& device, unsigned queue_depth) {
  const unsigned sends = std::min(queue_depth, device.settings().peer_credits);
  return std::min(std::max(std::bit_ceil(4 * sends), min_send_depth),
                  device.capabilities().max_work_requests);
}

// The spare buffers keep every credit good while a batch of used ones collects.
unsigned QueuePair::receive_depth_for(const Device& device, unsigned queue_depth) {
  return Credits::receive_buffers(queue_depth) + device.settings().repost_batch - 1;
}

Result<QueuePair> QueuePair::create(const Device& device, const Setup& setup) {
  const Capabilities& can = device.capabilities();
  ibv_qp_cap wanted{};
  wanted.max_send_wr = send_depth_for(device, setup.queue_depth);
  if (setup.shared_receives == nullptr) {
    wanted.max_recv_wr = receive_depth_for(device, setup.queue_depth);
    wanted.max_recv_sge = 1;
  }

  // Inline space and gather entries share the work queue entry, so they are tried together.
  QueuePair made;
  for (wanted.max_send_sge = can.send_sge; wanted.max_send_sge != 0; wanted.max_send_sge /= 2) {
    wanted.max_inline_data = can.max_inline;
    if (made.try_create(device, setup, wanted)) return made;
    for (const unsigned step : inline_steps) {
      wanted.max_inline_data = step;
      if (step < can.max_inline && made.try_create(device, setup, wanted)) return made;
    }
  }
  return device.failure(errno, "a queue pair");
}

bool QueuePair::try_create(const Device& device, const Setup& setup, ibv_qp_cap wanted) {
  const Capabilities& can = device.capabilities();
  ibv_qp_cap granted{};
  if (can.mlx5) {
    auto attributes = queue_pair_attributes<ibv_qp_init_attr_ex>(setup, wanted);
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
    attributes.pd = setup.domain;
    queue_pair_.reset(create_mlx5_queue_pair(device, attributes));
    granted = attributes.cap;
  } else {
    auto attributes = queue_pair_attributes<ibv_qp_init_attr>(setup, wanted);
    queue_pair_.reset(::ibv_create_qp(setup.domain, &attributes));
    granted = attributes.cap;
  }
  if (!queue_pair_) return false;
  number_ = queue_pair_->qp_num;
  if (can.extended_verbs) extended_ = ::ibv_qp_to_qp_ex(handle());
  send_depth_ = std::min(granted.max_send_wr, wanted.max_send_wr);
  max_gather_ = std::min(granted.max_send_sge, device.settings().send_sge);
  max_inline_ = can.max_inline == 0 ? 0 : granted.max_inline_data;
  return true;
}

QueuePair QueuePair::stand_in(const Device& device, std::uint32_t number) {
  QueuePair made;
  made.number_ = number;
  made.send_depth_ = send_depth_for(device, device.settings().peer_credits);
  made.max_inline_ = device.capabilities().max_inline;
  made.max_gather_ = device.capabilities().send_sge;
  return made;
}

Result<QueuePair> QueuePair::create_initiator(const Device& device, ibv_pd* domain,
                                              ibv_cq* completions) {
  QueuePair made = stand_in(device, 0);
  auto attributes = queue_pair_attributes<ibv_qp_init_attr_ex>(
      {domain, completions}, {made.send_depth_, 0, made.max_gather_, 0, made.max_inline_});
  attributes.qp_type = IBV_QPT_DRIVER;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attributes.pd = domain;
  attributes.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE;
  mlx5dv_qp_init_attr mlx5{};
  mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
  mlx5.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
  made.queue_pair_.reset(::mlx5dv_create_qp(device.context(), &attributes, &mlx5));
  if (!made.queue_pair_) return device.failure(errno, "a DC initiator");
  made.number_ = made.handle()->qp_num;
  made.dynamic_ = ::ibv_qp_to_qp_ex(made.handle());
  made.addresser_ = ::mlx5dv_qp_ex_from_ibv_qp_ex(made.dynamic_);
  return made;
}

Result<ibv_qp_attr> attributes_for(ibv_qp_state state, rdma_cm_id& id, const Device& device,
                                   int& mask) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  if (::rdma_init_qp_attr(&id, &attributes, &mask) != 0) {
    return fail_errno(errno, "cannot get a queue pair's attributes");
  }
  const Settings& settings = device.settings();
  attributes.min_rnr_timer = settings.min_rnr_timer;  // rdma_cm's is 655 ms.
  attributes.timeout = settings.ack_timeout.value_or(
      device.capabilities().transport == Transport::roce ? ethernet_ack_timeout
                                                         : attributes.timeout);
  // rdma_cm gives an accepted connection the caller's class.
  if (settings.tos && attributes.ah_attr.is_global != 0) {
    attributes.ah_attr.grh.traffic_class = static_cast<std::uint8_t>(*settings.tos);
  }
  return attributes;
}

Result<void> QueuePair::move_to(ibv_qp_state state, rdma_cm_id& id, const Device& device) {
  int mask = 0;
  auto attributes = attributes_for(state, id, device, mask);
  if (!attributes) return attributes.error();
  if (const int cause = ::ibv_modify_qp(handle(), &*attributes, mask)) {
    return fail_errno(cause, "cannot change the state of a queue pair on {}", device.name());
  }
  return {};
}

// Each call fails where the provider, the device or the kernel lacks ECE, and then none is used.
void QueuePair::adopt_options(rdma_cm_id& id) {
  if (!has_ece_calls()) return;
  ibv_ece own{}, peers{};
  if (::ibv_query_ece(handle(), &own) != 0 || ::rdma_get_remote_ece(&id, &peers) != 0) return;
  own.options = peers.vendor_id == own.vendor_id ? peers.options : 0;
  ::ibv_set_ece(handle(), &own);
}

void QueuePair::offer_options(rdma_cm_id& id) {
  if (!has_ece_calls()) return;
  ibv_ece own{};
  if (::ibv_query_ece(handle(), &own) == 0) ::rdma_set_local_ece(&id, &own);
}

bool QueuePair::move_to_error() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  return ::ibv_modify_qp(handle(), &attributes, IBV_QP_STATE) == 0;
}

int QueuePair::send_classic(std::uint64_t id, ibv_sge entry, unsigned flags) {
  ibv_send_wr request{};
  request.wr_id = id;
  request.sg_list = &entry;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = flags;
  return post(request);
}

int QueuePair::post_extended(const ibv_send_wr& first) {
  ibv_qp_ex* const queue_pair = extended_;
  ::ibv_wr_start(queue_pair);
  for (const ibv_send_wr* request = &first; request != nullptr; request = request->next) {
    queue_pair->wr_id = request->wr_id;
    queue_pair->wr_flags = request->send_flags & ~IBV_SEND_INLINE;
    switch (request->opcode) {
      case IBV_WR_SEND:
        ::ibv_wr_send(queue_pair);
        break;
      case IBV_WR_SEND_WITH_INV:
        ::ibv_wr_send_inv(queue_pair, request->invalidate_rkey);
        break;
      case IBV_WR_RDMA_WRITE:
        ::ibv_wr_rdma_write(queue_pair, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
        break;
      case IBV_WR_BIND_MW:
        ::ibv_wr_bind_mw(queue_pair, request->bind_mw.mw, request->bind_mw.rkey,
                         &request->bind_mw.bind_info);
        continue;
      default:
        ::ibv_wr_local_inv(queue_pair, request->invalidate_rkey);
        continue;
    }
    set_extended_data(queue_pair, *request);
  }
  return ::ibv_wr_complete(queue_pair);
}

// A target hears every peer, so each frame names its sender, in the immediate data.
int QueuePair::send_dynamic(std::uint64_t id, ibv_sge entry, unsigned flags) {
  ibv_qp_ex* const queue_pair = dynamic_;
  ::ibv_wr_start(queue_pair);
  queue_pair->wr_id = id;
  queue_pair->wr_flags = flags & ~IBV_SEND_INLINE;
  ::ibv_wr_send_imm(queue_pair, htobe32(route_->address.name));
  address_request();
  if ((flags & IBV_SEND_INLINE) != 0) {
    ::ibv_wr_set_inline_data(queue_pair, reinterpret_cast<void*>(entry.addr), entry.length);
  } else {
    ::ibv_wr_set_sge(queue_pair, entry.lkey, entry.addr, entry.length);
  }
  return ::ibv_wr_complete(queue_pair);
}

int QueuePair::post_dynamic(const ibv_send_wr& first) {
  ibv_qp_ex* const queue_pair = dynamic_;
  ::ibv_wr_start(queue_pair);
  for (const ibv_send_wr* request = &first; request != nullptr; request = request->next) {
    queue_pair->wr_id = request->wr_id;
    queue_pair->wr_flags = request->send_flags & ~IBV_SEND_INLINE;
    if (request->opcode == IBV_WR_RDMA_WRITE) {
      ::ibv_wr_rdma_write(queue_pair, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
    } else {
      ::ibv_wr_send_imm(queue_pair, htobe32(route_->address.name));
    }
    address_request();
    set_extended_data(queue_pair, *request);
  }
  return ::ibv_wr_complete(queue_pair);
}

}  // namespace ulnet::rdma
