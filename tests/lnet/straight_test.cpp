// Small messages that have no record keep the guarantees of those that have one.
#include <numeric>

#include "tests/lnet/scenario.hpp"

namespace ulnet::sim {
namespace {

struct Straight : Scenario {
  static constexpr std::uint32_t portal = 20;

  Straight() {
    send(a, b, 4);
    const Fragment inbox{slots.data(), sizeof slots};
    buffer = expect(b.node().worker().attach(
        {.portal = portal}, {.fragments = {&inbox, 1}, .accept_put = true, .handler = &arrivals}));
  }
  ~Straight() { cluster.stop_all(); }

  Errc inject(std::uint64_t number) {
    const Fragment fragment{&number, sizeof number};
    return a.node().worker().inject(
        {.target = {b.nid()}, .portal = portal, .fragments = {&fragment, 1}});
  }
  // Returns the numbers that have arrived, in ascending order.
  std::vector<std::uint64_t> numbers() {
    std::vector<std::uint64_t> all{slots.begin(),
                                   slots.begin() + static_cast<std::ptrdiff_t>(arrivals.size())};
    std::ranges::sort(all);
    return all;
  }
  static std::vector<std::uint64_t> up_to(std::size_t count) {
    std::vector<std::uint64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  Host& a = add({"10.0.0.1@o2ib", "10.0.1.1@o2ib1"});
  Host& b = add({"10.0.0.2@o2ib", "10.0.1.2@o2ib1"});
  std::array<std::uint64_t, 20'000> slots{};
  test::Events arrivals;
  BufferId buffer{};
};

TEST_CASE_METHOD(Straight, "injected PUTs need no record at either end, and share the rails") {
  a.control().reset_statistics();
  b.control().reset_statistics();
  for (std::uint64_t number = 0; number < 10; ++number) {
    REQUIRE(inject(number) == Errc::ok);
    world.run_for(50ms);
  }
  CHECK(numbers() == up_to(10));
  CHECK(a.counter("send_count") == 10);
  CHECK(b.counter("recv_length") == 80);
  CHECK(a.counter("msgs_max") == 0);
  CHECK(b.counter("msgs_max") == 0);
  CHECK(arrivals[0].target.nid != arrivals[1].target.nid);
  CHECK(arrivals[1].initiator.nid == a.nid());
}

TEST_CASE_METHOD(Straight, "injected PUTs on a rail that is cut arrive once each") {
  const auto cable = GENERATE(Cable::silent, Cable::unplugged);
  const auto cut_at = GENERATE(8U, 9U, 10U, 11U);
  for (std::uint64_t number = 0; number < 40; ++number) {
    if (number == cut_at) fabric.set_cable(b.nid(1), cable);
    REQUIRE(inject(number) == Errc::ok);
    world.run_for(40us);
  }
  world.run_for(6s);
  CHECK(numbers() == up_to(40));
  CHECK(logged("dropped a PUT") == 0);
}

TEST_CASE_METHOD(Straight, "injected PUTs that a reset gives back are not placed twice") {
  for (std::uint64_t number = 0; number < 8; ++number) {
    REQUIRE(inject(number) == Errc::ok);
    world.run_for(25ms);
  }
  fabric.reset(a.nid(1));
  world.run_for(2s);
  CHECK(numbers() == up_to(8));
  CHECK(b.counter("recognised_copies") == 4);
}

TEST_CASE_METHOD(Straight, "a flood of injected PUTs is refused at the sender, and none is lost") {
  std::uint64_t accepted = 0;
  Errc status = Errc::ok;
  while ((status = inject(accepted)) == Errc::ok) ++accepted;
  CHECK(status == Errc::busy);
  CHECK(accepted >= 16384);
  world.run_for(30s);
  CHECK(numbers() == up_to(accepted));
  CHECK(inject(0) == Errc::ok);
}

TEST_CASE_METHOD(Straight, "inject refuses what it cannot do, and logs what fails later") {
  Worker& worker = a.node().worker();
  const Fragment large{slots.data(), max_inject_bytes + 1};
  CHECK(worker.inject({.target = {b.nid()}, .portal = portal, .fragments = {&large, 1}}) ==
        Errc::too_large);
  CHECK(worker.inject({.target = {b.nid()}, .portal = portal, .ack = true}) ==
        Errc::invalid_argument);
  CHECK(worker.inject({.target = {b.nid()}, .portal = portal_count}) == Errc::invalid_argument);
  CHECK(worker.inject({.target = {nid_of("10.9.0.1@tcp9")}, .portal = portal}) == Errc::ok);
  world.run_for(1s);
  CHECK(logged("has no event to say so") == 1);
}

TEST_CASE_METHOD(Straight, "a buffer that its handler unlinks is released after its last PUT") {
  std::vector<Event> events;
  BufferId own{};
  OnEvent unlink_at_once{[&](const Event& event) {
    events.push_back(event);
    (void)b.node().worker().unlink(own);
  }};
  own = expect(b.node().worker().attach({.portal = portal, .insert_first = true},
                                        {.accept_put = true, .handler = &unlink_at_once}));
  for (int i = 0; i < 5; ++i)
    REQUIRE(a.node().worker().inject({.target = {b.nid()}, .portal = portal}) == Errc::ok);
  world.run_for(100ms);
  REQUIRE(events.size() == 6);
  CHECK(std::ranges::count(events, true, &Event::released) == 1);
  CHECK(events.back().released);
}

TEST_CASE_METHOD(Straight, "a PUT for a service that is not there fails at once") {
  test::Events results;
  const PutRequest request{.target = {b.nid()},
                           .portal = 30,
                           .ack = true,
                           .timeout = 1s,
                           .handler = &results,
                           .needs_service = true};
  expect(a.node().worker().put(request));
  world.run_for(100ms);
  CHECK(results.count(Errc::no_service) == 1);
  expect(b.node().reserve_portal(30));
  CHECK(b.node().reserve_portal(30).code() == Errc::exists);
  expect(a.node().worker().put(request));
  world.run_for(2s);
  CHECK(results.count(Errc::timed_out) == 1);
}

TEST_CASE_METHOD(Straight, "timers expire in order, once, and not when disarmed") {
  Worker& worker = a.node().worker();
  std::string order;
  OnTimer late{[&] { order += 'l'; }};
  OnTimer early{[&] { order += 'e'; }};
  OnTimer never{[&] { order += 'n'; }};
  worker.arm(late, worker.now() + 1ms);
  worker.arm(late, worker.now() + 30ms);
  worker.arm(early, worker.now() + 10ms);
  worker.arm(never, worker.now() + 20ms);
  world.run_for(15ms);
  CHECK(order == "e");
  never.disarm();
  world.run_for(1s);
  CHECK(order == "el");
  CHECK(!late.is_armed());
}

TEST_CASE_METHOD(Straight, "a node tells a peer's primary NID and its distance") {
  expect(a.control().add_route({net_of("tcp3"), b.nid(), 2}));
  CHECK(a.node().primary_nid(b.nid(1)) == b.nid());
  CHECK(a.node().primary_nid(a.nid(1)) == a.nid());
  CHECK(a.node().primary_nid(nid_of("10.0.0.9@o2ib")) == nid_of("10.0.0.9@o2ib"));
  CHECK(expect(a.node().distance(a.nid(1))) == 0);
  CHECK(expect(a.node().distance(b.nid())) == 1);
  CHECK(expect(a.node().distance(nid_of("10.3.0.1@tcp3"))) == 3);
  CHECK(a.node().distance(nid_of("10.4.0.1@tcp4")).code() == Errc::no_route);
}

TEST_CASE_METHOD(Straight, "PUTs on their way by one rail outlast the removal of the NID named") {
  for (std::uint64_t number = 0; number < 20; ++number) {
    REQUIRE(inject(number) == Errc::ok);
    a.node().worker().flush();
  }
  REQUIRE(arrivals.size() == 0);
  b.give_up_address(Nid{b.nid()});
  world.run_for(5s);
  CHECK(logged("another node") == 0);
  CHECK(arrivals.size() >= 10);  // Those on the rail that is gone may be lost.
}

TEST_CASE_METHOD(Straight, "a node that stops logs the injected PUTs that had not left") {
  const Nid stranger = add({"10.0.0.3@o2ib"}).nid();
  for (int i = 0; i < 3; ++i) {
    REQUIRE(a.node().worker().inject({.target = {stranger}, .portal = portal}) == Errc::ok);
  }
  a.stop();
  CHECK(logged("stopped before 3 of its PUTs") == 1);
}

}  // namespace
}  // namespace ulnet::sim
