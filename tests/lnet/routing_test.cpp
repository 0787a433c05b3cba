#include "tests/lnet/routed.hpp"

namespace ulnet::sim {
namespace {

TEST_CASE_METHOD(Routed, "data of every pool's size crosses a router both ways") {
  for (const std::size_t size : {0, 1, 4096, 4097, 1 << 20}) {
    CHECK(send(client, server, 2, {.size = size}) == 2);
    CHECK(send(client, server, 2, {.get = true, .size = size}) == 2);
    CHECK(send(server, client, 2, {.get = true, .size = size}) == 2);
  }
  CHECK(spread(client, server, 10, sender) == both_routers);
  CHECK(traffic.transfers.back().arrivals[0].source.nid == client.nid());
  world.run_for(1s);
  CHECK(first.unrest().empty());
  CHECK(first.counter("route_length") + second.counter("route_length") > 6 << 20);
}

TEST_CASE_METHOD(Routed, "bulk uses both routers when a small message follows each piece") {
  for (int i = 0; i < 10; ++i) {
    send(server, client, 1, {.size = 1 << 20, .ack = false});
    send(server, client, 1, {.ack = false});
    world.run_for(10ms);
  }
  CHECK(first.counter("route_length") >> 20 == 5);
  CHECK(second.counter("route_length") >> 20 == 5);
}

TEST_CASE_METHOD(Routed, "routes rank by policy, then priority, then hops") {
  route(client, "o2ib", first.nid(0), 2);
  CHECK(spread(client, server, 10, sender) == second_router);
  route(client, "o2ib", second.nid(0), 1, 1);
  CHECK(spread(client, server, 10, sender) == Spread{{"10.0.1.1@o2ib", 10}});
  expect(client.control().set_policies(
      {{.destination = only("10.0.1.20@o2ib"), .gateway = only("10.0.0.2@tcp")}}));
  CHECK(spread(client, server, 10, sender) == second_router);
}

TEST_CASE_METHOD(Routed, "traffic leaves a router that dies, and returns to it") {
  const bool silent = GENERATE(false, true);
  const auto set_cables = [&](Cable cable) {
    for (const Nid& nid : first.config.nids) fabric.set_cable(nid, cable);
  };
  send(client, server, 2);
  for (int i = 0; i < 20; ++i) traffic.start(client, server, {.get = i % 4 < 2});
  world.run_for(100us);
  silent ? set_cables(Cable::silent) : first.stop();
  world.run_for(3s);
  for (const Transfer& transfer : traffic.transfers) REQUIRE(transfer.status() == Errc::ok);
  CHECK(client.counter("resend_count") > 0);
  CHECK(why_down(0) == "the gateway does not answer");
  CHECK(spread(client, server, 10, sender) == second_router);

  silent ? set_cables(Cable::whole) : first.start();
  world.run_for(15s);
  CHECK(spread(client, server, 10, sender) == both_routers);
}

TEST_CASE_METHOD(Routed, "a router forwards nothing into a connection that died unseen") {
  const auto set_cables = [&](Cable cable) {
    for (const Nid& nid : first.config.nids) fabric.set_cable(nid, cable);
  };
  CHECK(send(client, server, 4) + send(server, client, 4) == 8);
  // Both ends give up their connections. The server's own attempts to come back grow rare.
  set_cables(Cable::silent);
  CHECK(send(server, client, 4) + send(client, server, 4) == 8);
  world.run_for(40s);
  set_cables(Cable::whole);
  route(client, "o2ib", first.nid(0));
  world.run_for(2s);
  CHECK(spread(client, server, 10, sender) == both_routers);
}

TEST_CASE_METHOD(Routed, "a router's link that flaps loses no operation") {
  const std::size_t side = GENERATE(0, 1);
  const auto down_ms = GENERATE(20, 100, 300, 600, 900, 1100, 1400, 2000);
  CAPTURE(side, down_ms);
  const auto load_for = [&](Duration length) {
    for (const TimePoint end = world.now() + length; world.now() < end; world.run_for(10ms)) {
      traffic.start(client, server, {.get = traffic.transfers.size() % 4 < 2});
    }
  };
  load_for(200ms);
  fabric.set_cable(first.nid(side), Cable::unplugged);
  load_for(std::chrono::milliseconds{down_ms});
  fabric.set_cable(first.nid(side), Cable::whole);
  load_for(2s);
  world.run_for(3s);
  for (const Transfer& transfer : traffic.transfers) {
    REQUIRE(transfer.is_done());
    REQUIRE(transfer.status() == Errc::ok);
  }
  CHECK(spread(client, server, 10, sender) == both_routers);
}

TEST_CASE_METHOD(Routed, "a gateway that calls its working NI down keeps its connections") {
  int losses = 0;
  cluster.log = [&](const Host& /*host*/, std::string_view text) {
    if (text.find(": lost ") != std::string_view::npos) ++losses;
  };
  // With a second NI, the first report comes by that one, and is believed.
  const bool two_nis = GENERATE(false, true);
  Host& gateway =
      two_nis ? add({"10.0.0.3@tcp", "10.0.0.4@tcp", "10.0.1.3@o2ib"}, router_config) : first;
  route(server, "tcp", gateway.config.nids.back());
  Host& watched =
      add({"10.0.0.11@tcp"},
          {{}, {}, {{net_of("o2ib"), gateway.nid(0)}, {net_of("o2ib"), second.nid(0)}}});
  world.run_for(1s);
  // An NI is announced as down from a health of 0 until it is all the way back.
  for (int i = 0; i < 50; ++i) {
    expect(gateway.control().set_local_health(gateway.nid(0), 0));
    world.run_for(100ms);
  }
  cluster.log = [](const Host&, std::string_view) {};
  CHECK(losses == (two_nis ? 2 : 0));  // One connection, at both ends.
  CHECK(send(watched, server, 4) == 4);
}

TEST_CASE_METHOD(Routed, "a router that loses its far side, or stops routing, says so at once") {
  fabric.set_cable(first.nid(1), Cable::unplugged);
  world.run_for(100ms);
  CHECK(why_down(0) == "the gateway has no interface up on o2ib");
  CHECK(spread(client, server, 10, sender) == second_router);

  change(second, &control::Settings::routing, 0);
  world.run_for(100ms);
  CHECK(why_down(1) == "the gateway has routing off");
  CHECK(traffic.run(client, server).status() == Errc::unreachable);
  CHECK_THAT(client.control().trace(server.nid()).error().message(),
             Catch::Contains("through 10.0.0.2@tcp, the gateway has routing off"));
}

TEST_CASE_METHOD(Routed, "a router declares a net down when nobody pings it there") {
  world.run_for(10min);
  CHECK(why_down(0).empty());
  server.stop();
  world.run_for(2min);
  CHECK(why_down(0) == "the gateway has no interface up on o2ib");
  server.config.routes = {{net_of("tcp"), first.nid(1)}};
  server.start();
  world.run_for(1s);
  CHECK(why_down(0).empty());
}

TEST_CASE_METHOD(Routed, "routes are down until checked, if so configured") {
  change(client, &control::Settings::check_routers_before_use, 1);
  Host& third = add({"10.0.0.3@tcp", "10.0.1.3@o2ib"}, router_config);
  route(client, "o2ib", third.nid(0));
  CHECK(why_down(2) == "the gateway is not checked yet");
  world.run_for(100ms);
  CHECK(why_down(2).empty());
}

TEST_CASE_METHOD(Routed, "a message that comes by a stranger is dropped, if so configured") {
  send(client, server, 2);
  expect(server.control().remove_route(net_of("tcp"), first.nid(1)));
  CHECK(send(client, server, 4) == 4);
  change(server, &control::Settings::drop_asym_route, 1);
  CHECK(send(client, server, 1, {.timeout = 1s}) + send(client, server, 1, {.timeout = 1s}) == 1);
  CHECK(peer_ni(server, first.nid(1)).dropped[1] == 1);
}

TEST_CASE_METHOD(Routed, "a destination that stops reading does not stall the others") {
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  Host& stuck = add({"10.0.1.21@o2ib"}, {.nids = {}, .routes = {{net_of("tcp"), first.nid(1)}}});
  CHECK(send(client, stuck, 1) + send(client, server, 1) == 2);

  // Within its share of the pool, it costs the others nothing.
  for (int i = 0; i < 4; ++i) traffic.start(client, stuck, {.attach_after = 30s});
  TimePoint before = world.now();
  CHECK(send(client, server, 10) == 10);
  CHECK(world.now() - before < 200ms);
  // Beyond it, one wait of 3 s; then its excess is refused, and its sender tries again.
  before = world.now();
  for (int i = 0; i < 50; ++i) {
    traffic.start(client, stuck, {.attach_after = 30s});
    CHECK(send(client, server, 1) == 1);
  }
  CHECK(world.now() - before < 3500ms);
  CHECK(first.counter("drop_count") >= 50);
  world.run_for(40s);
  for (const Transfer& transfer : traffic.transfers) REQUIRE(transfer.status() == Errc::ok);
  CHECK(send(client, stuck, 10) == 10);
}

TEST_CASE_METHOD(Routed, "many stuck destinations still leave buffers for another") {
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  for (std::uint32_t i = 0; i < 6; ++i) {
    Host& stuck = cluster.add({{{net_of("o2ib"), 100 + i}}, {}, {{net_of("tcp"), first.nid(1)}}});
    send(client, stuck, 1);
    for (int n = 0; n < 8; ++n) traffic.start(client, stuck, {.attach_after = 60s});
    world.run_for(4s);
  }
  CHECK(send(client, server, 10, {.timeout = 100ms}) == 10);
}

TEST_CASE_METHOD(Routed, "a router soon stops asking after a NID that does not exist") {
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  Host& absent = add({"10.0.1.99@o2ib"}, {{}, {}, {{net_of("tcp"), second.nid(1)}}});
  absent.stop();
  CHECK(send(client, absent, 1, {.timeout = 1s}) == 0);
  world.run_for(10min);
  CHECK(peer_ni(first, absent.nid()).dropped[2] == 4);  // The client's ping, and three of its own.
}

TEST_CASE_METHOD(Routed, "a peer without Multi-Rail sees one NID through a router too") {
  Host& wide = add({"10.0.1.30@o2ib", "10.0.2.30@o2ib"}, {{}, {}, {{net_of("tcp"), first.nid(1)}}});
  change(client, &control::Settings::discovery, 0);
  const std::size_t reached = GENERATE(0, 1);
  REQUIRE(traffic.run(client, wide, {}, reached).status() == Errc::ok);
  CHECK(spread(wide, client, 4, source) == Spread{{to_string(wide.nid(reached)), 4}});
}

TEST_CASE_METHOD(Routed, "a burst larger than the pools waits, and loses nothing") {
  send(client, server, 1);
  for (int i = 0; i < 300; ++i) traffic.start(client, server, {.size = 2000});
  world.run_for(2s);
  for (const Transfer& transfer : traffic.transfers) REQUIRE(transfer.status() == Errc::ok);
  CHECK(first.control().router_pools()[1].credits.min < 16);
}

TEST_CASE_METHOD(Scenario, "a message crosses two routers, and uses all rails of a gateway") {
  const auto router = [](const char* net, const char* gateway) {
    return HostConfig{{}, {.routing = 1}, {{net_of(net), nid_of(gateway), 1}}};
  };
  Host& near =
      add({"10.0.0.1@tcp", "10.0.9.1@tcp", "10.0.1.1@o2ib"}, router("tcp2", "10.0.1.2@o2ib"));
  add({"10.0.1.2@o2ib", "10.0.2.2@tcp2"}, router("tcp", "10.0.1.1@o2ib"));
  Host& client = add({"10.0.0.10@tcp"}, {{}, {}, {{net_of("tcp2"), near.nid(0), 2}}});
  Host& server = add({"10.0.2.20@tcp2", "10.0.3.20@tcp2"},
                     {{}, {}, {{net_of("tcp"), nid_of("10.0.2.2@tcp2"), 2}}});
  world.run_for(2s);
  CHECK(spread(client, server, 20, target).size() == 2);
  for (const std::size_t rail : {0, 1}) CHECK(peer_ni(client, near.nid(rail)).sent[1] >= 10);

  // The last router takes the server's other rail in place of one that is cut.
  fabric.set_cable(near.nid(0), Cable::unplugged);
  fabric.set_cable(server.nid(1), Cable::unplugged);
  world.run_for(100ms);
  CHECK(spread(client, server, 10, target) == Spread{{"10.0.2.20@tcp2", 10}});
}

TEST_CASE_METHOD(Routed, "a router takes back a NID that its owner removed and added again") {
  Host& wide = add({"10.0.1.30@o2ib", "10.0.2.30@o2ib"}, {{}, {}, {{net_of("tcp"), first.nid(1)}}});
  for (int i = 0; i < 4; ++i) send(client, wide, 2);
  expect(wide.node().remove_interface(wide.nid(1)));
  world.run_for(5s);
  wide.add_interface(wide.nid(1));
  world.run_for(5s);
  CHECK(peer_ni(first, wide.nid(1)).up);
  CHECK(peer_ni(first, wide.nid(1)).health == 1000);
}

TEST_CASE_METHOD(Routed, "a wrong route is refused with its cause") {
  const auto cause = [&](const char* net, const char* gateway, int hops = -1) {
    return client.control().add_route({net_of(net), nid_of(gateway), hops}).error().message();
  };
  CHECK_THAT(cause("tcp", "10.0.0.1@tcp"), Catch::Contains("tcp is a local net"));
  CHECK_THAT(cause("tcp5", "10.0.1.1@o2ib"), Catch::Contains("on no local net"));
  CHECK_THAT(cause("tcp5", "10.0.0.10@tcp"), Catch::Contains("this node itself"));
  CHECK_THAT(cause("tcp5", "10.0.0.1@tcp", 256), Catch::Contains("1 to 255"));
  CHECK_THAT(cause("o2ib", "10.0.0.1@tcp"), Catch::Contains("exists"));
  CHECK(client.control().routes().size() == 2);
  CHECK(client.control().remove_peer(first.nid(0), {}, true).code() == Errc::busy);
}

}  // namespace
}  // namespace ulnet::sim
