// The Prometheus series of a node's RPC clients and services.
#pragma once

#include <ulnet/rpc_monitor.hpp>

#include "lnet/admin/exposition.hpp"

namespace ulnet::admin {

void add_rpc_metrics(Exposition& out, Node& node);

}  // namespace ulnet::admin
