// A call and its transfers last until their deadline if they were asked to, and never much longer.
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

// A client with one rail, and a server on its net or behind a router.
struct Distant : Sites {
  Distant() {
    if (!routed) {
      server = &add({("10.0.2.2@" + net).c_str()});
    } else {
      add({("10.0.2.9@" + net).c_str(), "10.0.3.9@tcp3"}, {.nids = {}, .settings = {.routing = 1}});
      server = &add({"10.0.3.2@tcp3"});
      expect(lone.control().add_route({net_of("tcp3"), nid_of("10.0.2.9@" + net)}));
      expect(server->control().add_route({net_of(net), nid_of("10.0.3.9@tcp3")}));
      world.run_for(1s);
    }
    client = must(rpc::Client::create(lone.node()));
    keep_requests();
  }
  ~Distant() {
    kept.clear();
    service.reset();
    client.reset();
    cluster.stop_all();  // Transfers end here, into the members below.
  }

  void start_transfer(rpc::Request& request, bool server_reads) {
    (server_reads ? request.read_bulk(at_server) : request.write_bulk(at_server))
        .then([this](const Result<void>& result) { transfer = result; });
  }

  const std::string net = GENERATE("tcp2", "o2ib2");
  const bool routed = GENERATE(false, true);
  Host& lone = add({("10.0.2.1@" + net).c_str()});
  test::Bytes at_client = test::Bytes(12 << 20), at_server = test::Bytes(12 << 20);
  Ending<void> transfer;
};

TEST_CASE_METHOD(Distant, "a call and its transfer end within a second of their deadline") {
  const bool server_reads = GENERATE(false, true);
  const bool messages_are_delayed = GENERATE(false, true);
  CAPTURE(net, routed, server_reads, messages_are_delayed);
  const TimePoint deadline = world.now() + 2s;
  auto& call = start({.bulk_source = at_client, .bulk_sink = at_client, .timeout = 2s});
  start_transfer(next_request(), server_reads);
  const std::uint64_t before = lone.counter("recv_count");
  REQUIRE(world.run_until([&] { return lone.counter("recv_count") > before; }, 1s));
  if (messages_are_delayed) {
    for (Host* host : {&lone, server}) {
      expect(host->control().add_fault_rule(
          {.kind = control::FaultRule::Kind::delay, .rate = 1, .latency = 1h}));
    }
  } else {
    fabric.set_cable(lone.nid(), Cable::silent);
  }
  CHECK(finish(call).code() == Errc::timed_out);
  CHECK(world.now() >= deadline);
  CHECK_FALSE(finish(transfer));
  CHECK(world.now() - deadline < 1s);
}

TEST_CASE_METHOD(Distant, "with wait_for_server, bulk outlasts a burst of resets and an outage") {
  const bool server_reads = GENERATE(false, true);
  CAPTURE(net, routed, server_reads);
  (server_reads ? at_client : at_server) = test::pattern(at_client.size(), 5);
  auto& call = start(
      {.bulk_source = at_client, .bulk_sink = at_client, .timeout = 9min, .wait_for_server = true});
  rpc::Request& request = next_request();
  start_transfer(request, server_reads);
  request.reply();
  for (int resets = 0; resets < 40; ++resets) {
    world.run_for(50us);
    fabric.reset(server->nid());
  }
  fabric.set_cable(server->nid(), Cable::unplugged);
  world.run_for(20s);
  CHECK_FALSE(transfer.has_value());
  fabric.set_cable(server->nid(), Cable::whole);
  must(finish(call));
  CHECK(test::same_bytes(at_client, at_server));
  CHECK(count("requests") == 1);
  CHECK(logged("0@lo") == 0);
}

TEST_CASE_METHOD(Distant, "a transfer that waits out an outage ends when its node stops") {
  CAPTURE(net, routed);
  start({.bulk_source = at_client, .timeout = 9min, .wait_for_server = true});
  rpc::Request& request = next_request();
  fabric.set_cable(server->nid(), Cable::unplugged);
  start_transfer(request, true);
  world.run_for(20s);
  service.reset();
  world.run_for(250ms);
  REQUIRE_FALSE(transfer.has_value());
  server->node().stop();
  REQUIRE(transfer.has_value());
  CHECK(transfer->code() == Errc::shut_down);
}

TEST_CASE_METHOD(Distant,
                 "with wait_for_server, a call is served soon after a late server starts") {
  CAPTURE(net, routed);
  service.reset();
  server->stop();
  auto& call = start({.timeout = 1min, .wait_for_server = true});
  world.run_for(20s);
  CHECK_FALSE(call.has_value());
  server->start();
  if (routed) expect(server->control().add_route({net_of(net), nid_of("10.0.3.9@tcp3")}));
  echo();
  const TimePoint started = world.now();
  must(finish(call));
  CHECK(world.now() - started < 9s);
}

TEST_CASE_METHOD(Sites, "pieces that queue on a slow link for half a minute are sent once") {
  const bool server_reads = GENERATE(false, true);
  constexpr std::size_t size = 6 << 20, calls = 5;
  server = &add({"10.0.0.4@tcp"});
  fabric.set_speed(server->nid(), 1 << 20);
  static test::Bytes at_client(size), at_server(size);
  serve([&](rpc::Request request) {
    (void)(server_reads ? request.read_bulk(at_server) : request.write_bulk(at_server));
    request.reply();
  });
  const TimePoint began = world.now();
  for (std::size_t i = 0; i < calls; ++i) {
    start({.bulk_source = at_client, .bulk_sink = at_client, .timeout = 2min});
  }
  for (const auto& ending : endings) must(finish(ending));
  CHECK(world.now() - began > 29s);
  world.run_for(1min);
  CHECK((server_reads ? caller : *server).counter("send_length") < (calls * size) + (1 << 20));
}

TEST_CASE_METHOD(Sites, "a transfer does not wait for ever for a dead client without a deadline") {
  keep_requests();
  test::Bytes data(100), room(100);
  start({.bulk_source = data, .timeout = Duration::max(), .wait_for_server = true});
  rpc::Request& request = next_request();
  for (std::size_t rail = 0; rail < 2; ++rail) fabric.set_cable(caller.nid(rail), Cable::silent);
  const auto transfer = request.read_bulk(room);
  world.run_for(9min);
  CHECK_FALSE(transfer.has_ended());
  CHECK(world.run_until([&] { return transfer.has_ended(); }, 3min));
}

}  // namespace
}  // namespace ulnet::sim
