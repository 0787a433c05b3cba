#include "tests/lnet/scenario.hpp"

namespace ulnet::sim {
namespace {

struct TwoRails : Scenario {
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@o2ib"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@o2ib"});
};

TEST_CASE_METHOD(TwoRails, "one message makes each side know all NIDs of the other") {
  const Transfer& first = traffic.run(a, b, {}, 1);
  CHECK(first.arrivals.at(0).initiator.nid == a.nid(0));
  world.run_for(1s);
  for (const auto& [host, other] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
    const auto peers = host->control().peers();
    REQUIRE(peers.size() == 1);
    CHECK(peers[0].primary_nid == other->nid(0));
    CHECK(peers[0].multi_rail);
    CHECK(peers[0].nis.size() == 2);
    CHECK(peers[0].state_bits == (1 | 1 << 4 | 1 << 8));
  }
}

TEST_CASE_METHOD(TwoRails, "records that turn out to be one node are joined") {
  const Transfer& one = traffic.start(a, b, {}, 0);
  const Transfer& other = traffic.start(a, b, {}, 1);
  world.run_for(1s);
  CHECK(one.status() == Errc::ok);
  CHECK(other.status() == Errc::ok);
  CHECK(a.control().peers().size() == 1);
}

TEST_CASE_METHOD(TwoRails, "a buffer for one NID of a peer matches all of them") {
  test::Events arrivals, results;
  expect(b.node().worker().attach({.portal = 20, .from = {a.nid(1)}},
                                  {.accept_put = true, .handler = &arrivals}));
  for (int i = 0; i < 4; ++i) {
    expect(a.node().worker().put({.target = {b.nid()}, .portal = 20, .handler = &results}));
  }
  world.run_for(1s);
  CHECK(arrivals.size() == 4);
  CHECK(std::count_if(arrivals.all.begin(), arrivals.all.end(),
                      [&](const Event& event) { return event.source.nid == a.nid(0); }) == 2);
  cluster.stop_all();
}

TEST_CASE_METHOD(TwoRails, "interfaces come and go under traffic, the primary too") {
  send(a, b, 2);
  for (const std::size_t rail : {1, 0}) {
    for (int i = 0; i < 30; ++i) traffic.start(a, b, {.size = 5000});
    world.run_for(60us);
    expect(b.node().remove_interface(b.nid(rail)));
    world.run_for(1s);
    CHECK(spread(a, b, 6, target) == Spread{{to_string(b.nid(1 - rail)), 6}});
    CHECK(a.control().peer(b.nid(1 - rail))->nis.size() == 1);

    b.add_interface(b.nid(rail));
    CHECK(traffic.run(b, a).arrivals.at(0).initiator.nid == b.nid(1 - rail));
    world.run_for(5s);
    CHECK(spread(a, b, 6, target).size() == 2);
  }
  for (const Transfer& transfer : traffic.transfers) REQUIRE(transfer.status() == Errc::ok);
  CHECK(a.counter("resend_count") > 0);
}

TEST_CASE_METHOD(TwoRails, "a peer that comes back with other NIDs is learned again") {
  send(a, b, 4);
  b.stop();
  b.config.nids[1] = nid_of("10.0.1.9@o2ib");
  b.start();
  world.run_for(1s);
  CHECK(spread(a, b, 8, target) == Spread{{"10.0.0.2@tcp", 4}, {"10.0.1.9@o2ib", 4}});
  CHECK(traffic.transfers.back().arrivals[0].initiator.nid == a.nid(0));
}

TEST_CASE_METHOD(TwoRails, "with discovery off on either side, one pair of NIDs is used") {
  const bool known_before = GENERATE(false, true);
  Host& off = GENERATE(0, 1) == 0 ? a : b;
  if (known_before) send(a, b, 2);
  change(off, &control::Settings::discovery, 0);
  world.run_for(1s);
  CHECK(spread(a, b, 6, source) == Spread{{"10.0.0.1@tcp", 6}});
  CHECK_FALSE(a.control().peer(b.nid())->multi_rail);

  change(off, &control::Settings::discovery, 1);
  world.run_for(1s);
  send(b, a, 1);
  world.run_for(1s);
  CHECK(spread(a, b, 6, source).size() == 2);
}

TEST_CASE_METHOD(Scenario,
                 "a peer without Multi-Rail only ever sees the NID that it first reached") {
  Host& many = add({"10.0.0.1@tcp", "10.0.1.1@tcp", "10.0.2.1@tcp"}, {.nids = {}, .workers = 3});
  Host& plain = add({"10.0.0.2@tcp"}, {.nids = {}, .settings = {.discovery = 0}});
  REQUIRE(traffic.run(plain, many, {}, 1).status() == Errc::ok);
  CHECK(spread(many, plain, 12, source) == Spread{{"10.0.1.1@tcp", 12}});
}

TEST_CASE_METHOD(Scenario, "a node with more NIDs than a first ping has room for is asked again") {
  HostConfig config;
  for (std::uint32_t i = 0; i < 40; ++i) config.nids.emplace_back(net_of("tcp"), 0x0a000100 + i);
  Host& wide = cluster.add(config);
  Host& client = add({"10.0.0.2@tcp"});
  CHECK(send(client, wide, 1) == 1);
  CHECK(client.control().peer(wide.nid())->nis.size() == 40);
}

TEST_CASE_METHOD(TwoRails, "a configured peer keeps its NIDs, and no other may take them") {
  auto& control = a.control();
  expect(control.add_peer({.primary_nid = b.nid(1), .lock_primary = true}));
  CHECK(control.add_peer({nid_of("10.0.0.9@tcp"), {b.nid(1)}}).code() == Errc::exists);
  CHECK_FALSE(control.peer(nid_of("10.0.0.9@tcp")));
  for (int i = 0; i < 4; ++i) {
    CHECK(traffic.run(a, b, {}, 1).arrivals.at(0).target.nid == b.nid(1));
  }
  CHECK(control.peer(b.nid(1))->nis.size() == 1);

  expect(control.add_peer({b.nid(1), {b.nid(0)}}));
  CHECK(spread(a, b, 4, target).size() == 2);
  CHECK(control.peer(b.nid(0))->primary_nid == b.nid(1));
  CHECK(control.remove_peer(b.nid(1), {}, false).code() == Errc::busy);
  expect(control.remove_peer(b.nid(1), {}, true));
  CHECK(control.peers().empty());
  CHECK(send(a, b, 1) == 1);
}

TEST_CASE_METHOD(TwoRails, "configuring a peer while it is being discovered strands nothing") {
  const Transfer& held = traffic.start(a, b, {}, 1);
  REQUIRE(world.run_until([&] { return a.control().peer(b.nid(1)).has_value(); }, 1s));
  expect(a.control().add_peer({b.nid(0), {b.nid(1)}}));
  world.run_for(1s);
  CHECK(held.status() == Errc::ok);
}

TEST_CASE_METHOD(TwoRails, "a failed discovery fails what it held, and the next send tries again") {
  b.stop();
  CHECK(traffic.run(a, b).status() == Errc::connection_refused);
  b.start();
  CHECK(send(a, b, 1) == 1);
}

}  // namespace
}  // namespace ulnet::sim
