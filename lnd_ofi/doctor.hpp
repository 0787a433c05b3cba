// The driver's part of `ulnetctl doctor`.
#pragma once

#include <ulnet/lnd/driver.hpp>

#include "lnd_ofi/settings.hpp"

namespace ulnet::ofi {

std::vector<lnd::Finding> examine_interface(const InterfaceStatistics& reported);
std::vector<lnd::Finding> examine_silent_peer(const Settings& settings,
                                              const lnd::SilentPeer& peer);

}  // namespace ulnet::ofi
