// A snapshot of a node's counters. They are named, so that releases can add more; docs/library.md
// and each driver's page list them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <ulnet/nid.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

using Counters = std::map<std::string, std::uint64_t>;

struct InterfaceStatistics {
  Nid nid;
  Counters counters;  // The driver's.
  // What the driver found or chose: the data engine, the inline size granted.
  std::map<std::string, std::string> properties;
};

struct Statistics {
  // Those of `lnetctl stats show`, under its names, and `idle_poll_ns`: the time that workers
  // spent polling and found nothing.
  Counters counters;
  std::vector<InterfaceStatistics> interfaces;  // 0@lo first.
};

#pragma GCC visibility pop

}  // namespace ulnet
