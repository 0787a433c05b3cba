// Owners for the C handles of libibverbs and librdmacm.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

namespace ulnet::rdma {

// Results are dropped: these fail only once the device is gone, and its objects with it.
// libibverbs then keeps their memory, and a completion queue keeps its channel open.
struct Destroy {
  void operator()(ibv_context* context) const { ::ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ::ibv_dealloc_pd(domain); }
  void operator()(ibv_td* domain) const { ::ibv_dealloc_td(domain); }
  void operator()(ibv_mr* region) const { ::ibv_dereg_mr(region); }
  void operator()(ibv_mw* window) const { ::ibv_dealloc_mw(window); }
  void operator()(ibv_ah* path) const { ::ibv_destroy_ah(path); }
  void operator()(ibv_comp_channel* channel) const {
    if (::ibv_destroy_comp_channel(channel) == EBUSY) ::close(channel->fd);
  }
  void operator()(ibv_cq* queue) const { ::ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const { ::ibv_destroy_srq(queue); }
  void operator()(ibv_qp* queue_pair) const { ::ibv_destroy_qp(queue_pair); }
  void operator()(rdma_event_channel* channel) const { ::rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { ::rdma_destroy_id(id); }
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

}  // namespace ulnet::rdma
