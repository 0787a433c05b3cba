// Seeing calls: their counts, the list of those in flight, slow ones, and the tracer.
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

bool is_about(Duration time, Duration expected) { return std::chrono::abs(time - expected) < 50ms; }

TEST_CASE_METHOD(Sites, "both ends count calls, errors and latencies by opcode") {
  keep_requests();
  for (const Errc result : {Errc::ok, Errc::ok, Errc::not_found}) {
    auto& call = start({.opcode = 5});
    rpc::Request& request = next_request();
    world.run_for(100ms);
    result == Errc::ok ? request.reply() : request.fail(result);
    CHECK(finish(call).code() == result);
  }
  client.reset();  // The counts are the node's.
  for (Host* host : {&caller, server}) {
    const auto opcodes = rpc::statistics(host->node()).opcodes;
    REQUIRE(opcodes.size() == 1);
    CHECK(opcodes[0].side == (host == server ? rpc::Side::server : rpc::Side::client));
    CHECK((opcodes[0].portal == portal && opcodes[0].opcode == 5));
    CHECK((opcodes[0].calls == 3 && opcodes[0].errors == 1));
    CHECK(opcodes[0].histogram[17] == 3);  // From 65 to 131 ms.
    CHECK(is_about(opcodes[0].total_time, 300ms));
  }
  CHECK(rpc::statistics(server->node()).services.at(portal).at("requests") == 3);
}

TEST_CASE_METHOD(Sites, "a client cannot fill the table of opcodes") {
  echo({.monitor = {.histograms = false}});
  for (std::uint32_t opcode = 0; opcode < 300; ++opcode) must(run({.opcode = ~opcode}));
  const auto opcodes = rpc::statistics(caller.node()).opcodes;
  CHECK(opcodes.size() == 257);
  CHECK((opcodes.back().other_opcodes && opcodes.back().calls == 44));
  CHECK(rpc::statistics(server->node()).opcodes.empty());
}

TEST_CASE_METHOD(Sites, "a slow call says where its time went, under one trace id at both ends") {
  std::vector<rpc::CallRecord> traced;
  std::function<void()> task;
  test::Bytes data(1 << 20), room(data.size());
  server = &add({"10.0.0.4@tcp"});
  fabric.set_speed(server->nid(), 2 << 20);
  auto& call = start({.opcode = 3, .bulk_source = data, .wait_for_server = true, .trace_id = 42});
  world.run_for(3s);
  keep_requests(
      {.executor = [&](std::function<void()> given) { task = std::move(given); },
       .monitor = {.trace = [&](const rpc::CallRecord& record) { traced.push_back(record); }}});
  REQUIRE(world.run_until([&] { return task != nullptr; }, 1s));
  world.run_for(1s);
  task();
  world.run_for(2s);

  const auto in_flight = must(rpc::calls_in_flight(server->node()));
  REQUIRE(in_flight.size() == 1);
  CHECK((in_flight[0].trace_id == 42 && is_about(in_flight[0].total, 3s)));
  CHECK(must(rpc::calls_in_flight(caller.node())).at(0).peer.nid == server->nid());
  (void)kept.at(0).read_bulk(room);
  kept[0].reply();
  must(finish(call));

  const rpc::CallRecord at_server = rpc::slow_calls(server->node()).at(0);
  CHECK((at_server.trace_id == 42 && at_server.opcode == 3 && at_server.bulk_bytes == data.size()));
  CHECK(is_about(at_server.queued, 1s));
  CHECK(is_about(at_server.handler, 2s));
  CHECK(is_about(at_server.bulk, 500ms));
  const rpc::CallRecord at_client = rpc::slow_calls(caller.node()).at(0);
  CHECK(at_client.trace_id == 42);
  CHECK(at_client.queued >= 3s);
  CHECK(is_about(at_client.handler, at_server.total));
  CHECK(is_about(at_client.network, 0s));
  CHECK((traced.size() == 1 && traced[0].total == at_server.total));
  CHECK(must(rpc::calls_in_flight(server->node())).empty());
}

}  // namespace
}  // namespace ulnet::sim
