// The guarantee: what a call does when messages are lost, and paths and servers fail.
#include "lnet/rpc/wire.hpp"
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

void drop_on(Host& host, std::uint32_t portal, std::uint32_t one_in = 1) {
  expect(
      host.control().add_fault_rule({.portal_mask = std::uint64_t{1} << portal, .rate = one_in}));
}

void drop_nothing(Host& host) {
  host.control().remove_fault_rules([](const auto&) { return true; });
}

// A request without a client, which would send it again.
class BareRequest {
 public:
  explicit BareRequest(std::uint32_t slot) : id_{7, rpc::wire::call_number(slot, 1)} {
    rpc::wire::encode_header({}, id_, {}, bytes_);
  }
  void send(Host& from, Host& to, EventHandler& handler) {
    const Fragment fragment{bytes_.data(), bytes_.size()};
    must(from.node().worker().put({.target = {to.nid()},
                                   .portal = Sites::portal,
                                   .match_bits = id_.call,
                                   .fragments = {&fragment, 1},
                                   .header_data = id_.client,
                                   .handler = &handler}));
  }

 private:
  rpc::RequestId id_;
  std::array<std::byte, rpc::wire::header_bytes> bytes_{};
};

TEST_CASE_METHOD(Sites, "a lost reply is sent again, and the handler does not run again") {
  echo();
  std::string reply(4, '.');
  drop_on(caller, rpc::client_portal);
  auto& call = start({.request = "once"sv, .reply = reply});
  world.run_for(5s);
  CHECK_FALSE(call.has_value());
  drop_nothing(caller);
  must(finish(call));
  CHECK(reply == "once");
  CHECK(count("requests") == 1);
  CHECK(count("duplicates") == 3);
}

TEST_CASE_METHOD(Sites, "a copy is known from a NID that the service takes for another node") {
  echo();
  BareRequest request{0};
  test::Events events;
  for (Host* sender : {&caller, &add({"10.0.0.3@tcp"})}) {
    request.send(*sender, *server, events);
    world.run_for(1s);
  }
  CHECK(count("requests") == 1);
  CHECK(count("duplicates") == 1);
}

TEST_CASE_METHOD(Sites, "a client has another id for each server") {
  keep_requests();
  start({});
  const std::uint64_t first = next_request().id().client;
  start({});
  CHECK(next_request().id().client == first);
  watch(client->call({.server = *Nid::parse("10.0.1.2@o2ib"), .portal = portal}));
  CHECK(next_request().id().client != first);
}

TEST_CASE_METHOD(Sites, "a copy that the service does not remember is marked, under the same id") {
  const bool restarts = GENERATE(false, true);
  keep_requests({.history_bytes = restarts ? 1U << 20 : 0});
  drop_on(caller, rpc::client_portal);
  auto& call = start({.wait_for_server = true});
  const rpc::RequestId id = next_request().id();
  kept.back().reply();
  world.run_for(100ms);
  drop_nothing(caller);
  if (restarts) {
    service.reset();
    server->stop();
    world.run_for(5s);
    server->start();
    keep_requests();
  }
  rpc::Request& again = next_request();
  CHECK(again.id() == id);
  CHECK(again.may_be_duplicate());
  again.reply();
  must(finish(call));
  start({});
  CHECK(next_request().id() != id);
}

// A full service refuses a request through a router, and has a spare router.
struct RoutedRefusal : Sites {
  RoutedRefusal() {
    // Unchecked, the spare has no connection that a reset could break.
    server = &add({"10.0.1.4@o2ib"}, {.nids = {}, .settings = {.alive_router_check_interval = 0}});
    keep_requests({.max_requests = 1});
    const HostConfig routing{.nids = {}, .settings = {.routing = 1}};
    Host& router = add({"10.0.0.8@tcp", "10.0.1.8@o2ib"}, routing);
    Host& spare = add({"10.0.0.9@tcp", "10.0.1.9@o2ib"}, routing);
    expect(sender.control().add_route({net_of("o2ib"), router.nid(0)}));
    expect(server->control().add_route({net_of("tcp"), router.nid(1)}));
    expect(server->control().add_route({net_of("tcp"), spare.nid(1), -1, 1}));
    world.run_for(1s);

    must(sender.node().worker().attach(
        {.portal = rpc::client_portal, .ignore_bits = ~std::uint64_t{0}},
        {.accept_put = true, .handler = &answers}));
    running.send(sender, *server, sent);
    next_request();
    refused.send(sender, *server, sent);
    REQUIRE(world.run_until([&] { return count("busy") == 1; }, 1min));
  }
  ~RoutedRefusal() { sender.stop(); }

  Host& sender = add({"10.0.0.5@tcp"});
  test::Events sent, answers;
  BareRequest running{0}, refused{1};
};

// The client would take the second for an answer to its next copy, which may have run.
TEST_CASE("a refusal that is sent again arrives once") {
  unsigned resent = 0, arrived_before = 0;
  for (unsigned steps_to_reset = 0; steps_to_reset < 12; ++steps_to_reset) {
    RoutedRefusal net;
    unsigned steps = 0;
    net.world.run_until([&] { return steps++ == steps_to_reset; }, 1s);
    net.fabric.reset(net.server->nid());
    net.world.run_for(10s);
    CHECK(net.answers.size() == 1);
    if (net.server->counter("resend_count") != 0) ++resent;
    if (net.sender.counter("recognised_copies") != 0) ++arrived_before;
  }
  CHECK(arrived_before > 0);
  CHECK(resent > arrived_before);
}

TEST_CASE_METHOD(Sites, "a call to a server that is down fails at once, and says why") {
  server->stop();
  const TimePoint began = world.now();
  CHECK(run({}).code() == Errc::connection_refused);
  CHECK(world.now() - began < 1s);
  CHECK(run({.timeout = 5s, .wait_for_server = true}).code() == Errc::timed_out);
}

Detached copy_through(rpc::Request request) {
  test::Bytes data(request.bulk_source_bytes());
  if (co_await request.read_bulk(data)) (void)co_await request.write_bulk(data);
  request.reply(request.body());
}

TEST_CASE_METHOD(Sites, "under loss, resets and cut rails each call runs once, with its data") {
  const std::uint64_t seed = GENERATE(range(0, 8));
  CAPTURE(seed);
  World dice{seed};
  std::map<rpc::RequestId, int> runs;
  serve([&](rpc::Request request) {
    ++runs[request.id()];
    copy_through(std::move(request));
  });
  drop_on(*server, portal, 10);
  drop_on(caller, rpc::client_portal, 30);

  struct Job {
    test::Bytes source, sink;
    std::uint64_t number = 0, reply = 0;
  };
  std::deque<Job> jobs;
  for (std::uint64_t i = 1; i <= 150; ++i) {
    const std::size_t size = dice.one_in(20) ? dice.below(2 << 20) : dice.below(5000);
    Job& job = jobs.emplace_back(Job{test::pattern(size, i), test::Bytes(size), i});
    start({.request = rpc::bytes_of(job.number),
           .reply = rpc::bytes_of(job.reply),
           .bulk_source = job.source,
           .bulk_sink = job.sink,
           .timeout = 5min,
           .wait_for_server = true,
           .checksum = dice.one_in(2)});
    world.run_for(dice.between(0us, 300us));
    if (dice.one_in(40)) fabric.reset(server->nid(dice.below(2)));
    if (i == 100) {
      fabric.set_cable(server->nid(seed % 2), seed % 4 < 2 ? Cable::silent : Cable::unplugged);
    }
  }
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    must(finish(endings[i]));
    REQUIRE(jobs[i].reply == jobs[i].number);
    REQUIRE(test::same_bytes(jobs[i].source, jobs[i].sink));
  }
  CHECK(runs.size() == jobs.size());
  CHECK(count("requests") == jobs.size());
  CHECK(count("duplicates") > 0);
}

}  // namespace
}  // namespace ulnet::sim
