// Pings from a node that lasts for one command.
#pragma once

#include "lnet/admin/protocol.hpp"

namespace ulnet::ctl {

// For `ping` and `doctor` with NIDs. The node listens on no port.
Result<admin::Reply> execute_alone(admin::Request request);

}  // namespace ulnet::ctl
