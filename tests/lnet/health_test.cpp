// Choosing among rails, and leaving one that fails.
#include "tests/lnet/scenario.hpp"

namespace ulnet::sim {
namespace {

// A smaller message is copied into its driver, and holds no credit.
constexpr std::uint32_t uncopied_bytes = 1000;

struct Rails : Scenario {
  Rails() { send(a, b, 4); }
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp1"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@tcp1"});
};

const Spread both_rails{{"10.0.0.2@tcp", 5}, {"10.0.1.2@tcp1", 5}};
const Spread second_rail{{"10.0.1.2@tcp1", 10}};

TEST_CASE_METHOD(Scenario, "nets take turns, and so do the interfaces on each") {
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp", "10.0.2.1@o2ib"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@tcp", "10.0.2.2@o2ib", "10.0.3.2@tcp7"});
  send(a, b, 1);
  world.run_for(1s);
  CHECK(spread(a, b, 40, source) ==
        Spread{{"10.0.0.1@tcp", 10}, {"10.0.1.1@tcp", 10}, {"10.0.2.1@o2ib", 20}});
  CHECK(spread(a, b, 40, target) ==
        Spread{{"10.0.0.2@tcp", 10}, {"10.0.1.2@tcp", 10}, {"10.0.2.2@o2ib", 20}});
}

TEST_CASE_METHOD(Scenario, "a rail that holds its credits is passed over") {
  Host& a = add({"10.0.0.1@o2ib", "10.0.1.1@o2ib"});
  Host& b = add({"10.0.0.2@o2ib"});
  send(a, b, 2);
  traffic.start(a, b, {.size = uncopied_bytes, .attach_after = 1s, .source = a.nid(0)});
  world.run_for(30ms);
  CHECK(spread(a, b, 6, source) == Spread{{"10.0.1.1@o2ib", 6}});
}

TEST_CASE_METHOD(Scenario, "the nearer NUMA node wins, unless numa_range covers both") {
  fabric.set_numa_node(nid_of("10.0.0.1@tcp"), 1);
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp"});
  Host& b = add({"10.0.0.2@tcp"});
  CHECK(spread(a, b, 6, source) == Spread{{"10.0.1.1@tcp", 6}});
  change(a, &control::Settings::numa_range, 1000000);
  CHECK(spread(a, b, 6, source).size() == 2);
}

TEST_CASE_METHOD(Scenario, "credits limit sends, and their lowest value is kept") {
  Host& a =
      add({"10.0.0.1@o2ib"}, {.nids = {}, .tunables = {{"peer_credits", "4"}, {"credits", "6"}}});
  Host& b = add({"10.0.0.2@o2ib"});
  Host& c = add({"10.0.0.3@o2ib"});
  send(a, b, 1);
  send(a, c, 1);
  world.run_for(1s);
  for (Host* to : {&b, &c}) {
    fabric.set_cable(to->nid(), Cable::silent);
    for (int i = 0; i < 10; ++i) traffic.start(a, *to, {.size = uncopied_bytes});
  }
  world.run_for(100ms);
  CHECK(peer_ni(a, b.nid()).credits.available == -6);
  CHECK(a.control().interfaces()[1].credits.available == -2);

  for (Host* to : {&b, &c}) fabric.set_cable(to->nid(), Cable::whole);
  world.run_for(1s);
  CHECK(a.unrest().empty());
  CHECK(peer_ni(a, c.nid()).credits.min == -6);
  CHECK(traffic.transfers.back().status() == Errc::ok);
}

TEST_CASE_METHOD(Rails, "a named source fixes both ends") {
  for (int i = 0; i < 3; ++i) {
    const Event arrival = traffic.run(a, b, {.source = a.nid(1)}, 1).arrivals.at(0);
    CHECK(arrival.source.nid == a.nid(1));
    CHECK(arrival.target.nid == b.nid(1));
  }
  CHECK(traffic.run(a, b, {.source = b.nid(0)}).status() == Errc::invalid_argument);
}

TEST_CASE_METHOD(Rails, "a cut rail is left quickly, loses nothing, and is used again when whole") {
  const auto [cable, longest_stall] =
      GENERATE(table<Cable, Duration>({{Cable::unplugged, 100ms}, {Cable::silent, 3s}}));
  const Nid cut = GENERATE(0, 1) == 0 ? a.nid(0) : b.nid(0);
  const std::size_t first = traffic.transfers.size();
  for (int i = 0; i < 20; ++i) traffic.start(a, b, {.get = i % 4 < 2});
  world.run_for(GENERATE(0us, 50us, 90us));
  fabric.set_cable(cut, cable);
  world.run_for(longest_stall);
  for (std::size_t i = first; i < traffic.transfers.size(); ++i) {
    REQUIRE(traffic.transfers[i].is_done());
    CHECK(traffic.transfers[i].status() == Errc::ok);
  }
  send(a, b, 2);
  const TimePoint before = world.now();
  CHECK(spread(a, b, 10, target) == second_rail);
  CHECK(world.now() - before < 100ms);

  world.run_for(5s);
  fabric.set_cable(cut, Cable::whole);
  world.run_for(20s);
  CHECK(spread(a, b, 10, target) == both_rails);
  CHECK(peer_ni(a, b.nid(0)).health == 1000);
}

TEST_CASE_METHOD(Rails, "a rail that has mended unnoticed takes over when the other falls silent") {
  fabric.set_cable(b.nid(1), Cable::silent);
  send(a, b, 4);
  world.run_for(10min);
  fabric.set_cable(b.nid(1), Cable::whole);
  fabric.set_cable(b.nid(0), Cable::silent);
  CHECK(send(a, b, 4, {.timeout = 5s}) == 4);
}

TEST_CASE_METHOD(Rails, "a peer that is only slow keeps its rails and their health") {
  const Transfer& slow = traffic.run(a, b, {.attach_after = 20s});
  CHECK(slow.status() == Errc::ok);
  CHECK(slow.arrivals.size() == 1);
  CHECK(a.counter("resend_count") == 0);
  CHECK(spread(a, b, 10, target) == both_rails);
}

TEST_CASE_METHOD(Scenario, "the only rail is waited for") {
  Host& a = add({"10.0.0.1@tcp"});
  Host& b = add({"10.0.0.2@tcp"});
  send(a, b, 1);
  fabric.set_cable(b.nid(), Cable::silent);
  world.after(20s, [&] { fabric.set_cable(b.nid(), Cable::whole); });
  CHECK(send(a, b, 1) == 1);
  CHECK(peer_ni(a, b.nid()).health == 1000);
}

TEST_CASE_METHOD(Rails, "a failure moves the health that it blames, and some are resent") {
  using lnd::Health;
  const auto [health, local, remote, resent] = GENERATE(table<Health, int, int, bool>({
      {Health::local_dropped, 900, 1000, true},
      {Health::local_error, 900, 1000, false},
      {Health::remote_dropped, 1000, 900, true},
      {Health::remote_error, 1000, 900, false},
      {Health::remote_timeout, 1000, 900, false},
      {Health::network_timeout, 900, 900, true},
  }));
  expect(a.control().add_fault_rule(
      {.destination = only("10.0.0.2@tcp"), .rate = 1, .health_errors = {health}}));
  CHECK(send(a, b, 2) == (resent ? 2 : 1));
  CHECK(a.counter("successful_resends") == (resent ? 1 : 0));
  CHECK(a.control().interfaces()[1].health == local);
  CHECK(peer_ni(a, b.nid(0)).health == remote);
  CHECK(spread(a, b, 10, target) == second_rail);
}

TEST_CASE_METHOD(Rails, "recovery pings back off, and stop at the recovery limit") {
  const auto attempts = [&] { return a.control().fault_rules()[0].hits[2]; };
  expect(a.control().add_fault_rule({.destination = only("10.0.0.2@tcp"),
                                     .rate = 1,
                                     .health_errors = {lnd::Health::remote_dropped}}));
  send(a, b, 2);
  world.run_for(32s);
  CHECK(attempts() == 6);  // After 0.1 s, and then 1, 2, 4, 8 and 16 s apart.
  CHECK(peer_ni(a, b.nid(0)).ping_count == 6);
  change(a, &control::Settings::recovery_limit, 40);
  world.run_for(1h);
  CHECK(attempts() == 6);
}

TEST_CASE_METHOD(Rails, "policies rank nets and NIDs, below health") {
  const control::Selector net{"tcp1", true, [](const Nid& nid) { return nid.net().number == 1; }};
  expect(a.control().set_policies({GENERATE(0, 1) == 0 ? control::Policy{.source = net}
                                                       : control::Policy{.destination = net}}));
  CHECK(spread(a, b, 10, target) == second_rail);
  expect(a.control().set_peer_health(b.nid(1), 0));
  CHECK(spread(a, b, 10, target) == Spread{{"10.0.0.2@tcp", 10}});
  const auto paths = expect(a.control().trace(b.nid()));
  CHECK(paths.at(0).chosen);
  CHECK(paths.at(1).why == "the peer's net is less healthy");

  world.run_for(5s);
  expect(a.control().set_policies({}));
  CHECK(spread(a, b, 10, target) == both_rails);
  CHECK_FALSE(a.control().set_policies({{.source = net, .gateway = net}}));
}

TEST_CASE_METHOD(Scenario, "policies pair NIDs, and the lowest index wins") {
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@tcp"});
  expect(a.control().set_policies({{only("10.0.0.1@tcp"), only("10.0.1.2@tcp")},
                                   {only("10.0.1.1@tcp"), only("10.0.0.2@tcp")}}));
  for (int i = 0; i < 6; ++i) {
    const Event arrival = traffic.run(a, b).arrivals.at(0);
    CHECK((arrival.source.nid == a.nid(0)) == (arrival.target.nid == b.nid(1)));
  }
  expect(a.control().set_policies({{.source = only("10.0.0.1@tcp"), .priority = 5},
                                   {.source = only("10.0.1.1@tcp"), .priority = 3},
                                   {.source = only("10.0.0.1@tcp"), .priority = 0}}));
  CHECK(spread(a, b, 4, source) == Spread{{"10.0.1.1@tcp", 4}});
}

TEST_CASE_METHOD(Rails, "a drop rule takes one message in each run, of those that it matches") {
  expect(b.control().add_fault_rule({.portal_mask = 1 << Traffic::portal, .rate = 5}));
  expect(b.control().add_fault_rule({.portal_mask = 1 << 30, .drop_all = true}));
  for (int run = 0; run < 4; ++run) CHECK(send(a, b, 5, {.timeout = 1s}) == 4);
  CHECK(b.control().fault_rules()[1].hits == control::MessageCounts{0, 4, 0, 0});
  CHECK(a.counter("response_timeout_count") == 4);
  CHECK_FALSE(b.control().add_fault_rule({.rate = 2, .interval = 1s}));
}

TEST_CASE_METHOD(Rails, "a rule with an interval hits about once in each") {
  expect(b.control().add_fault_rule({.message_mask = 1 << 1, .interval = 10s}));
  for (int i = 0; i < 1000; ++i) {
    traffic.start(a, b, {.ack = false});
    world.run_for(100ms);
  }
  const auto hits = b.control().fault_rules()[0].hits[1];
  CHECK((hits == 9 || hits == 10));
}

TEST_CASE_METHOD(Rails, "a delay rule holds a message for its latency, or until it is deleted") {
  Host& where = GENERATE(0, 1) == 0 ? a : b;
  expect(where.control().add_fault_rule(
      {.kind = control::FaultRule::Kind::delay, .message_mask = 1 << 1, .rate = 1, .latency = 4s}));
  const Transfer& delayed = traffic.run(a, b);
  CHECK(delayed.status() == Errc::ok);
  CHECK(delayed.ended - delayed.started >= 4s);

  const Transfer& freed = traffic.start(a, b);
  world.run_for(1s);
  CHECK_FALSE(freed.is_done());
  CHECK(where.control().remove_fault_rules([](const auto&) { return true; }) == 1);
  world.run_for(100ms);
  CHECK(freed.is_done());
}

}  // namespace
}  // namespace ulnet::sim
