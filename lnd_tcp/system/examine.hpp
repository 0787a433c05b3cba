#pragma once

#include <ulnet/lnd/driver.hpp>

#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

// Finds out for `doctor` why a peer does not answer, by talking to its acceptor. It stops short of
// the HELLO, so that the peer never takes it for a restart of this node.
std::vector<lnd::Finding> examine_acceptor(const Nid& local, const Settings& settings,
                                           const lnd::SilentPeer& peer);

}  // namespace ulnet::tcp
