#pragma once

#include "selftest/node/control_server.hpp"
#include "selftest/node/session_server.hpp"
#include "selftest/node/test_server.hpp"
#include "selftest/service.hpp"

namespace ulnet::selftest {

// All that a node does in a selftest. Only the node's first worker may call it.
class Agent {
 public:
  Agent(Node& node, const ServiceOptions& options)
      : context_(node, options.max_memory_bytes),
        tests_(context_),
        sessions_(context_, options.session_timeout),
        control_(context_) {}

  // Starts to answer other nodes. Until then only a console on this one can use it.
  Result<void> open() {
    if (std::exchange(opened_, true)) return {};
    if (auto opened = tests_.open(); !opened) return opened;
    if (auto opened = sessions_.open(); !opened) return opened;
    return control_.open();
  }

  Context& context() { return context_; }
  ControlServer& control() { return control_; }

  void stop() {
    tests_.stop();
    sessions_.stop();
    control_.stop();
  }
  bool idle() const { return tests_.idle() && sessions_.idle() && control_.idle(); }

 private:
  Context context_;
  TestServer tests_;
  SessionServer sessions_;
  ControlServer control_;
  bool opened_ = false;
};

}  // namespace ulnet::selftest
