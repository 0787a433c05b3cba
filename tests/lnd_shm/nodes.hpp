// Nodes that the test's thread drives.
#pragma once

#include <unistd.h>

#include <mutex>

#include <ulnet/lnd/driver.hpp>
#include <ulnet/shm.hpp>

#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::shm::test {

using namespace std::chrono_literals;
using namespace ulnet::test;
using TunableValues = std::map<std::string, std::string>;

inline constexpr std::uint32_t test_portal = 9;

// The PID keeps two runs in one network namespace apart.
inline Nid shm_nid(std::uint32_t number) {
  return {{NetType::shm, 8}, static_cast<std::uint32_t>(::getpid()) * 16 + number};
}

// It takes PUTs and GETs into `memory`.
struct TestNode {
  explicit TestNode(const Nid& own, const TunableValues& tunables = {}) : nid(own) {
    must(node->add_interface({.nid = own, .tunables = tunables}));
    offer(test_portal, {memory.data(), memory.size()});
  }

  void offer(std::uint32_t portal, const Fragment& room) {
    must(node->worker().attach({.portal = portal}, {.fragments = {&room, 1},
                                                    .accept_put = true,
                                                    .accept_get = true,
                                                    .remote_offset = true,
                                                    .handler = &arrivals}));
  }
  void start_put(const ProcessId& to, const Fragment& data, std::uint32_t portal = test_portal) {
    must(node->worker().put({.target = to,
                             .portal = portal,
                             .fragments = {&data, 1},
                             .ack = true,
                             .timeout = 60s,
                             .handler = &results}));
  }
  // A PUT of the first bytes of `memory`, to its end.
  Errc put(TestNode& to, std::size_t size_bytes = 8) {
    const std::size_t before = results.size();
    start_put({to.nid}, {memory.data(), size_bytes});
    run_with(to, [&] { return results.size() != before; });
    return results.all.back().status;
  }
  template <class Done>
  void run_with(TestNode& other, Done done) {
    drive_until({&node->worker(), &other.node->worker()}, done);
  }

  InterfaceStatistics interface() const { return node->statistics().interfaces.at(1); }
  std::uint64_t counter(const std::string& name) const { return interface().counters.at(name); }
  bool logged(std::string_view text) {
    const std::lock_guard lock{mutex};
    return log.find(text) != log.npos;
  }

  Nid nid;
  Bytes memory = Bytes(max_message_bytes);
  Events arrivals{}, results{};
  std::mutex mutex{};
  std::string log{};
  std::unique_ptr<Node> node = must(Node::create({.drivers = {shm_driver()},
                                                  .own_threads = false,
                                                  .log = [this](LogLevel, std::string_view text) {
                                                    const std::lock_guard lock{mutex};
                                                    log.append(text) += '\n';
                                                  }}));
};

}  // namespace ulnet::shm::test
