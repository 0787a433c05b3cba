// When a link's samples make it count as slow.
#include "lnet/peer/link_load.hpp"

#include <catch2/catch.hpp>

namespace ulnet::core {
namespace {

TEST_CASE("one pause of the host does not make a link slow, but a second slow operation does") {
  using std::chrono::microseconds, std::chrono::milliseconds;
  constexpr std::int64_t bytes = 64 << 10;
  LinkLoad load;
  TimePoint now{std::chrono::seconds{1}};
  for (int i = 0; i < 2; ++i) load.add_sample(bytes, microseconds{100}, now += microseconds{100});
  const std::int64_t usual_ns_per_kib = load.ns_per_kib();
  REQUIRE(usual_ns_per_kib > 0);

  now += milliseconds{40};
  for (int in_flight = 0; in_flight < 8; ++in_flight) load.add_sample(bytes, milliseconds{40}, now);
  CHECK(load.slowness(usual_ns_per_kib, now) == 1);

  load.add_sample(bytes, milliseconds{40}, now += milliseconds{40});
  CHECK(load.slowness(usual_ns_per_kib, now) == 400);
}

}  // namespace
}  // namespace ulnet::core
