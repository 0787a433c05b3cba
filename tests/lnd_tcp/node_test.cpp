// Honest nodes on loopback.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <list>
#include <set>
#include <thread>

#include <ulnet/control/control.hpp>
#include <ulnet/lnd/addresses.hpp>

#include "lnd_tcp/endpoint/transport.hpp"
#include "lnd_tcp/system/device.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::tcp::test {
namespace {

void await_connections(std::uint64_t count, TestNode& a, TestNode& b) {
  run_until({&a, &b},
            [&] { return a.counter("connections") == count && b.counter("connections") == count; });
}

TEST_CASE("every version and connection layout carries data") {
  auto values = GENERATE(TunableValues{{"protocol", "2"}, {"enable_csum", "1"}},
                         TunableValues{{"protocol", "4"}}, TunableValues{{"typed_conns", "0"}},
                         TunableValues{{"conns_per_peer", "3"}, {"accept_port_bulk", "15989"}},
                         TunableValues{{"tx_buffer_size", "8192"},
                                       {"rx_buffer_size", "131072"},
                                       {"tos", "16"},
                                       {"nagle", "1"},
                                       {"congestion", "reno"}});
  values["engine"] = GENERATE(from_range(usable_engines()));
  TestNode server{loopback_nid(1), values}, client{loopback_nid(2), values};
  server.serve();
  std::ranges::copy(pattern(max_message_bytes), client.memory.begin());
  CHECK(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
  const unsigned bulk = values.contains("conns_per_peer") ? 3
                        : values.contains("typed_conns")  ? 0
                                                          : 1;
  await_connections(1 + 2 * bulk, client, server);
  CHECK(round_trip(client, {server.own}, {&client, &server}, max_message_bytes) == Errc::ok);
  CHECK((server.memory == client.memory));
  CHECK(client.interface().properties.at("engine") == values["engine"]);
}

TEST_CASE("nodes that dial each other at once end up with one set of connections") {
  const TunableValues values{{"engine", GENERATE(from_range(usable_engines()))}};
  TunableValues others = values;
  others["protocol"] = GENERATE("2", "3", "4");
  TestNode a{loopback_nid(1), values}, b{loopback_nid(2), others};
  a.serve();
  b.serve();
  a.put({b.own});
  CHECK(round_trip(b, {a.own}, {&a, &b}) == Errc::ok);
  run_until({&a, &b}, [&] { return !a.events_of(EventType::ack).empty(); });
  CHECK(a.events_of(EventType::ack).at(0).status == Errc::ok);
  await_connections(3, a, b);
  CHECK(a.counter("links_lost") == 0);
}

TEST_CASE("by default every worker of both ends carries a fair share of one peer's bulk") {
  constexpr unsigned workers = 3;
  TestNode server{false, workers}, client{false, workers};
  REQUIRE(server.add(loopback_nid(1), {}));
  REQUIRE(client.add(loopback_nid(2), {{"accept", GENERATE("auto", "none")}}));
  server.serve();
  std::array<std::uint64_t, workers> sent{}, received{};
  const auto turn = [](TestNode& each, const char* counter, auto& bytes) {
    for (unsigned worker = 0; worker < workers; ++worker) {
      const std::uint64_t before = each.counter(counter);
      each.node->worker(worker).progress();
      bytes[worker] += each.counter(counter) - before;
    }
  };
  const auto until = [&](auto done) {
    run_until({}, [&] {
      turn(client, "bytes_sent", sent);
      turn(server, "bytes_received", received);
      return done();
    });
  };
  client.put({server.own});
  until([&] { return server.counter("connections") == 3 && client.counter("connections") == 3; });
  client.put({server.own}, max_message_bytes);
  until([&] {
    return client.counter("connections") == 1 + 2 * workers &&
           client.events_of(EventType::ack).size() == 2;
  });

  sent = received = {};
  constexpr std::size_t count = 30;
  for (std::size_t i = 0; i < count; ++i) client.put({server.own}, max_message_bytes);
  until([&] { return client.events_of(EventType::ack).size() == 2 + count; });
  for (const Event& event : client.events_of(EventType::ack)) CHECK(event.status == Errc::ok);
  CHECK(std::ranges::min(sent) >= count * max_message_bytes / 4);
  CHECK(std::ranges::min(received) >= count * max_message_bytes / 4);
}

TEST_CASE("two nets share an address, and two nodes cannot") {
  TestNode server{loopback_nid(1), {}}, client{loopback_nid(2, 1), {}};
  REQUIRE(server.add(loopback_nid(1, 1), {}));
  server.serve();
  CHECK(round_trip(client, {loopback_nid(1, 1)}, {&client, &server}) == Errc::ok);
  const auto second = TestNode{}.add(server.own, {});
  CHECK(second.code() == Errc::address_in_use);
  CHECK_THAT(second.error().message(), Contains("accept_port"));
}

TEST_CASE("a client can tell whether another process listens at its address") {
  const TunableValues on_port{{"accept_port", "15990"}};
  CHECK_FALSE(has_listener(loopback_nid(1), 15990));
  {
    const TestNode server{loopback_nid(1), on_port};
    CHECK(has_listener(loopback_nid(1), 15990));
    CHECK_FALSE(has_listener(loopback_nid(2), 15990));
    CHECK_FALSE(has_listener(loopback_nid(1), 15991));
  }
  CHECK_FALSE(has_listener(loopback_nid(1), 15990));
}

TEST_CASE("many processes that do not listen can share an address") {
  TestNode server{loopback_nid(1), {{"engine", GENERATE(from_range(usable_engines()))}}, true};
  server.serve();
  constexpr std::size_t count = 24;
  std::list<TestNode> clients;
  for (std::size_t i = 0; i < count; ++i) {
    clients.emplace_back(loopback_nid(2), TunableValues{{"accept", "none"}}, true);
  }
  for (int round = 0; round < 10; ++round) {
    for (auto& client : clients) client.put({server.own}, 20000);
  }
  for (auto& client : clients) {
    run_until({}, [&] { return client.events_of(EventType::ack).size() == 10; });
    for (const Event& event : client.events_of(EventType::ack)) CHECK(event.status == Errc::ok);
  }
  run_until({}, [&] { return server.counter("connections") == 3 * count; });
  std::set<ProcessId> names;
  for (const Event& event : server.events_of(EventType::put)) names.insert(event.source);
  CHECK(names.size() == count);
  CHECK(std::ranges::all_of(names, is_user_process));
}

TEST_CASE("a client has one PID across reconnects, rails and servers, and can be sent to") {
  TestNode client{loopback_nid(2), {{"accept", "none"}}};
  REQUIRE(client.add(loopback_nid(3, 1), {{"accept", "none"}}));
  client.serve();
  std::set<std::uint32_t> pids;
  for (const std::uint16_t net : {0, 0, 1, 0}) {
    TestNode server{loopback_nid(1, net), {}};
    server.serve();
    client.own = loopback_nid(2 + net, net);
    REQUIRE(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
    run_until({&client, &server}, [&] { return server.counter("connections") == 3; });
    REQUIRE(round_trip(client, {server.own}, {&client, &server}, 100000) == Errc::ok);
    for (const Event& event : server.events_of(EventType::put)) pids.insert(event.source.pid);
    const ProcessId name = server.events_of(EventType::put).back().source;
    CHECK(round_trip(server, name, {&client, &server}, 100000) == Errc::ok);
    server.node.reset();
    run_until({&client}, [&] {
      return client.node->statistics().interfaces.at(1 + net).counters.at("connections") == 0;
    });
  }
  REQUIRE(pids.size() == 1);

  // The client still holds the port. SO_REUSEPORT would share it, but only within one user.
  const UniqueFd other{socket(AF_INET, SOCK_STREAM, 0)};
  const int on = 1;
  setsockopt(other.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const auto address = lnd::socket_address(loopback_nid(2), *pids.begin() & ~user_pid_flag);
  CHECK(bind(other.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0);
  CHECK(errno == EADDRINUSE);
}

// From whichever interface the node chooses.
void check_puts_reach(TestNode& from, const ProcessId& to) {
  from.own = {};
  const std::size_t before = from.events_of(EventType::ack).size();
  for (int i = 0; i < 8; ++i) from.put(to, i % 2 == 0 ? 8 : 100000);
  run_until({}, [&] { return from.events_of(EventType::ack).size() == before + 8; });
  for (const Event& event : from.events_of(EventType::ack)) CHECK(event.status == Errc::ok);
}

TEST_CASE("a server sends to each client of a host from the interface that it has dialled") {
  TestNode server{loopback_nid(1), {}, true};
  REQUIRE(server.add(loopback_nid(2), {}));
  server.serve();
  std::list<TestNode> clients;
  for (const std::uint8_t dialled : {1, 2}) {
    auto& client = clients.emplace_back(loopback_nid(3), TunableValues{{"accept", "none"}}, true);
    auto settings = control::Control::of(*client.node).settings();
    settings.discovery = 0;
    REQUIRE(control::Control::of(*client.node).set_settings(settings));
    client.serve();
    REQUIRE(round_trip(client, {loopback_nid(dialled)}, {}) == Errc::ok);
  }
  for (const Event& event : server.events_of(EventType::put))
    check_puts_reach(server, event.source);
}

TEST_CASE("a client has one name through all routers, and is sent to through those that it uses") {
  using control::Control;
  std::list<TestNode> routers, clients;
  TestNode server{loopback_nid(1, 1), {}, true};
  server.serve();
  for (const std::uint8_t host : {11, 12}) {
    auto& router = routers.emplace_back(loopback_nid(host), TunableValues{}, true);
    REQUIRE(router.add(loopback_nid(host + 10, 1), {}));
    auto settings = Control::of(*router.node).settings();
    settings.routing = 1;
    REQUIRE(Control::of(*router.node).set_settings(settings));
    REQUIRE(Control::of(*server.node).add_route({router.own.net(), loopback_nid(host + 10, 1)}));
  }
  for (const auto& gateways : std::vector<std::vector<std::uint8_t>>{{11}, {12}, {11, 12}}) {
    auto& client = clients.emplace_back(loopback_nid(3), TunableValues{{"accept", "none"}}, true);
    client.serve();
    for (const std::uint8_t host : gateways) {
      REQUIRE(Control::of(*client.node).add_route({loopback_nid(1, 1).net(), loopback_nid(host)}));
    }
    const std::size_t before = server.events_of(EventType::put).size();
    std::set<ProcessId> names;
    std::set<Nid> senders;
    run_until({}, [&] {
      REQUIRE(round_trip(client, {loopback_nid(1, 1)}, {}) == Errc::ok);
      const Event event = server.events_of(EventType::put).back();
      names.insert(event.source);
      senders.insert(event.sender);
      return server.events_of(EventType::put).size() >= before + 4 &&
             senders.size() == gateways.size();
    });
    REQUIRE(names.size() == 1);
    check_puts_reach(server, *names.begin());
  }
  for (auto& router : routers) CHECK(router.node->statistics().counters.at("drop_count") == 0);
}

TEST_CASE("doctor's check of a silent peer names a closed port and a wrong net number") {
  const auto driver = tcp_driver();
  const auto tunables =
      *lnd::Tunables::resolve(driver->tunables(), {{"accept_port", std::to_string(test_port)}});
  const auto examine = [&] {
    return driver
        ->examine_peer(loopback_nid(2), tunables,
                       {loopback_nid(1), "gateway ", Errc::timed_out, 400ms})
        .back();
  };
  CHECK_THAT(examine().text, Catch::StartsWith("gateway 127.") && Contains("refuses connections"));
  const TestNode server{loopback_nid(1, 2), {}};
  CHECK_THAT(examine().text, Contains(fmt::format("is {}, not {}", server.own, loopback_nid(1))));
}

TEST_CASE("settings that cannot work are refused with their cause") {
  const auto why = [](const Nid& at, const TunableValues& values) {
    return TestNode{}.add(at, values).error().message();
  };
  CHECK_THAT(why(loopback_nid(1), {{"congestion", "nonesuch"}}), Contains("'nonesuch'"));
  CHECK_THAT(why(loopback_nid(1), {{"accept_port_bulk", "988"}}), Contains("below 1024"));
  CHECK_THAT(why(loopback_nid(1), {{"accept_port", "988"}, {"privileged_ports", "0"}}),
             Contains("above 1023"));
  CHECK_THAT(why(loopback_nid(1), {{"bulk_slice", "256"}}),
             Contains("bulk_slice 256 is too small"));
  CHECK_THAT(why(nid("203.0.113.77"), {}), Contains("203.0.113.77@tcp"));
}

// The filter stays with this thread and those that it starts.
bool forbid_io_uring(std::uint32_t action) {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_io_uring_setup, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(steps), steps};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_CASE("where io_uring is forbidden engine=uring says so, and the default never asks for it") {
  std::optional<TestNode> server;
  Result<void> forced, automatic;
  std::thread{[&] {
    if (!forbid_io_uring(SECCOMP_RET_ERRNO | EPERM)) return;
    forced = TestNode{}.add(loopback_nid(1), {{"engine", "uring"}});
    if (!forbid_io_uring(SECCOMP_RET_KILL_PROCESS)) return;
    automatic = server.emplace(true).add(loopback_nid(1), {});
  }}.join();
  REQUIRE(server);
  CHECK_THAT(forced.error().message(), Contains("seccomp") && Contains("engine=epoll"));
  REQUIRE(automatic);
  CHECK(server->interface().properties.at("engine") == "epoll");
  server->serve();
  TestNode client{loopback_nid(2), {}};
  CHECK(round_trip(client, {server->own}, {&client}) == Errc::ok);
}

TEST_CASE("connected nodes that are idle do not wake up") {
  const TunableValues values{{"engine", GENERATE(from_range(usable_engines()))}};
  TestNode server{loopback_nid(1), values, true}, client{loopback_nid(2), values, true};
  server.serve();
  REQUIRE(round_trip(client, {server.own}, {}) == Errc::ok);
  const auto calls = [&] { return server.counter("poll_calls") + client.counter("poll_calls"); };
  run_until({}, [&] { return server.counter("connections") + client.counter("connections") == 6; });
  // The last timer that the traffic has set is the core's, and fires a second after it.
  std::this_thread::sleep_for(1s + 2 * lnd::check_interval);
  const auto calls_before = calls();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(2s);
  const double seconds_of_cpu = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  CHECK(calls() == calls_before);
  CHECK(seconds_of_cpu < 2 * 2 * 0.001);
}

TEST_CASE("a worker that sleeps in epoll wakes for messages, tasks and deadlines, and polls once") {
  TestNode client{loopback_nid(2), {{"typed_conns", "0"}}};
  const auto server = *Node::create({.drivers = {tcp_driver()}, .wait = WaitMode::sleep});
  const Nid nid = loopback_nid(1);
  REQUIRE(server->add_interface(
      {.nid = nid, .tunables = {{"accept_port", std::to_string(test_port)}}}));
  static std::atomic<Errc> status;
  static OnEvent keep_status{[](const Event& event) { status = event.status; }};
  REQUIRE(server->worker().attach({.portal = test_portal},
                                  {.accept_put = true, .truncate = true, .handler = &keep_status}));
  REQUIRE(round_trip(client, {nid}, {&client}) == Errc::ok);

  const auto polls = [&] {
    return server->statistics().interfaces.at(1).counters.at("poll_calls");
  };
  const auto before = polls();
  constexpr unsigned round_trips = 200;
  for (unsigned i = 0; i < round_trips; ++i)
    REQUIRE(round_trip(client, {nid}, {&client}) == Errc::ok);
  CHECK(polls() - before < round_trips * 3 / 2);

  // Nothing answers on that portal. Posting from this thread rings the bell.
  REQUIRE(server->worker().get(
      {.target = {client.own}, .portal = test_portal, .timeout = 20ms, .handler = &keep_status}));
  const auto start = std::chrono::steady_clock::now();
  while (status != Errc::timed_out && std::chrono::steady_clock::now() - start < patience) {
    std::this_thread::sleep_for(1ms);
  }
  CHECK(status == Errc::timed_out);
}

TEST_CASE("many small messages share a system call") {
  const TunableValues values{{"engine", GENERATE(from_range(usable_engines()))}};
  TestNode server{loopback_nid(1), values}, client{loopback_nid(2), values};
  server.serve();
  REQUIRE(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
  await_connections(3, client, server);
  const auto before = client.counter("send_calls");
  for (int i = 0; i < 200; ++i) client.put({server.own});
  run_until({&client, &server}, [&] { return client.events_of(EventType::ack).size() == 201; });
  CHECK(client.counter("send_calls") - before <= 3);
}

TEST_CASE("a router serves a client that does not listen after its host's listener has gone") {
  TestNode router{loopback_nid(1), {}}, server{loopback_nid(2, 1), {}};
  REQUIRE(router.add(loopback_nid(1, 1), {}));
  auto& control = control::Control::of(*router.node);
  REQUIRE(control.set_settings({.routing = 1}));
  TestNode listener{loopback_nid(3), {}}, client{loopback_nid(3), {{"accept", "none"}}};
  server.serve();
  const auto route = [](TestNode& from, const TestNode& to, const Nid& gateway) {
    REQUIRE(control::Control::of(*from.node).add_route({to.own.net(), gateway}));
  };
  route(server, client, loopback_nid(1, 1));
  for (TestNode* each : {&listener, &client}) {
    route(*each, server, router.own);
    REQUIRE(round_trip(*each, {server.own}, {&listener, &client, &router, &server}) == Errc::ok);
  }
  listener.node->stop();
  run_until({&client, &router, &server}, [&] { return !control.peer(listener.own)->nis.at(0).up; });
  CHECK(round_trip(client, {server.own}, {&client, &router, &server}) == Errc::ok);
}

TEST_CASE("a node that stops right after its last small PUTs loses none") {
  constexpr std::size_t count = 4000;
  const bool injects = GENERATE(true, false);
  TestNode server{loopback_nid(1), {{"rx_buffer_size", "16384"}}};
  TestNode client{loopback_nid(2), {{"accept", GENERATE("all", "none")}}, true};
  server.serve();
  std::atomic<bool> stopped{false};
  std::size_t refused = 0;
  std::jthread sender{[&] {
    const Fragment sample{client.memory.data(), 256};
    PutRequest request{.target = {server.own}, .portal = test_portal, .fragments = {&sample, 1}};
    if (!injects) request.handler = &client;
    Worker& worker = client.node->worker();
    for (std::size_t i = 0; i < count; ++i) {
      if ((injects ? worker.inject(request) : worker.put(request).code()) != Errc::ok) ++refused;
    }
    while (!injects && client.events_of(EventType::send).size() + refused < count) {
      poll(nullptr, 0, 1);
    }
    client.node->stop();
    stopped = true;
  }};
  run_until({&server}, [&] { return stopped && server.counter("connections") == 0; });
  CHECK(refused == 0);
  CHECK(server.events_of(EventType::put).size() == count);
}

}  // namespace
}  // namespace ulnet::tcp::test
