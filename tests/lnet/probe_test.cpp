// What the tools that find faults ask of a node, and the states that they show.
#include "tests/lnet/routed.hpp"

namespace ulnet::sim {
namespace {

TEST_CASE_METHOD(Routed, "traffic keeps a router's net up when nobody pings it there") {
  change(server, &control::Settings::alive_router_check_interval, 0);
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  for (int minute = 0; minute < 5; ++minute) {
    REQUIRE(send(client, server, 1) == 1);
    world.run_for(1min);
    CHECK(why_down(0).empty());
  }
}

TEST_CASE_METHOD(Scenario, "a local NI does not mend in a second in which it has failed") {
  Host& host = add({"10.0.0.1@tcp"});
  Host& peer = add({"10.0.0.2@tcp"});
  REQUIRE(send(host, peer, 1) == 1);
  const auto health = [&] { return host.control().interfaces().at(1).health; };
  expect(host.control().add_fault_rule({.rate = 1, .health_errors = {lnd::Health::local_error}}));
  expect(host.control().set_local_health(host.nid(), 900));
  world.run_for(900ms);
  REQUIRE(send(host, peer, 1) == 0);
  REQUIRE(health() == 800);
  world.run_for(500ms);
  CHECK(health() == 800);
  world.run_for(2s);
  CHECK(health() == 1000);
}

}  // namespace
}  // namespace ulnet::sim
