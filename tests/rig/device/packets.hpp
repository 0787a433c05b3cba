// What the two ends of a reliable or dynamic connection say to each other. A whole message is one
// packet.
#pragma once

#include "tests/rig/device/objects.hpp"

namespace rig {

struct Request {
  std::uint64_t ticket;
  std::uint32_t source_adapter, source;
  std::uint32_t destination_adapter, destination;
  std::uint32_t psn;
  ibv_wr_opcode opcode;
  bool solicited;
  std::uint32_t size_bytes;
  std::uint64_t remote_address;
  std::uint32_t key;
  std::uint32_t immediate;
  bool dynamic;  // From a DC initiator.
  std::uint64_t dc_key;
};

struct Answer {
  std::uint64_t ticket = 0;
  std::uint32_t requester = 0;
  // IBV_WC_RETRY_EXC_ERR stands for silence, and IBV_WC_RNR_RETRY_EXC_ERR for one RNR NAK.
  ibv_wc_status status = IBV_WC_SUCCESS;
  std::uint8_t rnr_timer = 0;
};

inline constexpr std::uint32_t psn_mask = 0xff'ffff;

inline bool is_send(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
}

inline bool is_write(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

// A DC initiator's peer is that of its oldest pending request.
inline std::uint32_t peer_number(const QueuePair& queue_pair) {
  return queue_pair.dc_role() == DcRole::initiator ? queue_pair.pending.front().dc_target
                                                   : queue_pair.attributes.dest_qp_num;
}

// The index of the adapter that the peer's address vector names. It need not exist.
inline std::uint32_t peer_adapter(const QueuePair& queue_pair) {
  const ibv_ah_attr& path = queue_pair.dc_role() == DcRole::initiator
                                ? queue_pair.pending.front().dc_path
                                : queue_pair.attributes.ah_attr;
  if (!queue_pair.context->adapter->model->ethernet) return path.dlid - 1U;
  const auto address = load<std::uint32_t>(std::as_bytes(std::span{path.grh.dgid.raw}.last(4)));
  return (be32toh(address) - Adapter::first_network) >> 8;
}

inline QueuePair* find_queue_pair(Contexts& contexts, std::uint32_t number) {
  for (auto& [fd, context] : contexts) {
    const auto found = context.queue_pairs.find(number);
    if (found != context.queue_pairs.end()) return &found->second;
  }
  return nullptr;
}

}  // namespace rig
