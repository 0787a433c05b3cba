// What the library does for a server: priorities, executors, draining and forwarding.
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

using rpc::Priority;

TEST_CASE_METHOD(Sites, "a service that is full for one priority has room for a higher") {
  server = &add({"10.0.0.4@tcp"});  // With one worker.
  keep_requests({.max_requests = 16});
  for (const auto& [priority, admitted] :
       {std::pair{Priority::low, 4U}, {Priority::normal, 8U}, {Priority::high, 10U}}) {
    for (int i = 0; i < 20; ++i) start({.priority = priority});
    world.run_for(100ms);
    CHECK(kept.size() == admitted);
    CHECK(kept.back().priority() == priority);
  }
}

TEST_CASE_METHOD(Sites, "bulk of high priority passes the bulk that waits for credits") {
  server = &add({"10.0.0.4@tcp"});
  fabric.set_speed(server->nid(), 8 << 20);
  static test::Bytes at_client(1 << 20), at_server(1 << 20);
  serve([](rpc::Request request) { (void)request.write_bulk(at_server), request.reply(); });
  const auto last = GENERATE(Priority::normal, Priority::high);
  for (int i = 0; i < 200; ++i) start({.bulk_sink = at_client, .timeout = 1min});
  world.run_for(1s);
  must(run({.bulk_sink = at_client, .timeout = 1min, .priority = last}));
  const auto ended =
      std::ranges::count_if(endings, [](const auto& ending) { return ending.has_value(); });
  CHECK((ended < 100) == (last == Priority::high));
}

TEST_CASE_METHOD(Sites, "an executor runs requests by priority, and none that was given up") {
  std::vector<std::function<void()>> tasks;
  std::vector<std::uint32_t> order;
  serve([&](rpc::Request request) { order.push_back(request.opcode()), request.reply(); },
        {.executor = [&](std::function<void()> task) { tasks.push_back(std::move(task)); }});
  start({.opcode = 3, .priority = Priority::low});
  start({.opcode = 2});
  start({.opcode = 1, .priority = Priority::high});
  CHECK(run({.opcode = 4, .timeout = 1s}).code() == Errc::timed_out);
  world.run_for(10ms);
  for (const auto& task : std::exchange(tasks, {})) task();
  CHECK(order == std::vector<std::uint32_t>{1, 2, 3});
  for (std::size_t i = 0; i < 3; ++i) must(finish(endings[i]));

  auto& waiting = start({.wait_for_server = true});
  world.run_for(10ms);
  keep_requests();
  tasks.at(0)();  // Its service has gone.
  CHECK(order.size() == 3);
  CHECK_FALSE(next_request().may_be_duplicate());
  kept.back().reply();
  must(finish(waiting));
}

TEST_CASE_METHOD(Sites, "a draining service takes no new call, and finishes those that it has") {
  keep_requests();
  auto& running = start({});
  rpc::Request& request = next_request();
  auto drained = service->drain(10s);
  CHECK(run({}).code() == Errc::no_service);
  auto& waiting = start({.wait_for_server = true});
  world.run_for(5s);
  REQUIRE_FALSE(drained.has_ended());
  SECTION("in time") {
    request.reply();
    must(finish(running));
    world.run_for(10ms);
    REQUIRE(drained.has_ended());
    must(drained.get());
    echo();
    must(finish(waiting));
  }
  SECTION("too late") {
    world.run_for(6s);
    REQUIRE(drained.has_ended());
    CHECK(drained.get().code() == Errc::timed_out);
    CHECK(request.is_cancelled());
  }
  SECTION("the node stops") {
    server->node().stop();
    REQUIRE(drained.has_ended());
    CHECK(drained.get().code() == Errc::shut_down);
  }
  CHECK(kept.size() == 1);
}

TEST_CASE_METHOD(Sites, "a handler may destroy its own service, and answer twice") {
  serve([this, text = std::string(100, 'x')](rpc::Request request) {
    service.reset();
    request.reply(text);
    request.reply();
    std::array<char, 1> room{};
    CHECK(request.read_bulk(room).get().code() == Errc::invalid_argument);
  });
  std::string reply(100, '.');
  must(run({.reply = reply}));
  CHECK(reply == std::string(100, 'x'));
}

// Each of three replicas stores the client's bulk, and passes it on to the next.
struct Chain : Sites {
  struct Replica {
    Host* host = nullptr;
    std::unique_ptr<rpc::Client> client{};
    std::unique_ptr<rpc::Service> service{};
    test::Bytes stored{};
    Ending<void> received{};
    std::uint64_t trace_id = 0;
  };

  Chain() {
    for (const char* nid : {"10.0.0.11@tcp", "10.0.0.12@tcp", "10.0.0.13@tcp"}) {
      Replica& replica = replicas.emplace_back(Replica{&add({nid}, {.nids = {}, .workers = 2})});
      fabric.set_speed(replica.host->nid(), 4 << 20);
      replica.client = must(rpc::Client::create(replica.host->node(), {.worker = 1}));
      replica.service =
          must(rpc::Service::create(replica.host->node(), {.portal = portal},
                                    [this, index = replicas.size() - 1](rpc::Request request) {
                                      store(index, std::move(request));
                                    }));
    }
    server = replicas[0].host;
  }
  ~Chain() {
    for (Replica& replica : replicas) replica.host->node().stop();
  }

  // The opcode is the number of replicas that are still to follow.
  Detached store(std::size_t index, rpc::Request request) {
    Replica& self = replicas[index];
    self.trace_id = request.trace_id();
    self.stored.resize(request.bulk_source_bytes());
    if (request.opcode() == 0) {
      self.received = co_await request.read_bulk(self.stored);
      co_return request.reply();
    }
    const rpc::Call next{.server = replicas[index + 1].host->nid(),
                         .portal = portal,
                         .opcode = request.opcode() - 1,
                         .checksum = checksum};
    auto both = request.forward(*self.client, next, self.stored);
    self.received = co_await both.received;
    const auto reply = co_await both.replied;
    reply ? request.reply() : request.fail(reply.code());
  }
  Duration time_to_store(const test::Bytes& data, std::uint32_t followers) {
    const TimePoint began = world.now();
    must(run({.opcode = followers, .bulk_source = data, .checksum = checksum, .trace_id = 77}));
    return world.now() - began;
  }

  const bool checksum = GENERATE(false, true);
  std::deque<Replica> replicas;
};

TEST_CASE_METHOD(Chain,
                 "forwarded bulk reaches every replica, in little more than the time of one") {
  for (const std::size_t size : {0, 1, 131'073, (8 << 20) + 5}) {
    const test::Bytes data = test::pattern(size, size);
    const Duration chained = time_to_store(data, 2);
    for (const Replica& replica : replicas) {
      CHECK(test::same_bytes(replica.stored, data));
      CHECK(replica.trace_id == 77);
    }
    if (size > 1 << 20) CHECK(chained < 1.6 * time_to_store(data, 0));
  }
}

TEST_CASE_METHOD(Chain, "forwarding ends everywhere when a link of the chain breaks") {
  const test::Bytes data = test::pattern(8 << 20, 1);
  auto pending = send({.opcode = 2, .bulk_source = data, .checksum = checksum});
  const auto cancel = pending.canceller();
  auto& call = watch(std::move(pending));
  REQUIRE(world.run_until([&] { return !replicas[2].stored.empty(); }, 1s));
  world.run_for(700ms);
  SECTION("the client gives up") {
    cancel();
    for (const Replica& replica : replicas)
      CHECK(finish(replica.received).code() == Errc::cancelled);
  }
  SECTION("the last replica stops") {
    replicas[2].host->node().stop();
    CHECK(replicas[2].received->code() == Errc::shut_down);
    CHECK(finish(call).error().from_handler);
    CHECK(test::same_bytes(replicas[1].stored, data));
  }
  world.run_for(1s);
  for (const Replica& replica : replicas) CHECK(replica.service->counters().at("in_progress") == 0);
}

}  // namespace
}  // namespace ulnet::sim
