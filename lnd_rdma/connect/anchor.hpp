// The rdma_cm id that ties an interface to its address, and so to its device.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

#include "lnd_rdma/shared.hpp"

namespace ulnet::rdma {

// Bound to the service port if the interface listens, but not yet listening.
Result<Owned<rdma_cm_id>> bind_anchor(rdma_event_channel& channel, const Shared& shared);

sockaddr_in socket_address(in_addr address, std::uint16_t port);
std::string to_text(const sockaddr_in& address);
// Returns an errno.
int bind_to(rdma_cm_id& cm_id, in_addr address, std::uint16_t port);

}  // namespace ulnet::rdma
