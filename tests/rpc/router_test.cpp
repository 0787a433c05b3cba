// The guarantee through a kernel router on its defaults, which repeats messages of every kind.
#include "tests/rpc/sites.hpp"
#include "tests/sim/kernel_router.hpp"

namespace ulnet::sim {
namespace {

struct Repeating : Sites {
  Repeating() {
    router.duplicates_one_in = 1;
    server = &add({"10.0.3.2@o2ib3"}, {.nids = {}, .routes = {{net_of("tcp2"), router.nids[1]}}});
    client = must(rpc::Client::create(lone.node()));
    world.run_for(1s);
  }
  ~Repeating() {
    kept.clear();
    service.reset();
    client.reset();
    cluster.stop_all();
  }

  // It remembers no call that it has answered, so that any copy would run.
  void serve_forgetfully(std::size_t max_requests) {
    serve(
        [this](rpc::Request request) {
          ++(request.may_be_duplicate() ? marked_runs : unmarked_runs)[request.opcode()];
          copy_back(std::move(request));
        },
        {.max_requests = max_requests, .history_bytes = 0});
  }
  static Detached copy_back(rpc::Request request) {
    test::Bytes data(request.bulk_source_bytes());
    if (co_await request.read_bulk(data)) (void)co_await request.write_bulk(data);
    request.reply();
  }

  KernelRouter router{world, fabric, {nid_of("10.0.2.9@tcp2"), nid_of("10.0.3.9@o2ib3")}};
  Host& lone = add({"10.0.2.1@tcp2"}, {.nids = {}, .routes = {{net_of("o2ib3"), router.nids[0]}}});
  std::map<std::uint32_t, int> unmarked_runs, marked_runs;
  std::deque<test::Bytes> sources, sinks;
};

TEST_CASE_METHOD(Repeating, "a router's copies of requests, refusals and bulk run no call twice") {
  constexpr std::uint32_t calls = 60;
  serve_forgetfully(8);
  for (std::uint32_t i = 0; i < calls; ++i) {
    start({.opcode = i,
           .bulk_source = sources.emplace_back(test::pattern(std::size_t{i} * 500, i)),
           .bulk_sink = sinks.emplace_back(std::size_t{i} * 500),
           .checksum = i % 2 == 0});
  }
  for (const auto& ending : endings) must(finish(ending));
  world.run_for(3min);
  CHECK(std::equal(sources.begin(), sources.end(), sinks.begin(), test::same_bytes));
  CHECK(count("busy") > 0);
  CHECK(router.duplicates > std::uint64_t{4} * calls);
  CHECK(count("requests") == calls);
  CHECK(marked_runs.empty());
}

TEST_CASE_METHOD(Repeating,
                 "a router's copy that reaches a restarted server does not run unmarked") {
  constexpr std::uint32_t calls = 40;
  serve([this](rpc::Request request) {
    ++unmarked_runs[request.opcode()];
    kept.push_back(std::move(request));
  });
  for (std::uint32_t i = 0; i < calls; ++i) {
    start({.opcode = i, .timeout = 2min, .wait_for_server = true});
  }
  REQUIRE(world.run_until([&] { return kept.size() == calls; }, 1s));
  server->node().stop();  // First, so that no call is answered.
  kept.clear();
  service.reset();
  server->stop();
  server->start();
  serve_forgetfully(2048);
  for (const auto& ending : endings) must(finish(ending));
  world.run_for(3min);
  CHECK(server->counter("drop_count") > 0);
  for (std::uint32_t i = 0; i < calls; ++i) {
    CHECK(unmarked_runs[i] == 1);
    CHECK(marked_runs[i] >= 1);
  }
}

}  // namespace
}  // namespace ulnet::sim
