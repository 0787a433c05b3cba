// What `ulnetctl doctor` says of shared memory.
#pragma once

#include <ulnet/lnd/driver.hpp>

#include "lnd_shm/settings.hpp"

namespace ulnet::shm {

// The value of the property `one_copy`: "on", "off", or "unavailable" with the kernel's reason.
std::string one_copy_state(bool wanted);
// Says how bulk travels. Shared buffers are no fault, since they only cost time.
lnd::Finding examine_bulk(const std::string& one_copy_state, std::uint64_t refusals);

// Looks at who has the peer's NID, and never asks that process for a link.
std::vector<lnd::Finding> examine_listener(const Settings& settings, const lnd::SilentPeer& peer);

}  // namespace ulnet::shm
