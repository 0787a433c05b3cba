// Nodes on an ofi net of loopback addresses, which the test's thread drives.
#pragma once

#include <unistd.h>

#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::test {

inline constexpr std::uint32_t test_portal = 9;

inline std::map<std::string, std::string> ofi_tunables() {
  const char* provider = std::getenv("ULNET_OFI_PROVIDER");
  return {{"provider", provider != nullptr ? provider : "tcp"}, {"accept_port", "15986"}};
}

// The subnet is this process's own, so that several may run at once.
inline Nid ofi_nid(std::uint32_t host) {
  const auto subnet = static_cast<std::uint32_t>(::getpid()) % 0x4000 + 0x8000;
  return {{NetType::ofi, 0}, 127U << 24 | subnet << 8 | host};
}

struct OfiNode {
  explicit OfiNode(std::uint32_t host, std::map<std::string, std::string> tunables = {})
      : id{ofi_nid(host)},
        node(must(Node::create({.drivers = {must(load_driver("ofi"))}, .own_threads = false}))),
        worker(node->worker()) {
    tunables.merge(ofi_tunables());
    must(node->add_interface({.nid = id.nid, .tunables = tunables}));
  }

  std::uint64_t counter(const std::string& name) const {
    return node->statistics().interfaces.at(1).counters.at(name);
  }

  ProcessId id;
  std::unique_ptr<Node> node;
  Worker& worker;
};

}  // namespace ulnet::test
