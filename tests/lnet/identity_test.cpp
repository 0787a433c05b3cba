// A message reaches the node that was named, or none.
#include "tests/lnet/routed.hpp"
#include "tests/sim/kernel_router.hpp"

namespace ulnet::sim {
namespace {

// Takes every PUT on a portal of its own, and counts them.
struct Inbox final : EventHandler {
  static constexpr std::uint32_t portal = 21;

  void open_at(Host& host) {
    expect(host.node().worker().attach({.portal = portal}, {.accept_put = true, .handler = this}));
  }
  void on_event(const Event& event) override {
    if (event.type == EventType::put) ++count;
  }

  int count = 0;
};

struct Inboxes {
  static void put(Host& from, const Nid& to, int count, bool ack, test::Events& results) {
    while (count-- > 0) {
      expect(from.node().worker().put({.target = {to},
                                       .portal = Inbox::portal,
                                       .ack = ack,
                                       .timeout = 3s,
                                       .handler = &results}));
    }
  }

  Inbox named, stranger;
  test::Events results;
};

struct Neighbours : Inboxes, Scenario {
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp1"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@tcp1"});
  Host& d = add({"10.0.0.3@tcp", "10.0.1.3@tcp1"});
};

TEST_CASE_METHOD(Neighbours, "a push from a NID that this node has taken meanwhile is ignored") {
  CHECK(send(a, b, 4) == 4);
  const Nid contested = b.nid(1);
  expect(a.control().add_fault_rule(
      {.kind = control::FaultRule::Kind::delay,
       .message_mask = 1U << static_cast<unsigned>(wire::MessageType::put),
       .rate = 1,
       .latency = 500ms}));
  b.stop();
  fabric.set_cable(b.nid(0), Cable::unplugged);  // Its push can only come from the other NID.
  b.start();
  traffic.start(b, a, {.get = true, .timeout = 1s}, 1);
  world.run_for(100ms);
  a.gain_address(contested);
  world.run_for(1s);
  a.control().remove_fault_rules([](const auto&) { return true; });
  a.give_up_address(contested);
  fabric.set_cable(b.nid(0), Cable::whole);
  world.run_for(5s);
  CHECK(send(a, b, 4) == 4);
}

TEST_CASE_METHOD(Neighbours, "servers that swap their second rails keep their own traffic") {
  const bool ack = GENERATE(false, true);
  const Duration pause = GENERATE(Duration{0s}, Duration{5s});
  CHECK(send(a, b, 4) + send(a, d, 4) == 8);
  b.stop();
  d.stop();
  std::swap(b.config.nids[1], d.config.nids[1]);
  b.start();
  d.start();
  named.open_at(b);
  stranger.open_at(d);
  world.run_for(pause + 30ms);
  put(a, b.nid(), 20, ack, results);
  world.run_for(15s);
  CHECK(named.count == 20);
  CHECK(stranger.count == 0);
  CHECK(spread(a, b, 10, target) == Spread{{"10.0.0.2@tcp", 5}, {"10.0.1.3@tcp1", 5}});
  CHECK(a.control().address_conflicts().empty());
}

TEST_CASE_METHOD(Neighbours, "a NID that a running peer drops is its name until another has it") {
  const Duration idle = GENERATE(Duration{0s}, Duration{1min});
  send(a, b, 4);
  named.open_at(b);
  stranger.open_at(d);
  const Nid floating = b.nid(0);
  expect(b.node().remove_interface(floating));
  world.run_for(idle + 100ms);
  put(a, floating, 5, true, results);
  world.run_for(500ms);
  CHECK(named.count == 5);

  d.add_interface(floating);
  world.run_for(idle + 2s);
  put(a, floating, 5, true, results);
  world.run_for(1s);
  CHECK(named.count == 5);
  CHECK(stranger.count == 5);
}

TEST_CASE_METHOD(Neighbours,
                 "a configured NID that another node has is that node's, and is named") {
  expect(a.control().add_peer({b.nid(0), {d.nid(1)}}));
  named.open_at(b);
  stranger.open_at(d);
  put(a, b.nid(), 10, true, results);
  CHECK(send(a, d, 2) == 2);
  world.run_for(1s);
  CHECK(named.count == 10);
  CHECK(stranger.count == 0);
  CHECK(logged("10.0.1.3@tcp1 is configured as a NID of peer 10.0.0.2@tcp, but") == 1);
  const Transfer& from_d = traffic.run(d, a, {.source = d.nid(1)}, 1);
  CHECK(from_d.arrivals.at(0).initiator.nid == d.nid(0));
}

TEST_CASE_METHOD(Neighbours, "a NID that two nodes list is a conflict, and serves only its owner") {
  send(a, b, 4);
  Host& twin = add({"10.0.0.4@tcp", "10.0.1.2@tcp1"});
  named.open_at(b);
  stranger.open_at(twin);
  put(a, twin.nid(), 6, true, results);
  put(a, b.nid(), 10, true, results);
  world.run_for(2s);
  CHECK(named.count == 10);
  CHECK(stranger.count == 6);
  CHECK(a.control().address_conflicts().size() == 1);
  CHECK(logged("lists 10.0.1.2@tcp1 as its own") >= 1);
}

struct BehindRouters : Inboxes, Routed {
  const std::vector<control::RouteConfig> back{{net_of("tcp"), first.nid(1)},
                                               {net_of("tcp"), second.nid(1)}};
  Host& wide = add({"10.0.1.30@o2ib", "10.0.1.31@o2ib"}, {{}, {}, back});
};

TEST_CASE_METHOD(BehindRouters, "a stranger that inherits a server's second NID gets nothing") {
  const bool ack = GENERATE(false, true);
  world.run_for(100ms);
  CHECK(spread(client, wide, 20, target).size() == 2);
  wide.stop();
  wide.config.nids.pop_back();
  wide.start();
  named.open_at(wide);
  stranger.open_at(add({"10.0.1.31@o2ib"}, {{}, {}, back}));
  world.run_for(1s);
  put(client, wide.nid(), 20, ack, results);
  world.run_for(5s);
  CHECK(named.count == 20);
  CHECK(stranger.count == 0);
}

TEST_CASE_METHOD(BehindRouters, "the last router keeps large requests off a slow rail") {
  const bool get = GENERATE(false, true);
  fabric.set_speed(wide.nid(0), 100'000'000);
  fabric.set_speed(wide.nid(1), 100'000);  // So slow that trials of the route come in between.
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  world.run_for(100ms);
  CHECK(send(client, wide, 8, {.get = get, .size = 100'000}) == 8);
  const TimePoint before = world.now();
  CHECK(send(client, wide, 40, {.get = get, .size = 100'000}) == 40);
  CHECK(world.now() - before < 2s);  // Taking turns would need 20 s.
}

TEST_CASE_METHOD(Scenario,
                 "a node whose request is refused for a disputed source sends from another") {
  Host& a = add({"10.0.0.1@tcp"});
  Host& b = add({"10.0.0.2@tcp", "10.0.0.3@tcp"});
  Host& c = add({"10.0.0.4@tcp"});
  send(a, c, 1);
  send(b, a, 4);

  expect(a.control().add_peer({c.nid(), {b.nid(1)}}));
  send(a, c, 1);
  world.run_for(100ms);
  REQUIRE(a.control().address_conflicts().size() == 1);
  test::Events results;
  expect(b.node().worker().put(
      {.target = {a.nid()}, .portal = 20, .ack = true, .source = b.nid(1), .handler = &results}));
  world.run_for(100ms);
  CHECK(results.count(Errc::no_match) == 1);
  CHECK(spread(b, a, 4, source) == Spread{{"10.0.0.2@tcp", 4}});
  cluster.stop_all();
}

TEST_CASE_METHOD(BehindRouters, "a routed request for another node's buffer has its source asked") {
  CHECK(send(wide, client, 2) == 2);
  test::Events arrivals;
  expect(client.node().worker().attach({.portal = 20, .from = {server.nid()}},
                                       {.accept_get = true, .handler = &arrivals}));
  const auto answers = [&] { return wide.counter("recv_count"); };
  const auto before = answers();
  expect(wide.node().worker().get(
      {.target = {client.nid()}, .portal = 20, .timeout = 1500ms, .handler = &results}));
  world.run_for(2s);
  CHECK(answers() - before >= 4);  // Two attempts, each with a refusal and a ping.
  CHECK(arrivals.size() == 0);
  CHECK(results.count(Errc::timed_out) == 1);
  cluster.stop_all();
}

TEST_CASE_METHOD(Scenario, "a PUT that a kernel router has had goes to no other instance") {
  const KernelRouter router{world, fabric, {nid_of("10.0.0.1@tcp"), nid_of("10.0.1.1@tcp1")}};
  Host& client = add({"10.0.0.10@tcp"});
  Host& server = add({"10.0.1.20@tcp1"});
  expect(client.control().add_route({net_of("tcp1"), router.nids[0]}));
  expect(server.control().add_route({net_of("tcp"), router.nids[1]}));
  CHECK(send(client, server, 2) == 2);
  server.stop();
  server.start();
  expect(server.control().add_route({net_of("tcp"), router.nids[1]}));

  SECTION("so it fails if its target was replaced just now") {
    world.run_for(100ms);
    const Transfer& put = traffic.run(client, server);
    CHECK(put.status() == Errc::connection_lost);
    CHECK(put.arrivals.empty());
  }
  SECTION("so a target that has been silent for a second is asked who it is first") {
    world.run_for(1100ms);
  }
  CHECK(send(client, server, 2) == 2);
  cluster.stop_all();
}

TEST_CASE_METHOD(BehindRouters, "a server that has restarted unseen fails no PUT") {
  CHECK(send(client, wide, 2) == 2);
  wide.stop();
  wide.start();
  world.run_for(1s);
  CHECK(send(client, wide, 4) == 4);
  CHECK(logged("before it restarted") == 1);
}

TEST_CASE_METHOD(Scenario, "a routed name that cannot be reached gives way to a NID that can") {
  const HostConfig router{{}, {.routing = 1}};
  Host& one = add({"10.0.0.1@tcp", "10.0.1.1@tcp1"}, router);
  Host& two = add({"10.0.0.2@tcp", "10.0.2.2@tcp2"}, router);
  Host& client = add({"10.0.0.10@tcp"},
                     {{}, {}, {{net_of("tcp1"), one.nid(0)}, {net_of("tcp2"), two.nid(0)}}});
  Host& server = add({"10.0.1.20@tcp1", "10.0.2.20@tcp2"},
                     {{}, {}, {{net_of("tcp"), one.nid(1)}, {net_of("tcp"), two.nid(1)}}});
  CHECK(spread(client, server, 4, target) == Spread{{"10.0.1.20@tcp1", 4}});
  const bool silent = GENERATE(false, true);
  silent ? fabric.set_cable(one.nid(1), Cable::silent) : one.stop();
  const TimePoint before = world.now();
  CHECK(spread(client, server, 4, target) == Spread{{"10.0.2.20@tcp2", 4}});
  CHECK(world.now() - before < 5s);
}

}  // namespace
}  // namespace ulnet::sim
