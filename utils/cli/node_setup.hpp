// What lnetd and a lone ulnetctl do alike to make a node.
#pragma once

#include <ulnet/admin.hpp>

#include "lnet/admin/commands.hpp"

namespace ulnet::cli {

// TCP, shared memory, and RDMA where its module loads. Returns why it did not, if so.
Result<void> add_drivers(NodeOptions& options);

// From --port and --rdma-port.
Result<AdminOptions> port_overrides(const admin::OptionValues& options);

}  // namespace ulnet::cli
