#include <cerrno>

#include "tests/selftest/rig.hpp"

namespace ulnet::selftest {
namespace {

struct SessionFixture {
  explicit SessionFixture(const ServiceOptions& options = {}) : served{port, options} {}

  template <class Request>
  typename Request::Reply ask(const Request& request, std::vector<std::byte> bulk = {},
                              std::uint32_t features = lst::known_features) {
    const LstRequest addressed{served.id, request, std::move(bulk)};
    const auto replies = ask_lst(*console, {&addressed, 1}, test_patience, features);
    REQUIRE(replies[0]);
    return std::get<typename Request::Reply>(replies[0]->body);
  }

  Result<std::string> ask(const control::Request& request) {
    const ControlRequest addressed{served.id, request};
    return ask_control(*console, {&addressed, 1}, test_patience)[0];
  }

  // Makes the served node a client of `peer`.
  std::uint32_t add_test(const Workload& workload, std::int32_t loops) {
    lst::TestRequest test = test_request_for(workload, lst::known_features);
    test.session = ours;
    test.loops = loops;
    test.is_client = 1;
    test.destination_count = 1;
    return ask(test, lst::encode_destinations({&peer.id, 1})).status;
  }

  lst::BatchReply batch(lst::BatchOperation operation, std::uint32_t test_index = 0) {
    return ask(
        lst::BatchRequest{.session = ours, .operation = operation, .test_index = test_index});
  }

  void wait_for(const std::function<bool()>& condition) {
    const TimePoint deadline = Clock::now() + test_patience;
    while (!condition()) {
      if (Clock::now() > deadline) FAIL("what the test waits for did not happen");
      console->run_until([] { return false; }, Clock::now() + std::chrono::milliseconds{5});
    }
  }

  std::uint16_t port = random_test_port();
  ServedNode served;
  ServedNode peer{port};
  std::unique_ptr<LocalNode> console = start_test_console(port);
  lst::SessionId ours{console->id().nid.nid4(), 1}, theirs{console->id().nid.nid4(), 2};
};

TEST_CASE_METHOD(SessionFixture, "a node is in one session, and says which in every reply") {
  CHECK(ask(lst::DebugRequest{}).status == ESRCH);
  CHECK(ask(lst::MakeSessionRequest{}).status == EINVAL);
  CHECK(ask(lst::MakeSessionRequest{.session = ours}, {}, 2).status == EPROTO);
  CHECK(ask(lst::MakeSessionRequest{.session = ours, .name = lst::Name::from("ours")}).timeout_s ==
        100);

  const auto refusal = ask(lst::MakeSessionRequest{.session = theirs});
  CHECK(refusal.status == EBUSY);
  CHECK(refusal.session == ours);
  CHECK(refusal.name.text() == "ours");
  CHECK(ask(lst::StatRequest{.session = theirs}).status == ESRCH);
  CHECK(ask(lst::StatRequest{.session = ours}, {}, 0).status == EPROTO);
  CHECK(ask(lst::RemoveSessionRequest{.session = theirs}).status == EBUSY);

  SECTION("each MAKE_SESSION needs its own REMOVE_SESSION") {
    ask(lst::MakeSessionRequest{.session = ours});
    CHECK(ask(lst::RemoveSessionRequest{.session = ours}).session == ours);
    CHECK(ask(lst::RemoveSessionRequest{.session = ours}).session.is_none());
  }
  SECTION("force takes the node") {
    CHECK(ask(lst::MakeSessionRequest{.session = theirs, .force = 1}).session == theirs);
  }
}

TEST_CASE_METHOD(SessionFixture, "a batch runs its loops, and can run again") {
  CHECK(add_test({.test = Test::ping}, 1) == ENOENT);
  ask(lst::MakeSessionRequest{.session = ours});
  CHECK(batch(lst::BatchOperation::run).status == ENOENT);
  CHECK(add_test({.test = Test::ping, .concurrency = 3}, 5) == 0);
  CHECK(add_test(
            {.test = Test::brw_write, .size = 8200, .concurrency = 100, .check = DataCheck::full},
            2) == 0);
  CHECK(add_test({.test = Test::brw_read, .size = 8192, .offset = 8, .check = DataCheck::simple},
                 4) == 0);
  for (const std::uint32_t runs : {1, 2}) {
    CHECK(batch(lst::BatchOperation::run).status == 0);
    wait_for([&] { return batch(lst::BatchOperation::query).active == 0; });
    const auto stat = ask(lst::StatRequest{.session = ours});
    CHECK(stat.rpc.sent == runs * (15 + 200 + 4));
    CHECK(stat.brw_errors + stat.ping_errors == 0);
    CHECK(stat.lnet.send_length > runs * 200 * 8200);
  }
  CHECK(batch(lst::BatchOperation::query, 4).status == ENOENT);
}

TEST_CASE("all loads and targets of a node share one budget of memory") {
  SessionFixture fixture{{.max_memory_bytes = 5 << 20}};
  const Workload large{
      .test = Test::brw_read, .size = 1 << 20, .concurrency = 3, .check = DataCheck::full};
  const auto open_target = [&](const Workload& workload) {
    const std::string plan = control::encode(control::TargetPlan{60, workload});
    return fixture.ask(control::Request{control::Verb::open_target, 1, plan});
  };
  const auto prepare = [&](const Workload& workload) {
    const control::JobPlan plan{60, workload, {to_string(fixture.peer.id)}};
    return fixture.ask(control::Request{control::Verb::prepare, 1, control::encode(plan)});
  };

  fixture.ask(lst::MakeSessionRequest{.session = fixture.ours});
  CHECK(fixture.add_test(large, 1) == 0);
  CHECK(fixture.add_test(large, 1) == ENOMEM);
  CHECK(prepare(large).code() == Errc::no_memory);
  CHECK_THAT(open_target(large).error().detail, Catch::Contains("of its 5120 KiB left"));
  // Empty messages still cost pages and bookkeeping.
  CHECK(open_target({.size = 0, .concurrency = 1024, .check = DataCheck::full}).code() ==
        Errc::no_memory);
  CHECK(prepare({.concurrency = 1024, .work_ns = 10'000'000}).code() == Errc::invalid_argument);

  fixture.ask(lst::RemoveSessionRequest{.session = fixture.ours});
  fixture.wait_for([&] { return static_cast<bool>(open_target(large)); });
}

TEST_CASE_METHOD(SessionFixture, "a node takes no more jobs than its limit") {
  const auto prepare = [&](std::uint64_t id) {
    return ask(
        control::Request{control::Verb::prepare, id, control::encode(control::JobPlan{600})});
  };
  for (std::uint64_t id = 0; id < ControlServer::max_jobs; ++id) REQUIRE(prepare(id));
  CHECK(prepare(1000).code() == Errc::limit_reached);
  CHECK(ask(control::Request{control::Verb::finish, 0}));
  CHECK(prepare(1000));
}

TEST_CASE_METHOD(SessionFixture, "an endless batch takes no new test, and stops without errors") {
  ask(lst::MakeSessionRequest{.session = ours});
  CHECK(add_test({.test = Test::brw_read, .size = 65536, .concurrency = 4}, -1) == 0);
  batch(lst::BatchOperation::run);
  CHECK(batch(lst::BatchOperation::query, 1).active == 4);
  CHECK(add_test({.test = Test::ping}, 1) == EBUSY);
  const std::uint32_t abort = GENERATE(0, 1);
  ask(lst::BatchRequest{
      .session = ours, .operation = lst::BatchOperation::stop, .argument = abort});
  wait_for([&] { return batch(lst::BatchOperation::query).active == 0; });
  CHECK(ask(lst::StatRequest{.session = ours}).brw_errors == 0);
}

TEST_CASE_METHOD(SessionFixture, "a node refuses a test that would crash a kernel server") {
  ask(lst::MakeSessionRequest{.session = ours});
  for (const std::uint32_t size : {0, 1001, 2 << 20}) {
    CHECK(add_test({.test = Test::brw_read, .size = size}, 1) == EINVAL);
  }
  CHECK(add_test({.test = Test::ping, .concurrency = 1025}, 1) == EINVAL);
  CHECK(add_test({.test = Test::ping}, 0) == EINVAL);
}

TEST_CASE_METHOD(SessionFixture, "each unit whose server is gone counts one error and ends") {
  peer.service.reset();
  peer.node.reset();
  ask(lst::MakeSessionRequest{.session = ours});
  REQUIRE(add_test({.test = Test::ping, .concurrency = 3}, -1) == 0);
  batch(lst::BatchOperation::run);
  wait_for([&] { return batch(lst::BatchOperation::query).active == 0; });
  CHECK(ask(lst::StatRequest{.session = ours}).ping_errors == 3);
  CHECK(ask(lst::StatRequest{.session = ours}).rpc.errors != 0);
  ask(lst::MakeSessionRequest{.session = theirs, .force = 1});
  CHECK(ask(lst::StatRequest{.session = theirs}).rpc.errors == 0);
}

TEST_CASE("a session whose console falls silent ends, and its load with it") {
  SessionFixture rig{{.session_timeout = std::chrono::seconds{3}}};
  rig.ask(lst::MakeSessionRequest{.session = rig.ours});
  REQUIRE(rig.add_test({.test = Test::ping}, -1) == 0);
  rig.batch(lst::BatchOperation::run);
  rig.wait_for([&] { return rig.ask(lst::DebugRequest{}).session.is_none(); });
  rig.ask(lst::MakeSessionRequest{.session = rig.ours});
  const std::uint32_t sent = rig.ask(lst::StatRequest{.session = rig.ours}).rpc.sent;
  CHECK(sent > 0);
  CHECK(rig.ask(lst::StatRequest{.session = rig.ours}).rpc.sent == sent);
}

TEST_CASE_METHOD(SessionFixture, "bad control requests are refused with their cause") {
  using control::Verb;
  const auto refusal = [&](const control::Request& request) {
    return ask(request).error().message();
  };
  CHECK_THAT(refusal({Verb{99}}), Catch::Contains("does not know request 99"));
  CHECK_THAT(refusal({Verb::status, 5}), Catch::Contains("lost the job"));
  CHECK_THAT(refusal({Verb::prepare, 5, std::string(100000, '[')}), Catch::Contains("not JSON"));
  CHECK_THAT(refusal({Verb::prepare, 5, R"({"workload":{"size":-1}})"}), Catch::Contains("size"));
  CHECK_THAT(refusal({Verb::prepare, 5, R"({"lease_seconds":1e300})"}), Catch::Contains("lease"));
  CHECK_THAT(refusal({Verb::open_target, 5, R"({"workload":{"fragments":0}})"}),
             Catch::Contains("fragments"));
  CHECK(ask({Verb::describe}));
}

TEST_CASE_METHOD(SessionFixture, "a node that the console drives reports each operation once") {
  const Test test =
      GENERATE(Test::ping, Test::put, Test::put_noack, Test::get, Test::brw_read, Test::brw_write);
  CAPTURE(name_of(test));
  const DataCheck check = test == Test::put_noack ? DataCheck::none : DataCheck::full;
  const auto run = run_between(*console, served.id, peer.id,
                               {.test = test,
                                .size = 5001,
                                .fragments = 3,
                                .concurrency = 4,
                                .check = check,
                                .seconds = 0.05});
  REQUIRE(run);
  CHECK(run->problems.empty());
  CHECK(run->ops >= 4);
  Histogram latencies;
  latencies.merge(run->latency_histogram_ns);
  CHECK(latencies.count() == (test == Test::put_noack ? 0 : run->ops));
  CHECK(run->cpu_ns_per_op.server > 0);
}

TEST_CASE_METHOD(SessionFixture, "at a fixed rate, latency counts from when an operation was due") {
  // Each takes 10 ms of the client and one is due every 1 ms, so they fall ever further behind.
  const auto run = run_between(*console, console->id(), served.id,
                               {.rate = 1000, .seconds = 0.3, .work_ns = 10'000'000});
  REQUIRE(run);
  CHECK(run->latency_us->max >= 9000.0 * static_cast<double>(run->ops));
}

TEST_CASE_METHOD(SessionFixture, "a service can end under load") {
  ask(lst::MakeSessionRequest{.session = ours});
  REQUIRE(add_test({.test = Test::brw_write, .size = 1 << 20, .concurrency = 8}, -1) == 0);
  batch(lst::BatchOperation::run);
  wait_for([&] { return ask(lst::StatRequest{.session = ours}).rpc.sent > 16; });
  (GENERATE(true, false) ? served : peer).service.reset();
}

}  // namespace
}  // namespace ulnet::selftest
