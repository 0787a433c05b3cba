// What to tell somebody who asks for a net that the node has no driver for.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <string_view>

#include <ulnet/nid.hpp>

namespace ulnet::lnd {

// Follows "there is no driver for NET". Empty if there is nothing to add.
constexpr std::string_view missing_driver_advice(NetType type) {
  if (type == NetType::ofi) {
    return " (load the module ofi, as with 'drivers: [ofi]' in lnetd's configuration)";
  }
  if (type == NetType::efa || type == NetType::kfi) {
    return " (ulnet does not speak the protocol of the kernel's efa and kfi nets: reach them "
           "through "
           "a kernel router, or use an ofi net between ulnet nodes on that fabric)";
  }
  return {};
}

}  // namespace ulnet::lnd
