// A console's requests to many nodes at once. Each call blocks until all have answered
// or the time is up, and returns the answers in the order of the requests.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "selftest/console/console.hpp"
#include "selftest/wire/control.hpp"

namespace ulnet::selftest {

struct ControlRequest {
  ProcessId node;
  control::Request request;
};

struct LstRequest {
  ProcessId node;
  lst::Body body;
  std::vector<std::byte> bulk{};
};

// One to the console's own node does not cross the network.
std::vector<Result<std::string>> ask_control(Console& console,
                                             std::span<const ControlRequest> requests,
                                             Duration timeout);

// A reply that is present has the request's reply type.
std::vector<Result<lst::Message>> ask_lst(Console& console, std::span<const LstRequest> requests,
                                          Duration timeout,
                                          std::uint32_t features = lst::known_features);

// The reply has a peer for each node.
Result<relay::Reply> look_up(Console& console, std::span<const ProcessId> nodes);
// Every NID that the console knows the nodes to have, and its own.
Result<std::vector<std::string>> all_nids_of(Console& console, std::span<const ProcessId> nodes);
// Makes the console's own node answer these nodes' tests.
Result<void> serve_as_test_node(Console& console, std::span<const ProcessId> nodes);

// Of any framework reply.
std::uint32_t status_of(const lst::Message& reply);
lst::SessionId session_of(const lst::Message& reply);

// A session id that this console has not used. Fails for a NID that lst cannot express.
Result<lst::SessionId> new_session_id(const Console& console);

}  // namespace ulnet::selftest
