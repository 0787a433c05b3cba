// A DC initiator that belongs to no node, and sends whatever a test likes to one target.
#pragma once

#include <infiniband/mlx5dv.h>

#include "lnd_rdma/verbs/owned.hpp"
#include "provider.hpp"

namespace verbs_test {

// On InfiniBand. Like any initiator, it is of no use after an error.
class RawInitiator {
 public:
  // It goes where the request `like` went.
  RawInitiator(const ::rig::Device& device, ::rig::WorkRequest like) : like_(std::move(like)) {
    ibv_device** const devices = ibv_get_device_list(nullptr);
    for (ibv_device** each = devices; *each != nullptr; ++each) {
      if (device.name() == ibv_get_device_name(*each)) context_.reset(ibv_open_device(*each));
    }
    ibv_free_device_list(devices);
    REQUIRE(context_ != nullptr);
    domain_.reset(ibv_alloc_pd(context_.get()));
    region_.reset(ibv_reg_mr(domain_.get(), memory_.data(), memory_.size(), 0));
    completions_.reset(ibv_create_cq(context_.get(), 4, nullptr, nullptr, 0));
    like_.dc_path.port_num = 1;
    path_.reset(ibv_create_ah(domain_.get(), &like_.dc_path));
    start_queue_pair();
  }

  // Sends so many zeros, or writes them where `like` wrote, with `name` as immediate data.
  ibv_wc_status send(uint32_t name, uint32_t size_bytes) { return run(false, name, size_bytes); }
  ibv_wc_status write(uint32_t name, uint32_t size_bytes) { return run(true, name, size_bytes); }

 private:
  template <class T>
  using Owned = ulnet::rdma::Owned<T>;

  void start_queue_pair() {
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {4, 0, 1, 0, 0};
    wanted.qp_type = IBV_QPT_DRIVER;
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    wanted.pd = domain_.get();
    wanted.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    mlx5dv_qp_init_attr mlx5{};
    mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
    mlx5.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
    queue_pair_.reset(mlx5dv_create_qp(context_.get(), &wanted, &mlx5));
    REQUIRE(queue_pair_ != nullptr);

    const auto move_to = [this](ibv_qp_state state, int mask) {
      ibv_qp_attr attributes{};
      attributes.qp_state = state;
      attributes.port_num = 1;
      attributes.path_mtu = IBV_MTU_4096;
      attributes.timeout = 14;
      attributes.rnr_retry = 7;
      REQUIRE(ibv_modify_qp(queue_pair_.get(), &attributes, IBV_QP_STATE | mask) == 0);
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    move_to(IBV_QPS_RTR, IBV_QP_PATH_MTU);
    move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
  }

  ibv_wc_status run(bool writes, uint32_t name, uint32_t size_bytes) {
    ibv_qp_ex* const queue_pair = ibv_qp_to_qp_ex(queue_pair_.get());
    ibv_wr_start(queue_pair);
    queue_pair->wr_flags = IBV_SEND_SIGNALED;
    if (writes) {
      ibv_wr_rdma_write_imm(queue_pair, like_.key, like_.remote_address, htobe32(name));
    } else {
      ibv_wr_send_imm(queue_pair, htobe32(name));
    }
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(queue_pair), path_.get(), like_.dc_target,
                          like_.dc_key);
    ibv_wr_set_sge(queue_pair, region_->lkey, reinterpret_cast<uint64_t>(memory_.data()),
                   size_bytes);
    REQUIRE(ibv_wr_complete(queue_pair) == 0);
    ibv_wc completion{};
    wait_until("a completion", [&] {
      ::rig::step();
      return ibv_poll_cq(completions_.get(), 1, &completion) == 1;
    });
    return completion.status;
  }

  ::rig::WorkRequest like_;
  Bytes memory_ = Bytes(8192);
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  Owned<ibv_mr> region_;
  Owned<ibv_cq> completions_;
  Owned<ibv_ah> path_;
  Owned<ibv_qp> queue_pair_;
};

}  // namespace verbs_test
