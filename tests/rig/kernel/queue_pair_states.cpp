#include "tests/rig/kernel/queue_pair_states.hpp"

#include "tests/doubles/verbs/support/queue_pair_transitions.hpp"
#include "tests/rig/device/packets.hpp"

namespace rig {
namespace {

// Linux's mlx5 driver has rules of its own for DC. A target goes no further than RTR, and not back.
bool allows_dc(const QueuePair& queue_pair, ibv_qp_state to, unsigned mask) {
  constexpr unsigned place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  static const std::vector<verbs_test::Transition> of_target{
      {IBV_QPS_RESET, IBV_QPS_INIT, place | IBV_QP_ACCESS_FLAGS, 0},
      {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0}};
  static const std::vector<verbs_test::Transition> of_initiator{
      {IBV_QPS_RESET, IBV_QPS_INIT, place, 0},
      {IBV_QPS_INIT, IBV_QPS_INIT, 0, place},
      {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
      {IBV_QPS_RTR, IBV_QPS_RTS,
       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
           IBV_QP_MAX_QP_RD_ATOMIC,
       IBV_QP_MIN_RNR_TIMER},
      {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_MIN_RNR_TIMER}};
  const bool initiator = queue_pair.dc_role() == DcRole::initiator;
  const ibv_qp_state from = queue_pair.state();
  if (initiator && (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))) {
    return mask == IBV_QP_STATE;
  }
  return std::ranges::any_of(initiator ? of_initiator : of_target, [&](const auto& each) {
    return each.from == from && each.to == to && each.takes(mask);
  });
}

bool allows(const QueuePair& queue_pair, ibv_qp_state to, unsigned mask) {
  if (queue_pair.dc_role() != DcRole::none) return allows_dc(queue_pair, to, mask);
  const auto change = verbs_test::find_transition(queue_pair.state(), to);
  const bool ends = to == IBV_QPS_RESET || to == IBV_QPS_ERR;
  return change && (change->takes(mask) || (queue_pair.type != IBV_QPT_RC && !ends));
}

ibv_ah_attr to_address_vector(const ib_uverbs_qp_dest& path) {
  return {.grh = {.dgid = load<ibv_gid>(bytes_of(path.dgid)),
                  .flow_label = path.flow_label,
                  .sgid_index = path.sgid_index,
                  .hop_limit = path.hop_limit,
                  .traffic_class = path.traffic_class},
          .dlid = path.dlid,
          .sl = path.sl,
          .src_path_bits = path.src_path_bits,
          .static_rate = path.static_rate,
          .is_global = path.is_global,
          .port_num = path.port_num};
}

}  // namespace

ibv_qp_attr modified_attributes(const QueuePair& queue_pair, const ib_uverbs_modify_qp& command) {
  ibv_qp_attr next = queue_pair.attributes;
  const auto has = [&](unsigned attribute) { return (command.attr_mask & attribute) != 0; };
  if (has(IBV_QP_STATE)) next.qp_state = static_cast<ibv_qp_state>(command.qp_state);
  require(allows(queue_pair, next.qp_state, command.attr_mask));
  if (next.qp_state == IBV_QPS_RESET) return {};

  if (has(IBV_QP_PORT)) require((next.port_num = command.port_num) == 1);
  if (has(IBV_QP_PKEY_INDEX)) require(command.pkey_index == 0);
  if (has(IBV_QP_AV)) {
    next.ah_attr = to_address_vector(command.dest);
    require(command.dest.port_num == 1);
    require(command.dest.is_global != 0 ? command.dest.sgid_index == 0
                                        : !queue_pair.context->adapter->model->ethernet);
  }
  if (has(IBV_QP_PATH_MTU)) {
    require(command.path_mtu >= IBV_MTU_256 && command.path_mtu <= IBV_MTU_4096);
    next.path_mtu = static_cast<ibv_mtu>(command.path_mtu);
  }
  if (has(IBV_QP_ACCESS_FLAGS)) next.qp_access_flags = command.qp_access_flags;
  if (has(IBV_QP_DEST_QPN)) next.dest_qp_num = command.dest_qp_num;
  if (has(IBV_QP_RQ_PSN)) next.rq_psn = command.rq_psn & psn_mask;
  if (has(IBV_QP_SQ_PSN)) next.sq_psn = command.sq_psn & psn_mask;
  if (has(IBV_QP_MAX_DEST_RD_ATOMIC)) next.max_dest_rd_atomic = command.max_dest_rd_atomic;
  if (has(IBV_QP_MAX_QP_RD_ATOMIC)) next.max_rd_atomic = command.max_rd_atomic;
  if (has(IBV_QP_MIN_RNR_TIMER)) require((next.min_rnr_timer = command.min_rnr_timer) < 32);
  if (has(IBV_QP_TIMEOUT)) require((next.timeout = command.timeout) < 32);
  if (has(IBV_QP_RETRY_CNT)) require((next.retry_cnt = command.retry_cnt) < 8);
  if (has(IBV_QP_RNR_RETRY)) require((next.rnr_retry = command.rnr_retry) < 8);
  return next;
}

ib_uverbs_query_qp_resp describe(const QueuePair& queue_pair) {
  const ibv_qp_attr& now = queue_pair.attributes;
  ib_uverbs_query_qp_resp answer{};
  std::ranges::copy(now.ah_attr.grh.dgid.raw, answer.dest.dgid);
  answer.dest.flow_label = now.ah_attr.grh.flow_label;
  answer.dest.hop_limit = now.ah_attr.grh.hop_limit;
  answer.dest.traffic_class = now.ah_attr.grh.traffic_class;
  answer.dest.dlid = now.ah_attr.dlid;
  answer.dest.sl = now.ah_attr.sl;
  answer.dest.is_global = now.ah_attr.is_global;
  answer.dest.port_num = answer.port_num = now.port_num;
  answer.max_send_wr = queue_pair.sizes.max_send_wr;
  answer.max_recv_wr = queue_pair.sizes.max_recv_wr;
  answer.max_send_sge = queue_pair.sizes.max_send_sge;
  answer.max_recv_sge = queue_pair.sizes.max_recv_sge;
  answer.max_inline_data = queue_pair.sizes.max_inline_data;
  answer.rq_psn = now.rq_psn;
  answer.sq_psn = now.sq_psn;
  answer.dest_qp_num = now.dest_qp_num;
  answer.qp_access_flags = now.qp_access_flags;
  answer.qp_state = answer.cur_qp_state = now.qp_state;
  answer.path_mtu = now.path_mtu;
  answer.max_rd_atomic = now.max_rd_atomic;
  answer.max_dest_rd_atomic = now.max_dest_rd_atomic;
  answer.min_rnr_timer = now.min_rnr_timer;
  answer.timeout = now.timeout;
  answer.retry_cnt = now.retry_cnt;
  answer.rnr_retry = now.rnr_retry;
  answer.sq_sig_all = queue_pair.signals_all;
  return answer;
}

}  // namespace rig
