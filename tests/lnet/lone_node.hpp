// One node that talks to itself, for what needs no driver.
#pragma once

#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::test {

using namespace std::chrono_literals;

struct LoneNode {
  static constexpr std::uint32_t portal = 7;

  Fragment part(std::size_t offset, std::size_t size) { return {&inbox[offset], size}; }

  BufferId attach(MatchEntry entry, MemoryDescriptor descriptor, std::size_t size = 100) {
    const Fragment fragment = part(0, size);
    entry.portal = portal;
    descriptor.fragments = {&fragment, 1};
    descriptor.handler = &arrivals;
    return must(worker.attach(entry, descriptor));
  }

  void start_put(std::size_t size, PutRequest request = {}) {
    const Fragment fragment{data.data(), size};
    request.target = {Nid::loopback()};
    request.portal = portal;
    request.fragments = {&fragment, 1};
    request.handler = &results;
    must(worker.put(request));
  }

  // Whether a buffer took it.
  bool put(std::size_t size, const PutRequest& request = {}) {
    const std::size_t before = arrivals.size();
    start_put(size, request);
    settle();
    return arrivals.size() > before;
  }

  void settle() {
    while (worker.progress()) {
    }
  }

  Bytes data = pattern(1000, 1), inbox = Bytes(1000);
  Events arrivals, results;
  std::unique_ptr<Node> node = must(Node::create({.own_threads = false}));
  Worker& worker = node->worker();
};

}  // namespace ulnet::test
