// Two nodes on the driver under test, which the test's thread drives.
#pragma once

#include <deque>

#include "tests/conformance/subject.hpp"
#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

// Runs the rest of the test case once for each subject.
#define FOR_EACH_SUBJECT(subject)                                     \
  const auto subject = GENERATE(from_range(conformance::subjects())); \
  INFO("over " << (subject).name)

namespace ulnet::conformance {

using namespace std::chrono_literals;
using namespace test;

inline constexpr std::uint32_t test_portal = 9;

std::unique_ptr<Node> make_node(const Setup& setup, std::size_t side, NodeOptions options);

class Pair {
 public:
  explicit Pair(const Subject& subject, const NodeOptions& options = {.own_threads = false});
  ~Pair();

  bool is_loopback() const { return !setup_.driver; }
  Node& initiator() { return *initiator_; }
  Node& target() { return is_loopback() ? *initiator_ : *target_; }
  ProcessId id(std::size_t side) const {
    return {is_loopback() ? Nid::loopback() : setup_.interfaces[side].nid};
  }
  ProcessId target_id() const { return id(1); }
  void stop_initiator() { initiator_.reset(); }
  void stop_target() { target_.reset(); }
  void start_target() { target_ = make_node(setup_, 1, options_); }

  // Unregistered memory that outlives the nodes.
  Scattered& memory(std::size_t size, std::size_t fragments = 1);
  Scattered& data(std::size_t size, std::uint64_t seed, std::size_t fragments = 1);
  // A recorder that outlives them too.
  Events& events() { return events_.emplace_back(); }

  template <class Done>
  void run_until(Done done) {
    std::vector<Worker*> workers;
    for (const auto* node : {&initiator_, &target_}) {
      if (*node) workers.push_back(&(*node)->worker());
    }
    drive_until(workers, done);
  }

  // These fill in the target, portal and handler. The first two wait for the release.
  Event put(PutRequest request);
  Event get(GetRequest request);
  Events& start_put(PutRequest request);
  Events& start_get(GetRequest request);
  Events& attach(MatchEntry entry, MemoryDescriptor descriptor);

  std::uint64_t target_counter(const std::string& name) {
    return target().statistics().counters.at(name);
  }

 private:
  Setup setup_;
  NodeOptions options_;
  std::deque<Bytes> rooms_;
  std::deque<Scattered> memory_;
  std::deque<Events> events_;
  std::unique_ptr<Node> initiator_, target_;
};

}  // namespace ulnet::conformance
