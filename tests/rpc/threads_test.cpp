// The ways to wait, and calls from threads that are not the worker's.
#include <sys/mman.h>

#include <future>
#include <thread>

#include "tests/rpc/tcp_nodes.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;

// Serves each request on a thread of its own, which blocks.
struct ThreadedServer {
  ~ThreadedServer() {
    service.reset();
    threads.clear();
  }

  static void copy_back(rpc::Request request) {
    Bytes data(request.bulk_source_bytes());
    if (request.read_bulk(data).get()) (void)request.write_bulk(data).get();
    request.reply({}, static_cast<std::int32_t>(request.opcode()));
  }

  std::unique_ptr<Node> node = tcp_node(1, {.workers = 2});
  std::mutex mutex;
  std::vector<std::jthread> threads;
  std::unique_ptr<rpc::Service> service =
      must(rpc::Service::create(*node, {.portal = 9}, [this](rpc::Request request) {
        const std::lock_guard lock{mutex};
        threads.emplace_back(copy_back, std::move(request));
      }));
};

bool copies(rpc::Client& client, std::uint32_t number) {
  Bytes source = pattern(std::size_t{number} * 997, number), sink(source.size());
  const auto reply = client
                         .call({.server = tcp_nid(1),
                                .portal = 9,
                                .opcode = number,
                                .bulk_source = source,
                                .bulk_sink = sink,
                                .timeout = 5min})
                         .get();
  return reply && reply->status == static_cast<std::int32_t>(number) && same_bytes(source, sink);
}

TEST_CASE_METHOD(ThreadedServer, "many threads block on one client") {
  const auto caller = tcp_node(2, {.workers = 2});
  const auto client = must(rpc::Client::create(*caller, {.worker = 1}));
  std::atomic<int> good{0};
  {
    std::vector<std::jthread> callers(4);
    for (auto& each : callers) {
      each = std::jthread{[&] {
        for (std::uint32_t i = 0; i < 25; ++i) good += copies(*client, i) ? 1 : 0;
      }};
    }
  }
  CHECK(good == 100);
}

TEST_CASE_METHOD(ThreadedServer, "a thread that drives the workers drives them while it blocks") {
  const auto caller = tcp_node(2, {.workers = GENERATE(1U, 2U), .own_threads = false});
  const auto client = must(rpc::Client::create(*caller));
  CHECK(copies(*client, 5));
  caller->worker().progress();
  CHECK(copies(*client, 2000));
}

TEST_CASE("a call that blocks wakes the application's loop, which it has left unarmed") {
  const auto node = must(Node::create({.own_threads = false}));
  Worker& worker = node->worker();
  pollfd loop{must(worker.wait_fd()), POLLIN, 0};
  while (worker.progress() || !worker.prepare_wait()) continue;
  const auto client = must(rpc::Client::create(*node));
  CHECK(
      client
          ->call({.server = Nid::loopback(), .portal = 9, .timeout = 20ms, .wait_for_server = true})
          .get()
          .code() == Errc::no_service);
  CHECK(::poll(&loop, 1, 0) == 1);
}

Detached call_in_turn(rpc::Client& client, std::promise<std::vector<Errc>>& done) {
  std::vector<Errc> codes;
  const rpc::Call call{.server = tcp_nid(1), .portal = 9};
  codes.push_back((co_await client.call({})).code());
  auto unserved = client.call({.server = tcp_nid(1), .portal = 10});
  codes.push_back((co_await unserved).code());
  std::array both{client.call(call), client.call(call)};
  codes.push_back((co_await both[0]).code());
  codes.push_back((co_await both[1]).code());
  done.set_value(codes);
}

TEST_CASE_METHOD(ThreadedServer, "a coroutine awaits calls that have ended, and that have not") {
  std::promise<std::vector<Errc>> done;
  const auto caller = tcp_node(2, {.own_threads = false});
  const auto client = must(rpc::Client::create(*caller));
  auto codes = done.get_future();
  call_in_turn(*client, done);
  drive_until({&caller->worker()}, [&] { return codes.wait_for(0s) == std::future_status::ready; });
  CHECK(codes.get() == std::vector{Errc::invalid_argument, Errc::no_service, Errc::ok, Errc::ok});
}

TEST_CASE_METHOD(ThreadedServer, "a client on its server's own address is served") {
  const auto caller = must(Node::create({.drivers = {tcp_driver()}}));
  must(caller->add_interface(
      {.nid = tcp_nid(1), .tunables = {{"accept_port", "19877"}, {"accept", "none"}}}));
  const auto own = must(rpc::Service::create(*caller, {.portal = 9},
                                             [](rpc::Request request) { request.reply({}, -1); }));
  const auto client = must(rpc::Client::create(*caller));
  CHECK(copies(*client, 2000));
  CHECK(service->counters().at("requests") == 1);
  CHECK(must(client->call({.server = Nid::loopback(), .portal = 9}).get()).status == -1);
}

TEST_CASE("bulk that cannot be touched fails its call, and raises no signal") {
  constexpr std::size_t page = 64 << 10, size = 3 * page;
  void* mapping = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(mapping != MAP_FAILED);
  const std::shared_ptr<void> unmap{mapping, [](void* start) { ::munmap(start, size); }};
  REQUIRE(::mprotect(static_cast<char*>(mapping) + page, page, PROT_NONE) == 0);
  const Fragment bad_end{mapping, page + 1}, bad_middle{mapping, size};

  const auto node = must(Node::create({}));
  const auto service = must(rpc::Service::create(*node, {.portal = 9}, [&](rpc::Request request) {
    (void)(request.opcode() == 0 ? request.read_bulk(bad_end) : request.write_bulk(bad_middle));
    request.reply();
  }));
  const auto client = must(rpc::Client::create(*node));
  Bytes sound(size);
  for (rpc::Call call :
       {rpc::Call{.bulk_source = bad_end}, rpc::Call{.bulk_sink = bad_end},
        rpc::Call{.bulk_source = bad_middle, .checksum = true}, rpc::Call{.bulk_source = sound},
        rpc::Call{.opcode = 1, .bulk_sink = sound, .checksum = true}}) {
    call.server = Nid::loopback();
    call.portal = 9;
    CHECK(client->call(call).get().code() == Errc::bad_address);
  }
}

TEST_CASE_METHOD(ThreadedServer, "stopping a node ends the calls that threads are making") {
  const auto caller = tcp_node(2);
  const auto client = must(rpc::Client::create(*caller));
  Node& stopped = GENERATE(false, true) ? *node : *caller;
  std::atomic<int> good{0};
  std::vector<std::jthread> callers(3);
  for (auto& each : callers) {
    each = std::jthread{[&] {
      while (copies(*client, 100)) ++good;
    }};
  }
  while (good < 10) std::this_thread::yield();
  stopped.stop();
  callers.clear();
  CHECK_FALSE(copies(*client, 1));
}

}  // namespace
}  // namespace ulnet::test
