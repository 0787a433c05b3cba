#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>

#include "lnd_rdma/verbs/device.hpp"
#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

// Where a DC initiator sends.
struct DcRoute {
  ibv_ah* path = nullptr;
  DcAddress address{};
};

// What the connection manager has for a change to `state`, with our settings in place of its own.
Result<ibv_qp_attr> attributes_for(ibv_qp_state state, rdma_cm_id& id, const Device& device,
                                   int& mask);

// A reliable connected queue pair that rdma_cm knows only by its number, or a DC initiator.
class QueuePair {
 public:
  struct Setup {
    ibv_pd* domain = nullptr;
    ibv_cq* completions = nullptr;
    ibv_srq* shared_receives = nullptr;
    unsigned queue_depth = 0;
    std::uint32_t connection_id = 0;  // Comes back as the qp_context of asynchronous events.
  };

  // The most work requests that each side of one will hold.
  static unsigned send_depth_for(const Device& device, unsigned queue_depth);
  static unsigned receive_depth_for(const Device& device, unsigned queue_depth);
  // Steps down until the device agrees.
  static Result<QueuePair> create(const Device& device, const Setup& setup);
  // A DC initiator with the limits of the device's other queue pairs.
  static Result<QueuePair> create_initiator(const Device& device, ibv_pd* domain,
                                            ibv_cq* completions);
  // What a DC connection has in place of a queue pair: an initiator's limits, and a number to show
  // to rdma_cm. Nothing can be posted to it.
  static QueuePair stand_in(const Device& device, std::uint32_t number);

  ibv_qp* handle() const { return queue_pair_.get(); }
  std::uint32_t number() const { return number_; }
  unsigned send_depth() const { return send_depth_; }
  unsigned max_inline() const { return max_inline_; }
  unsigned max_gather() const { return max_gather_; }

  // With the attributes that the connection manager has for that state.
  Result<void> move_to(ibv_qp_state state, rdma_cm_id& id, const Device& device);
  // Enhanced connection establishment (ECE), by which two devices of one vendor agree on options
  // such as selective repeat. The peer's take effect with the next change of state, and what the
  // device then has goes out with our request or accept.
  void adopt_options(rdma_cm_id& id);
  void offer_options(rdma_cm_id& id);
  // Stops all access to memory, and flushes what is posted. False if the device is gone.
  bool move_to_error();
  // For a DC initiator: where its later requests go. They can be SENDs and RDMA writes.
  void aim(const DcRoute& route) { route_ = &route; }
  // Returns an errno.
  int post(ibv_send_wr& first) {
    if (extended_ != nullptr) return post_extended(first);
    ibv_send_wr* bad = nullptr;
    return dynamic_ != nullptr ? post_dynamic(first) : ::ibv_post_send(handle(), &first, &bad);
  }
  // Posts one SEND of one entry, with none of the lists that post() needs on mlx5.
  [[gnu::always_inline]] int send(std::uint64_t id, ibv_sge entry, unsigned flags) {
    ibv_qp_ex* const queue_pair = extended_;
    if (queue_pair == nullptr) {
      return dynamic_ != nullptr ? send_dynamic(id, entry, flags) : send_classic(id, entry, flags);
    }
    ::ibv_wr_start(queue_pair);
    queue_pair->wr_id = id;
    queue_pair->wr_flags = flags & ~IBV_SEND_INLINE;
    ::ibv_wr_send(queue_pair);
    if ((flags & IBV_SEND_INLINE) != 0) {
      ::ibv_wr_set_inline_data(queue_pair, reinterpret_cast<void*>(entry.addr), entry.length);
    } else {
      ::ibv_wr_set_sge(queue_pair, entry.lkey, entry.addr, entry.length);
    }
    return ::ibv_wr_complete(queue_pair);
  }
  void destroy() { queue_pair_.reset(); }

 private:
  bool try_create(const Device& device, const Setup& setup, ibv_qp_cap wanted);
  [[gnu::noinline]] int send_classic(std::uint64_t id, ibv_sge entry, unsigned flags);
  int post_extended(const ibv_send_wr& first);
  [[gnu::noinline]] int send_dynamic(std::uint64_t id, ibv_sge entry, unsigned flags);
  [[gnu::noinline]] int post_dynamic(const ibv_send_wr& first);
  void address_request() const {
    ::mlx5dv_wr_set_dc_addr(addresser_, route_->path, route_->address.target, route_->address.key);
  }

  Owned<ibv_qp> queue_pair_;
  ibv_qp_ex* extended_ = nullptr;
  std::uint32_t number_ = 0;
  unsigned send_depth_ = 0, max_inline_ = 0, max_gather_ = 0;
  // These three are a DC initiator's, which has no `extended_`.
  ibv_qp_ex* dynamic_ = nullptr;
  mlx5dv_qp_ex* addresser_ = nullptr;
  const DcRoute* route_ = nullptr;
};

}  // namespace ulnet::rdma
