#pragma once

#include <cstdint>
#include <memory>
#include <random>

#include <ulnet/node.hpp>

#include "selftest/rpc/clock.hpp"
#include "selftest/rpc/gate.hpp"
#include "selftest/rpc/memory_budget.hpp"
#include "selftest/wire/lst.hpp"

namespace ulnet::selftest {

// Sends the bulk of one client's RPCs through one router, which a survey is measuring.
struct Detour {
  Nid client, gateway;
};

// What the parts of one node's selftest share. They all run on the node's first worker.
//
// A part that has handed memory to the node has stop() and idle(). It may be destroyed only once
// it is idle, and not from one of its own events.
class Context {
 public:
  Context(Node& node, std::uint64_t max_memory_bytes)
      : node(node), worker(node.worker()), memory(max_memory_bytes) {}

  // 48 bits. Starting at random keeps apart the ids of other nodes, and of an earlier process.
  std::uint64_t fresh_id() { return ++last_id_ & 0xffff'ffff'ffff; }
  bool is_routed(const ProcessId& peer) const {
    const auto distance = node.distance(peer.nid);
    return distance && *distance > 1;
  }

  Node& node;
  Worker& worker;
  MemoryBudget memory;
  lst::RpcCounters counters;
  Gate gate;
  std::weak_ptr<const Detour> detour;  // A job owns it.

 private:
  std::uint64_t last_id_ = std::uint64_t{std::random_device{}()} << 16;
};

}  // namespace ulnet::selftest
