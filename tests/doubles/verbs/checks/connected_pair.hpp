#pragma once

#include <algorithm>
#include <catch2/catch.hpp>

#include "raw_endpoint.hpp"
#include "testbed.hpp"

namespace verbs_test {

struct Pair {
  static constexpr uint16_t port = 18987;

  explicit Pair(const std::string& profile)
      : bed(profile), client(bed.address(0)), server(bed.address(1)) {
    server.listen(port);
  }

  void connect() {
    client.prepare(bed.address(1), port);
    client.connect();
    server.await_request();
    server.accept();
    REQUIRE(client.await_event().type == RDMA_CM_EVENT_ESTABLISHED);
    REQUIRE(server.await_event().type == RDMA_CM_EVENT_ESTABLISHED);
  }

  Testbed bed;
  RawEndpoint client;
  RawEndpoint server;
};

inline void fill(std::span<std::byte> bytes, int value) {
  std::fill(bytes.begin(), bytes.end(), static_cast<std::byte>(value));
}

inline bool holds(std::span<const std::byte> bytes, int value) {
  return std::all_of(bytes.begin(), bytes.end(),
                     [&](std::byte held) { return held == static_cast<std::byte>(value); });
}

}  // namespace verbs_test
