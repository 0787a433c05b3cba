// What is lost beyond a router, where the sender cannot see it.
#include "lnet/node/node.hpp"
#include "tests/lnet/routed.hpp"

namespace ulnet::sim {
namespace {

TEST_CASE_METHOD(Routed, "traffic leaves a router whose far side falls silent, and returns") {
  const bool only_to_server = GENERATE(false, true);
  const auto set_silence = [&](bool silent) {
    only_to_server ? fabric.set_partition(first.nid(1), server.nid(), silent)
                   : fabric.set_cable(first.nid(1), silent ? Cable::silent : Cable::whole);
  };
  send(client, server, 2);
  set_silence(true);
  for (int i = 0; i < 20; ++i) traffic.start(client, server, {.get = i % 4 < 2});
  world.run_for(4s);
  for (const Transfer& transfer : traffic.transfers) {
    REQUIRE(transfer.is_done());
    CHECK(transfer.status() == Errc::ok);
  }
  const TimePoint before = world.now();
  CHECK(spread(client, server, 10, sender) == second_router);
  CHECK(world.now() - before < 100ms);
  CHECK(logged("does not answer through 10.0.0.1@tcp") == 1);

  set_silence(false);
  world.run_for(20s);
  CHECK(spread(client, server, 10, sender) == both_routers);
  for (const Transfer& transfer : traffic.transfers) {
    if (!transfer.order.get) CHECK(transfer.arrivals.size() == 1);
  }
}

TEST_CASE_METHOD(Routed, "what is lost on its way to a client that does not listen moves too") {
  constexpr std::uint32_t pid = user_pid_flag | 4000;
  fabric.set_user_pid(nid_of("10.0.0.11@tcp"), pid);
  Host& user = add({"10.0.0.11@tcp"});
  for (Host* router : {&first, &second}) route(user, "o2ib", router->nid(0));
  world.run_for(100ms);
  send(user, server, 4);
  const bool is_slow = GENERATE(false, true);
  is_slow ? fabric.set_speed(user.nid(), 1 << 20) : fabric.set_cable(first.nid(0), Cable::silent);
  for (int i = 0; i < 8; ++i) {
    traffic.start(server, user, {.get = true, .size = is_slow ? 1U << 20 : 64U, .pid = pid});
  }
  world.run_for(is_slow ? 12s : 4s);
  for (const Transfer& transfer : traffic.transfers) {
    REQUIRE(transfer.is_done());
    CHECK(transfer.status() == Errc::ok);
  }
  CHECK((server.counter("resend_count") == 0) == is_slow);
}

TEST_CASE_METHOD(Routed, "pings alone leave a router that passes nothing on") {
  send(client, server, 2);
  expect(first.control().add_fault_rule({.destination = only("10.0.1.20@o2ib"), .rate = 1}));
  auto& parts = core::Node::of(client.node()).parts;
  std::vector<Errc> results;
  for (int i = 0; i < 12; ++i) {
    {
      const std::lock_guard lock{parts.network.mutex};
      parts.pinger.ask({.target = {server.nid()}, .timeout = 1s},
                       [&](const auto& answer, const Event&) { results.push_back(answer.code()); });
    }
    world.run_for(1100ms);
  }
  REQUIRE(results.size() == 12);
  CHECK(std::ranges::count(results, Errc::timed_out) != 0);
  CHECK(std::count(results.begin() + 4, results.end(), Errc::ok) == 8);
}

TEST_CASE_METHOD(Routed, "PUTs without ACK leave a silent far side too") {
  send(client, server, 2);
  fabric.set_cable(first.nid(1), Cable::silent);
  for (int i = 0; i < 100; ++i) {
    traffic.start(client, server, {.ack = false});
    world.run_for(100ms);
  }
  for (std::size_t i = 52; i < 102; ++i) CHECK(traffic.transfers[i].arrivals.size() == 1);
}

TEST_CASE_METHOD(Routed, "what the only router loses with a connection is sent again") {
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  send(client, server, 2);
  for (int i = 0; i < 20; ++i) traffic.start(client, server, {.get = i % 4 < 2});
  world.run_for(GENERATE(50us, 100us, 150us, 200us, 300us));
  fabric.reset(server.nid());
  world.run_for(3s);
  for (const Transfer& transfer : traffic.transfers) {
    REQUIRE(transfer.is_done());
    CHECK(transfer.status() == Errc::ok);
    if (!transfer.order.get) CHECK(transfer.arrivals.size() == 1);
  }
}

TEST_CASE_METHOD(Routed, "a slow server behind routers causes no resend") {
  CHECK(traffic.run(client, server, {.attach_after = 20s}).status() == Errc::ok);
  CHECK(client.counter("resend_count") == 0);
}

TEST_CASE_METHOD(Routed,
                 "a router says at once that a server is down, and serves it once it is up") {
  server.stop();
  test::Events results;
  expect(client.node().worker().put(
      {.target = {server.nid()}, .portal = 9, .ack = true, .handler = &results}));
  world.run_for(500ms);
  CHECK(results.count(Errc::unreachable) == 1);
  server.config.routes = {{net_of("tcp"), first.nid(1)}, {net_of("tcp"), second.nid(1)}};
  server.start();
  world.run_for(100ms);
  CHECK(send(client, server, 2, {.timeout = 1s}) == 2);
}

TEST_CASE_METHOD(Routed, "operations under way fail soon when their routed server dies") {
  send(client, server, 2);
  test::Events results;
  for (int i = 0; i < 4; ++i) {
    expect(client.node().worker().put(
        {.target = {server.nid()}, .portal = 33, .ack = true, .handler = &results}));
  }
  world.run_for(100ms);
  server.stop();
  world.run_for(2s);
  CHECK(results.count(Errc::unreachable) == 4);
  cluster.stop_all();
}

TEST_CASE_METHOD(Routed, "a router that is back after a long time is used within seconds") {
  first.stop();
  world.run_for(70s);
  server.config.routes = {{net_of("tcp"), first.nid(1)}};
  first.start();
  world.run_for(2500ms);
  second.stop();
  CHECK(send(client, server, 4, {.timeout = 1s}) == 4);
}

TEST_CASE_METHOD(Routed,
                 "a dead rail's name still works after the routers have forgotten its peer") {
  Host& wide = add({"10.0.1.30@o2ib", "10.0.1.31@o2ib"},
                   {{}, {}, {{net_of("tcp"), first.nid(1)}, {net_of("tcp"), second.nid(1)}}});
  CHECK(send(client, wide, 4) == 4);
  fabric.set_cable(wide.nid(0), Cable::silent);
  for (Host* router : {&first, &second}) {
    router->stop();
    router->start();
  }
  world.run_for(10s);
  const TimePoint before = world.now();
  CHECK(spread(client, wide, 10, target) == Spread{{"10.0.1.31@o2ib", 10}});
  CHECK(world.now() - before < 5s);
}

TEST_CASE_METHOD(Scenario,
                 "a node that gets no pushes soon finds that its only router now routes") {
  Host& router = add({"10.0.0.1@tcp", "10.0.1.1@tcp1"});
  Host& client = add({"10.0.0.10@tcp"}, {{}, {.discovery = 0}, {{net_of("tcp1"), router.nid(0)}}});
  world.run_for(5s);
  REQUIRE_FALSE(client.control().routes().at(0).up);
  change(router, &control::Settings::routing, 1);
  world.run_for(1500ms);
  CHECK(client.control().routes().at(0).up);
}

TEST_CASE_METHOD(Routed, "a lost discovery ping or push is repeated") {
  const unsigned type = GENERATE(1, 2);
  expect(server.control().add_fault_rule(
      {.source = only("10.0.0.10@tcp"), .message_mask = 1U << type, .portal_mask = 1, .rate = 1}));
  const Transfer& put = traffic.start(client, server);
  world.run_for(2500ms);
  REQUIRE_FALSE(put.is_done());
  server.control().remove_fault_rules([](const auto&) { return true; });
  world.run_for(1100ms);
  REQUIRE(put.is_done());
  CHECK(put.status() == Errc::ok);
}

}  // namespace
}  // namespace ulnet::sim
