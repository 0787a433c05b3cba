// A node's counters in Prometheus's text format.
#pragma once

#include <string>

#include <ulnet/node.hpp>

namespace ulnet::admin {

std::string prometheus_metrics(Node& node);

}  // namespace ulnet::admin
