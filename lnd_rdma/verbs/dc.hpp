// The verbs objects of mlx5's dynamically connected transport (DC). All of a worker's DC peers send
// to its one target (DCT), and it sends to them through a few initiators (DCIs).
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "lnd_rdma/verbs/queue_pair.hpp"
#include "lnd_rdma/verbs/receive_queue.hpp"

namespace ulnet::rdma {

// What a reliable queue pair takes from its own path, but a target and its initiators fix for all
// of their peers.
struct DcLink {
  // From a connection whose request or answer has come.
  static Result<DcLink> of(rdma_cm_id& id, const Device& device);

  // Takes a new initiator to the state in which it sends.
  Result<void> start_initiator(QueuePair& initiator, const Device& device) const;

  std::uint16_t pkey_index = 0;
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint8_t ack_timeout = 0;
  ibv_ah_attr own_end{};  // Of a path; it names no peer.
};

// The path to the peer of a connection whose request or answer has come.
Result<Owned<ibv_ah>> make_dc_path(rdma_cm_id& id, const Device& device);

// A number for a connection that has no queue pair. The peer's kernel takes two connections with
// the same device and number for one that is stale, and ends it; so the target's will not do.
std::uint32_t invent_queue_pair_number();

class DcTarget {
 public:
  // Fails if the device cannot make a target and an initiator.
  static Result<void> try_on(const Device& device, ibv_cq* completions);
  // `domain` is the worker's. The completion queue must have room for all receive buffers.
  static Result<std::unique_ptr<DcTarget>> create(const Device& device, ibv_pd* domain,
                                                  ibv_cq* completions, const DcLink& link);

  const DcLink& link() const { return link_; }
  ReceiveQueue& receives() const { return *receives_; }

  // Any thread may call these two. The address has a name that no other peer has, or is shown.
  DcAddress admit_sender();
  void forget_sender(const DcAddress& address);

 private:
  Result<void> make_queues(const Device& device, ibv_pd* domain, ibv_cq* completions);

  DcLink link_;
  std::uint64_t key_ = 0;
  std::mutex names_mutex_;
  std::unordered_set<std::uint32_t> names_;
  // Destroyed bottom up.
  std::unique_ptr<ReceiveQueue> receives_;
  Owned<ibv_srq> shared_queue_;
  Owned<ibv_qp> target_;
};

}  // namespace ulnet::rdma
