// The changes of state that the InfiniBand specification allows a reliable connected queue pair.
// The verbs double and the provider rig both hold programs to them.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <optional>

namespace verbs_test {

// The attributes that a change needs, and those that it also allows, as in ibv_modify_qp(3).
struct Transition {
  ibv_qp_state from, to;
  unsigned required, optional;

  bool takes(unsigned mask) const { return (mask & ~(optional | IBV_QP_STATE)) == required; }
};

// Null if there is no such change.
inline std::optional<Transition> find_transition(ibv_qp_state from, ibv_qp_state to) {
  constexpr unsigned for_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  constexpr unsigned while_sending = IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS |
                                     IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
  static constexpr Transition transitions[] = {
      {IBV_QPS_RESET, IBV_QPS_INIT, for_init, 0},
      {IBV_QPS_INIT, IBV_QPS_INIT, 0, for_init},
      {IBV_QPS_INIT, IBV_QPS_RTR,
       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER,
       IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
      {IBV_QPS_RTR, IBV_QPS_RTS,
       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
           IBV_QP_MAX_QP_RD_ATOMIC,
       while_sending},
      {IBV_QPS_RTS, IBV_QPS_RTS, 0, while_sending},
  };
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Transition{from, to, 0, 0};
  const auto* found = std::ranges::find_if(
      transitions, [&](const Transition& each) { return each.from == from && each.to == to; });
  return found != std::end(transitions) ? std::optional{*found} : std::nullopt;
}

}  // namespace verbs_test
