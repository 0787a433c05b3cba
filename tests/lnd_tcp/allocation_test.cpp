// A program of its own, since it replaces operator new.
#include <cstdlib>
#include <new>

#include "tests/lnd_tcp/sockets.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc{};
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace ulnet::tcp::test {
namespace {

TEST_CASE("nothing allocates in steady state") {
  const TunableValues values{{"engine", GENERATE(from_range(usable_engines()))}};
  TestNode server{loopback_nid(1), values}, client{loopback_nid(2), values};
  server.serve();
  server.events.reserve(10000);
  std::size_t pending = 0, failed = 0;
  OnEvent done{[&](const Event& event) {
    pending -= event.released ? 1 : 0;
    failed += event.status == Errc::ok ? 0 : 1;
  }};
  const auto traffic = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      for (const std::size_t size : {0, 8, 4096, 70000, 1 << 20}) {
        const Fragment fragment{client.memory.data(), size};
        Worker& worker = client.node->worker();
        pending += !!worker.put({.target = {server.own},
                                 .portal = test_portal,
                                 .fragments = {&fragment, 1},
                                 .ack = true,
                                 .handler = &done});
        pending += !!worker.get({.target = {server.own},
                                 .portal = test_portal,
                                 .fragments = {&fragment, 1},
                                 .handler = &done});
      }
      run_until({&client, &server}, [&] { return pending == 0; });
    }
  };
  traffic(1);
  run_until({&client, &server}, [&] { return client.counter("connections") == 3; });
  // Discovery takes its last step 50 ms after the peer's first answer.
  const auto discovered = std::chrono::steady_clock::now() + 100ms;
  run_until({&client, &server}, [&] { return std::chrono::steady_clock::now() > discovered; });
  traffic(20);
  const std::size_t before = allocations;
  traffic(50);
  const std::size_t after = allocations;
  CHECK(before > 0);
  CHECK(after == before);
  CHECK(failed == 0);
  CHECK(server.events.size() == 710);
}

}  // namespace
}  // namespace ulnet::tcp::test
