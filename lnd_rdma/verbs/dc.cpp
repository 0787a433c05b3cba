#include "lnd_rdma/verbs/dc.hpp"

#include <cerrno>
#include <initializer_list>
#include <limits>
#include <random>
#include <utility>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

template <class Number>
Number random_in(Number least, Number most = std::numeric_limits<Number>::max()) {
  std::random_device source;
  return std::uniform_int_distribution<Number>{least, most}(source);
}

// Linux takes exactly the attributes that each step of a DC queue pair needs.
Result<void> take_steps(ibv_qp* queue_pair, const DcLink& link, const Device& device,
                        std::initializer_list<std::pair<ibv_qp_state, int>> steps) {
  ibv_qp_attr attributes{};
  attributes.pkey_index = link.pkey_index;
  attributes.port_num = device.port();
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  attributes.path_mtu = link.mtu;
  attributes.ah_attr = link.own_end;
  attributes.min_rnr_timer = device.settings().min_rnr_timer;
  attributes.timeout = link.ack_timeout;
  attributes.retry_cnt = device.settings().retry_count;
  attributes.rnr_retry = device.settings().rnr_retry_count;
  attributes.max_rd_atomic = 1;
  for (const auto& [state, mask] : steps) {
    attributes.qp_state = state;
    if (const int cause = ::ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | mask)) {
      return fail_errno(cause, "cannot change the state of a DC queue pair on {}", device.name());
    }
  }
  return {};
}

}  // namespace

Result<DcLink> DcLink::of(rdma_cm_id& id, const Device& device) {
  int mask = 0;
  const auto place = attributes_for(IBV_QPS_INIT, id, device, mask);
  if (!place) return place.error();
  const auto path = attributes_for(IBV_QPS_RTR, id, device, mask);
  if (!path) return path.error();
  const auto retries = attributes_for(IBV_QPS_RTS, id, device, mask);
  if (!retries) return retries.error();
  DcLink link{place->pkey_index, path->path_mtu, retries->timeout, path->ah_attr};
  link.own_end.dlid = 0;
  link.own_end.grh.dgid = {};
  link.own_end.grh.flow_label = 0;
  return link;
}

Result<void> DcLink::start_initiator(QueuePair& initiator, const Device& device) const {
  return take_steps(initiator.handle(), *this, device,
                    {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT},
                     {IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV},
                     {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC}});
}

Result<Owned<ibv_ah>> make_dc_path(rdma_cm_id& id, const Device& device) {
  int mask = 0;
  auto attributes = attributes_for(IBV_QPS_RTR, id, device, mask);
  if (!attributes) return attributes.error();
  Owned<ibv_ah> path{::ibv_create_ah(device.domain(), &attributes->ah_attr)};
  if (!path) return device.failure(errno, "an address handle");
  return path;
}

// From the upper half of the 24 bits, since a device counts its own from the bottom. The highest
// number stands for multicast.
std::uint32_t invent_queue_pair_number() { return random_in<std::uint32_t>(0x80'0000, 0xff'fffe); }

Result<void> DcTarget::try_on(const Device& device, ibv_cq* completions) {
  if (auto made = DcTarget{}.make_queues(device, device.domain(), completions); !made) return made;
  const auto initiator = QueuePair::create_initiator(device, device.domain(), completions);
  return initiator ? Result<void>{} : initiator.error();
}

Result<std::unique_ptr<DcTarget>> DcTarget::create(const Device& device, ibv_pd* domain,
                                                   ibv_cq* completions, const DcLink& link) {
  auto made = std::make_unique<DcTarget>();
  made->link_ = link;
  if (auto queues = made->make_queues(device, domain, completions); !queues) return queues.error();
  auto receives = ReceiveQueue::create(
      device, {.shared = made->shared_queue_.get(), .connection_id = dc_target_id},
      device.settings().srq_depth);
  if (!receives) return receives.error();
  made->receives_ = std::move(*receives);
  const auto started =
      take_steps(made->target_.get(), link, device,
                 {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
                  {IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER}});
  if (!started) return started.error();
  return made;
}

Result<void> DcTarget::make_queues(const Device& device, ibv_pd* domain, ibv_cq* completions) {
  ibv_srq_init_attr sizes{};
  sizes.attr.max_wr = device.settings().srq_depth;
  sizes.attr.max_sge = 1;
  shared_queue_.reset(::ibv_create_srq(domain, &sizes));
  if (!shared_queue_) return device.failure(errno, "a shared receive queue");

  ibv_qp_init_attr_ex attributes{};
  attributes.qp_context = reinterpret_cast<void*>(std::uintptr_t{dc_target_id});
  attributes.send_cq = attributes.recv_cq = completions;
  attributes.srq = shared_queue_.get();
  attributes.qp_type = IBV_QPT_DRIVER;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  // libmlx5 would take a target off a parent domain's users without ever having added it.
  attributes.pd = device.domain();
  mlx5dv_qp_init_attr mlx5{};
  mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
  mlx5.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  mlx5.dc_init_attr.dct_access_key = key_ = random_in<std::uint64_t>(1);
  if (!device.settings().scatter_to_cqe) {
    mlx5.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    mlx5.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  }
  target_.reset(::mlx5dv_create_qp(device.context(), &attributes, &mlx5));
  if (!target_) return device.failure(errno, "a DC target");
  return {};
}

DcAddress DcTarget::admit_sender() {
  const std::lock_guard lock{names_mutex_};
  for (;;) {
    const std::uint32_t name = random_in(first_dc_name);
    if (names_.insert(name).second) return {key_, target_->qp_num, name};
  }
}

void DcTarget::forget_sender(const DcAddress& address) {
  const std::lock_guard lock{names_mutex_};
  names_.erase(address.name);
}

}  // namespace ulnet::rdma
