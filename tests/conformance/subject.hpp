// The conformance suite holds what every driver must do. To run it over a driver, define
// subjects() in a file of your own, and add
//   ulnet_conformance(NAME SOURCES that_file [LIBRARIES ...] [LABELS ...] [WRAPPER command...])
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <ulnet/ulnet.hpp>

namespace ulnet::conformance {

// Made anew for each test.
struct Setup {
  std::shared_ptr<void> keep_alive{};     // Outlives the driver and the nodes.
  std::shared_ptr<lnd::Driver> driver{};  // Null: one node talks to itself over 0@lo.
  // The initiator's and the target's. Each must be able to reach the other.
  std::array<InterfaceConfig, 2> interfaces{};
  // The target may be another process, which calls prepare() for a driver and is given the config.
  bool spans_processes = false;
  std::function<void()> verify{};  // Called once the nodes are gone.
};

struct Subject {
  std::string name;
  std::function<Setup()> prepare;
};

std::vector<Subject> subjects();

}  // namespace ulnet::conformance
