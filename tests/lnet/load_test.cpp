// Load makes senders wait, and what is dropped all the same is logged.
#include "tests/lnet/scenario.hpp"

namespace ulnet::sim {
namespace {

TEST_CASE_METHOD(Scenario,
                 "bursts of GETs beyond a peer's limit are all served, both ways at once") {
  Host& a = add({"10.0.0.1@tcp"});
  Host& b = add({"10.0.0.2@tcp"});
  struct : EventHandler {
    void on_event(const Event& event) override {
      if (event.type == EventType::reply && event.status == Errc::ok) ++served;
    }
    int served = 0;
  } tally;
  constexpr int burst = 40'000;
  for (const auto& [from, to] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
    expect(to->node().worker().attach({.portal = 20}, {.accept_get = true, .handler = &tally}));
    for (int i = 0; i < burst; ++i) {
      expect(from->node().worker().get({.target = {to->nid()}, .portal = 20, .handler = &tally}));
    }
  }
  world.run_for(20s);
  CHECK(tally.served == 2 * burst);
  CHECK(a.counter("drop_count") + b.counter("drop_count") == 0);
  CHECK(peer_ni(a, b.nid()).credits.min > -2 * 16'384);
  cluster.stop_all();
}

TEST_CASE_METHOD(Scenario, "drops are logged with their cause, once in ten seconds") {
  Host& a = add({"10.0.0.1@tcp"});
  Host& b = add({"10.0.0.2@tcp"});
  test::Events results;
  const auto put_unmatched = [&](int count) {
    while (count-- > 0) {
      expect(a.node().worker().put({.target = {b.nid()}, .portal = 33, .handler = &results}));
    }
    world.run_for(11s);
  };
  put_unmatched(100);
  CHECK(logged("(portal 33, match bits 0x0, 0 bytes): no buffer takes it") == 1);
  put_unmatched(1);
  CHECK(logged("no buffer takes it; and 99 more") == 1);
  cluster.stop_all();
}

}  // namespace
}  // namespace ulnet::sim
