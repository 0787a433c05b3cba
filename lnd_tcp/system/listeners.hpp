// Which ports other processes of this host listen on.
#pragma once

#include <ulnet/nid.hpp>

namespace ulnet::tcp {

// Whether any socket of the network namespace, the kernel's own included, listens on that port of
// the NID's address. It asks Linux, so the listener sees no connection. False without /proc.
bool has_listener(const Nid& nid, std::uint16_t port);

}  // namespace ulnet::tcp
