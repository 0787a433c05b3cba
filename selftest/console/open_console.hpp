#pragma once

#include "selftest/console/console.hpp"

namespace ulnet::selftest {

// A console that can reach the nodes. It works through lnetd if lnetd runs, has a path to one of
// the nodes and agrees with the settings. Otherwise it starts a node of its own.
//
// With `may_stand_in`, that node takes the NID of a test node on this host which nothing serves.
// Without it, the console is to be the client of the nodes, and so must be another than they are.
Result<std::unique_ptr<Console>> open_console(const NodeSettings& settings,
                                              std::span<const ProcessId> nodes, bool may_stand_in);

}  // namespace ulnet::selftest
