// The driver for shared memory. Its settings are the tunables of an interface.
#pragma once

#include <ulnet/driver.hpp>

namespace ulnet {

// Serves `shm` nets, which join the processes of one network namespace.
[[gnu::visibility("default")]] std::shared_ptr<lnd::Driver> shm_driver();

}  // namespace ulnet
