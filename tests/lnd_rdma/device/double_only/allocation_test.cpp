#include <cstdlib>

#include "../rig.hpp"

namespace {
thread_local size_t allocations_of_thread = 0;
}

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations_of_thread;
  return std::malloc(size);
}
void* operator new(size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace verbs_test {
namespace {

// Runs 20 PUTs and 20 GETs at once, five times. Returns the allocations made meanwhile.
size_t allocations_in_traffic(Duo& duo, uint64_t bits, const Fragments& memory) {
  Tracker tracker;
  const size_t before = allocations_of_thread;
  for (unsigned posted = 40; posted <= 200; posted += 40) {
    for (int i = 0; i < 20; ++i) {
      (void)duo.a.worker().put({.target = {duo.b.nid()},
                                .portal = test_portal,
                                .match_bits = bits,
                                .fragments = memory,
                                .ack = true,
                                .handler = &tracker});
      (void)duo.a.worker().get({.target = {duo.b.nid()},
                                .portal = test_portal,
                                .match_bits = bits + 1,
                                .fragments = memory,
                                .handler = &tracker});
    }
    while (tracker.releases < posted) duo.turn();
  }
  const size_t made = allocations_of_thread - before;
  CHECK(tracker.result.status == Errc::ok);
  return made;
}

TEST_CASE("no send path allocates in steady state") {
  const std::string profile = GENERATE("mlx5", "no_windows");
  const std::string path = GENERATE("inline", "chain", "copy");
  Duo duo(profile, {{"send_path", path}});
  REQUIRE(allocations_of_thread != 0);
  uint64_t bits = 0;
  for (const size_t size : {40, 3000, 20000}) {
    // Without windows each sink is registered, and ibv_reg_mr allocates.
    if (size == 20000 && profile == "no_windows") continue;
    for (const size_t count : {1, 2, 40}) {
      for (const bool registered : {true, false}) {
        CAPTURE(profile, path, size, count, registered);
        const auto memory = [&](Station& at) {
          return scatter(registered ? at.pool_memory(2 * size + 1000)
                                    : at.unregistered_memory(2 * size + 1000),
                         size, count);
        };
        bits += 2;
        duo.attach(duo.b, bits, memory(duo.b), ulnet::unlimited);
        duo.attach(duo.b, bits + 1, memory(duo.b), ulnet::unlimited);
        const Fragments at_a = memory(duo.a);
        for (int warm_up = 0; warm_up < 3; ++warm_up) allocations_in_traffic(duo, bits, at_a);
        CHECK(allocations_in_traffic(duo, bits, at_a) == 0);
      }
    }
  }
}

}  // namespace
}  // namespace verbs_test
