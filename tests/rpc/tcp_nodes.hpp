// Nodes with real threads and sockets, on loopback addresses of this process's own.
#pragma once

#include <unistd.h>

#include "tests/support/events.hpp"

namespace ulnet::test {

inline Nid tcp_nid(std::uint32_t host) {
  return {Net{NetType::tcp, 0}, 127U << 24 | 77U << 16 | (::getpid() % 16000) << 2 | host};
}

inline std::unique_ptr<Node> tcp_node(std::uint32_t host, NodeOptions options = {}) {
  options.drivers = {tcp_driver()};
  auto node = must(Node::create(std::move(options)));
  must(node->add_interface({.nid = tcp_nid(host), .tunables = {{"accept_port", "19877"}}}));
  return node;
}

}  // namespace ulnet::test
