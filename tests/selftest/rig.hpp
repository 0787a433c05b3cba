// A served node and a console for it, on loopback TCP in one process.
#pragma once

#include <catch2/catch.hpp>
#include <random>

#include "selftest/console/cluster.hpp"
#include "selftest/console/local_node.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {

inline constexpr Duration test_patience = std::chrono::seconds{60};

inline std::uint16_t random_test_port() { return 15000 + std::random_device{}() % 17000; }

struct ServedNode {
  explicit ServedNode(std::uint16_t port, const ServiceOptions& options = {}) {
    REQUIRE(
        node->add_interface({.nid = id.nid, .tunables = {{"accept_port", std::to_string(port)}}}));
    service = *Service::start(*node, options);
  }

  ProcessId id{random_loopback_nid({NetType::tcp, 0})};
  std::unique_ptr<Node> node = *Node::create({.drivers = {tcp_driver()}, .wait = WaitMode::sleep});
  std::unique_ptr<Service> service;
};

inline std::unique_ptr<LocalNode> start_test_console(std::uint16_t port) {
  auto console = LocalNode::start(
      {.tunables = {{"accept_port", std::to_string(port)}}, .wait = WaitMode::sleep},
      random_loopback_nid({NetType::tcp, 0}));
  REQUIRE(console);
  return *std::move(console);
}

inline Result<RunResult> run_between(LocalNode& console, const ProcessId& client,
                                     const ProcessId& server, Workload workload) {
  Cluster cluster{console, test_patience};
  cluster.enrol(std::array{client, server});
  workload.timeout_seconds = to_seconds(test_patience);
  const Assignment assignment{client, {server}};
  return cluster.run(workload, {&assignment, 1});
}

}  // namespace ulnet::selftest
