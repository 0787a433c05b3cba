#include "lnet/rpc/checksum.hpp"
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

TEST_CASE_METHOD(Sites,
                 "a call carries its opcode and fragments, and brings back status and body") {
  keep_requests();
  std::string head = "two ", tail = "parts", reply(16, '.');
  const std::array<Fragment, 3> parts{{{head.data(), 4}, {}, {tail.data(), 5}}};
  auto& call = start({.opcode = 7, .request = parts, .reply = reply, .timeout = 5s});
  rpc::Request& request = next_request();
  CHECK(request.opcode() == 7);
  CHECK(request.text() == "two parts");
  CHECK(request.client().nid == caller.nid());
  CHECK_FALSE(request.may_be_duplicate());
  CHECK(std::chrono::abs(request.deadline() - world.now() - 5s) < 100ms);
  request.reply(std::string{"done"}, -2);
  const rpc::Reply answer = must(finish(call));
  CHECK(answer.status == -2);
  CHECK(answer.size_bytes == 4);
  CHECK(reply == "done............");
}

TEST_CASE_METHOD(Sites, "a call is two messages, and leaves nothing behind") {
  echo();
  must(run({}));
  world.run_for(1s);
  const auto sent = [&] { return caller.counter("send_count") + server->counter("send_count"); };
  const std::uint64_t before = sent();
  for (int i = 0; i < 10; ++i) must(run({}));
  world.run_for(1min);
  CHECK(sent() - before == 20);
  CHECK(count("in_progress") == 0);
  CHECK(caller.unrest().empty());
  CHECK(server->unrest().empty());
}

TEST_CASE_METHOD(Sites, "request buffers refill themselves, also under a burst") {
  echo();
  std::deque<test::Bytes> requests, replies;
  for (std::uint64_t i = 0; i < 600; ++i) {
    start({.request = requests.emplace_back(test::pattern(8192, i)),
           .reply = replies.emplace_back(8192)});
  }
  for (const auto& ending : endings) must(finish(ending));
  CHECK(std::equal(requests.begin(), requests.end(), replies.begin(), test::same_bytes));
  CHECK(count("requests") == 600);
}

TEST_CASE_METHOD(Sites, "requests that never finish arriving do not stop a service") {
  server = &add({"10.0.0.4@tcp"});
  echo();
  must(run({}));
  Host& slow = add({"10.0.0.3@tcp"});
  expect(server->control().add_fault_rule({.kind = control::FaultRule::Kind::delay,
                                           .source = only("10.0.0.3@tcp"),
                                           .portal_mask = 1 << portal,
                                           .rate = 1,
                                           .latency = 1h}));
  const auto trickler = must(rpc::Client::create(slow.node()));
  static const test::Bytes largest(8192);
  for (int i = 0; i < 100; ++i) watch(send({.request = largest}, trickler.get()));
  world.run_for(100ms);
  CHECK(server->control().fault_rules().at(0).hits.at(1) >= 100);
  must(run({.timeout = 500ms}));
}

TEST_CASE_METHOD(Sites, "replies that have not left count against their client by their size") {
  server = &add({"10.0.0.4@tcp"});
  static const test::Bytes large(rpc::max_body_bytes);
  static test::Bytes reply(large.size());
  serve([](rpc::Request request) { request.reply(large); });
  expect(server->control().add_fault_rule({.kind = control::FaultRule::Kind::delay,
                                           .portal_mask = std::uint64_t{1} << rpc::client_portal,
                                           .rate = 1,
                                           .latency = 1h}));
  for (int i = 0; i < 100; ++i) start({.reply = reply});
  world.run_for(500ms);
  CHECK(count("requests") == 8);
}

TEST_CASE_METHOD(Sites, "what does not fit fails the call") {
  std::string data(101, 'x'), reply(99, '.');
  echo({.max_request_bytes = 100});
  CHECK(run({.request = data, .reply = data}).code() == Errc::too_large);
  CHECK(count("requests") == 0);
  CHECK(run({.request = {data.data(), 100}, .reply = reply}).code() == Errc::too_large);
  CHECK(reply == std::string(99, '.'));
  const std::vector<Fragment> many(256, {data.data(), 1});
  CHECK(run({.request = many}).code() == Errc::too_large);
  CHECK(run({.request = Fragment{nullptr, 1}}).code() == Errc::invalid_argument);
  CHECK(run({.timeout = -1ns}).code() == Errc::invalid_argument);

  echo({.max_request_bytes = rpc::max_body_bytes});
  test::Bytes largest = test::pattern(rpc::max_body_bytes, 1), back(largest.size());
  must(run({.request = largest, .reply = back, .checksum = true}));
  CHECK(test::same_bytes(largest, back));
}

TEST_CASE_METHOD(Sites, "a timeout of 0 is the default, as in C") {
  keep_requests();
  const TimePoint began = world.now();
  CHECK(run({.timeout = 0s}).code() == Errc::timed_out);
  CHECK(std::chrono::abs(world.now() - began - 30s) < 100ms);
}

TEST_CASE_METHOD(Sites, "a portal without a service fails a call at once, unless it waits") {
  const TimePoint began = world.now();
  CHECK(run({}).error().message() == "no such service");
  CHECK(world.now() - began < 100ms);
  CHECK(run({.timeout = 2s, .wait_for_server = true}).code() == Errc::no_service);
  auto& call = start({.wait_for_server = true});
  world.run_for(2s);
  keep_requests();
  CHECK_FALSE(next_request().may_be_duplicate());
  service.reset();
  world.run_for(5s);  // Copies of the request now find no service, but it will be answered.
  kept.back().reply();
  must(finish(call));
}

TEST_CASE_METHOD(Sites, "a service's options are checked") {
  const auto refusal = [&](const rpc::ServiceOptions& options) {
    return rpc::Service::create(server->node(), options, [](rpc::Request) {}).error().message();
  };
  echo();
  CHECK(refusal({.portal = portal}) == "portal 9 has a service already");
  CHECK(refusal({.portal = 63}) == "a service's portal is from 1 to 62, not 63");
  CHECK_THAT(refusal({.portal = 1, .max_request_bytes = 1 << 20}), Catch::Contains("at most"));
  CHECK_THAT(refusal({.portal = 1, .max_requests = 0}), Catch::Contains("max_requests"));
  CHECK_THAT(refusal({.portal = 1, .client_patience = 10ms}), Catch::Contains("client_patience"));
  CHECK_THAT(refusal({.portal = 1, .threads = 1, .executor = [](auto) {}}),
             Catch::Contains("either"));
  CHECK(rpc::Client::create(caller.node(), {.worker = 2}).code() == Errc::invalid_argument);
}

TEST_CASE_METHOD(Sites, "a request that is failed or dropped ends its call") {
  serve([](rpc::Request request) {
    if (request.opcode() == 1) request.fail(Errc::permission_denied);
  });
  CHECK(run({.opcode = 1}).code() == Errc::permission_denied);
  CHECK(run({.opcode = 2}).code() == Errc::io_error);
}

TEST_CASE_METHOD(Sites, "a handler's errno arrives unchanged, and is told from the transport's") {
  serve([](rpc::Request request) {
    std::array<char, 1> room{};
    // This fails first, as the call has no bulk.
    if (request.opcode() % 2 == 0) (void)request.read_bulk(room);
    request.fail(Errc{static_cast<int>(request.opcode())});
  });
  for (std::uint32_t number = 0; number <= 4096; number += number < 140 ? 1 : 4095 - 140) {
    const Error error = run({.opcode = number}).error();
    CHECK(static_cast<std::uint32_t>(error.code) == (number == 0 ? EIO : number));
    CHECK(error.from_handler == (number != EMSGSIZE));  // That is the error of the transfer.
  }
  CHECK(run({.opcode = 4096}).code() == Errc::io_error);
  CHECK(run({.opcode = ENOSPC}).error().message() == "No space left on device");
  CHECK(errc_from_errno(ENOSPC) == Errc{ENOSPC});

  echo();
  const Error by_library = run({.request = "no room for this"sv}).error();
  CHECK((by_library.code == Errc::too_large && !by_library.from_handler));
  service.reset();
  server->stop();
  const Error by_network = run({}).error();
  CHECK((by_network.code == Errc::connection_refused && !by_network.from_handler));
}

TEST_CASE_METHOD(Sites, "a deadline or a cancellation ends the call, and the server hears of it") {
  keep_requests();
  const bool by_deadline = GENERATE(false, true);
  const TimePoint began = world.now();
  auto pending = send({.timeout = 20s});
  const auto cancel = pending.canceller();
  auto& call = watch(std::move(pending));
  rpc::Request& request = next_request();
  if (!by_deadline) cancel();
  CHECK(finish(call).code() == (by_deadline ? Errc::timed_out : Errc::cancelled));
  CHECK(std::chrono::abs(world.now() - began - (by_deadline ? 20s : 0s)) < 100ms);
  world.run_for(100ms);
  CHECK(request.is_cancelled());
  CHECK(kept.size() == 1);
  CHECK(caller.counter("response_timeout_count") == 0);  // A slow handler is no fault of the path.

  auto& next = start({});
  cancel();  // Its slot now has another call.
  next_request().reply();
  must(finish(next));
}

TEST_CASE_METHOD(Sites, "a full service holds a client back, and has room for another") {
  server = &add({"10.0.0.4@tcp"});  // With one worker.
  keep_requests({.max_requests = 8});
  for (int i = 0; i < 50; ++i) start({});
  world.run_for(1s);
  CHECK(kept.size() == 4);
  CHECK(count("busy") > 46);
  CHECK(run({.timeout = 300ms}).code() == Errc::busy);
  endings.pop_back();

  const auto other = must(rpc::Client::create(add({"10.0.0.3@tcp"}).node()));
  watch(send({}, other.get()));
  CHECK(next_request().client().nid == nid_of("10.0.0.3@tcp"));

  for (std::size_t answered = 0; answered < 51; ++answered) {
    REQUIRE(world.run_until([&] { return kept.size() > answered; }, 1s));
    CHECK_FALSE(kept[answered].may_be_duplicate());
    kept[answered].reply();
  }
  for (const auto& ending : endings) must(finish(ending));
  CHECK(count("requests") == 51);
}

TEST_CASE_METHOD(Sites, "calls and requests outlast their client, service and running node") {
  keep_requests();
  auto& call = start({});
  rpc::Request& request = next_request();
  SECTION("the service goes") {
    service.reset();
    world.run_for(10ms);
    request.reply();
    must(finish(call));
  }
  SECTION("the client goes") {
    client.reset();
    CHECK(finish(call).code() == Errc::cancelled);
  }
  SECTION("the nodes stop") {
    caller.node().stop();
    server->node().stop();
    CHECK(call->code() == Errc::shut_down);
    CHECK(send({}).get().code() == Errc::shut_down);
    request.reply("late"sv);
    CHECK(count("in_progress") == 0);
  }
}

TEST_CASE_METHOD(Sites, "a service survives what is no request") {
  echo();
  test::Events events;
  test::Bytes junk = test::pattern(100, 3);
  for (const std::size_t size : {0, 39, 40, 100}) {
    const Fragment fragment{junk.data(), size};
    must(caller.node().worker().put({.target = {server->nid()},
                                     .portal = portal,
                                     .match_bits = size,
                                     .fragments = {&fragment, 1},
                                     .handler = &events}));
  }
  world.run_for(1s);
  CHECK(count("rejected") == 4);
  CHECK(count("requests") == 0);
  must(run({}));
}

TEST_CASE("the checksum is CRC32C") {
  CHECK(rpc::Checksum{}.add(std::as_bytes(std::span{"123456789"sv})).value() == 0xe3069283);
}

}  // namespace
}  // namespace ulnet::sim
