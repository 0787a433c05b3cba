// The commands of /dev/infiniband/rdma_cm. Refusing RDMA_PS_IB keeps librdmacm to the older ones.
#pragma once

#include "tests/rig/kernel/handshake.hpp"

namespace rig {

class Ucma {
 public:
  Ucma(std::vector<Adapter>& adapters, ConnectionIds& ids, Handshake& handshake)
      : adapters_(adapters), ids_(ids), handshake_(handshake) {}

  // A request for an event is refused with EAGAIN if there is none.
  void run(int channel, std::span<const std::byte> bytes);
  void close_channel(int channel);
  void remove_device(const Adapter& adapter);

 private:
  ConnectionId& live_id(std::uint32_t handle);
  void destroy(std::uint32_t handle);
  void bind(ConnectionId& id, Endpoint wanted);
  void resolve_address(const rdma_ucm_resolve_ip& command);
  void accept(const rdma_ucm_accept& command);
  void set_option(const rdma_ucm_set_option& command);
  rdma_ucm_query_route_resp route_of(const ConnectionId& id) const;
  ib_uverbs_qp_attr attributes_for(const ConnectionId& id, std::uint32_t state) const;

  std::vector<Adapter>& adapters_;
  ConnectionIds& ids_;
  Handshake& handshake_;
};

}  // namespace rig
