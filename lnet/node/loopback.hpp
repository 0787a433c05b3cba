#pragma once

#include <ulnet/lnd/driver.hpp>

namespace ulnet::core {

// Serves 0@lo, and with it every message that a node sends to one of its own NIDs.
std::shared_ptr<lnd::Driver> loopback_driver();

}  // namespace ulnet::core
