// Load makes senders wait, and what is dropped all the same is logged.
#include <ulnet/rpc.hpp>

#include "tests/lnet/routed.hpp"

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

TEST_CASE_METHOD(Scenario, "calls with bulk, one at a time, keep off a slow rail") {
  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp1"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@tcp1"});
  fabric.set_speed(b.nid(0), 4'000'000);
  fabric.set_speed(b.nid(1), 100'000);
  test::Bytes source(40'000), sink(40'000);
  std::optional<rpc::Request> served;
  auto service = expect(rpc::Service::create(b.node(), {.portal = 20}, [&](rpc::Request request) {
    served.emplace(std::move(request)).read_bulk(std::span{sink}).then([&](const Result<>&) {
      served->reply();
    });
  }));
  auto client = expect(rpc::Client::create(a.node()));
  int calls = 0;
  for (const TimePoint end = world.now() + 3s; world.now() < end; ++calls) {
    std::optional<Errc> status;
    client->call({.server = b.nid(), .portal = 20, .bulk_source = std::span{source}})
        .then([&](const Result<rpc::Reply>& reply) { status = reply.code(); });
    REQUIRE(world.run_until([&] { return status.has_value(); }, 1min));
    REQUIRE(status == Errc::ok);
  }
  CHECK(calls > 150);  // The fast rail alone could do 300, and the two in turn do 15.
  served.reset();
  client.reset();
  service.reset();
  cluster.stop_all();
}

TEST_CASE_METHOD(Routed,
                 "a router waits for a live destination that takes seconds over a message") {
  expect(client.control().remove_route(net_of("o2ib"), second.nid(0)));
  expect(server.control().remove_route(net_of("tcp"), second.nid(1)));
  change(first, &control::Settings::large_buffers, 4);
  send(client, server, 1);
  fabric.set_speed(server.nid(), 100'000);
  for (int i = 0; i < 3; ++i) traffic.start(client, server, {.size = 500'000, .ack = false});
  for (int i = 0; i < 17; ++i) {
    traffic.start(server, client, {.ack = false});
    world.run_for(1s);
  }
  for (const Transfer& transfer : traffic.transfers) CHECK(transfer.arrivals.size() == 1);
  CHECK(first.counter("drop_count") == 0);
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
