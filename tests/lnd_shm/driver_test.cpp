// Honest nodes on an shm net.
#include <sys/mman.h>

#include <future>

#include "lnd_shm/system/peer_memory.hpp"
#include "lnd_shm/system/socket.hpp"
#include "tests/lnd_shm/forbid.hpp"
#include "tests/lnd_shm/nodes.hpp"

namespace ulnet::shm::test {
namespace {

using Catch::Contains;

std::string doctor_on(const TestNode& node) {
  return shm_driver()->examine(node.interface()).at(0).text;
}

lnd::Finding doctor_on_peer(const Nid& peer, Errc ping_status) {
  const auto driver = shm_driver();
  const auto tunables = must(lnd::Tunables::resolve(lnd::tunables_of(*driver), {}));
  return driver->examine_peer(shm_nid(0), tunables, {peer, "", ping_status, 1s}).at(0);
}

TEST_CASE("bulk takes one copy, unless either end has turned that off") {
  const std::string at_client = GENERATE("1", "0"), at_server = GENERATE("1", "0");
  TestNode client{shm_nid(1), {{"one_copy", at_client}}},
      server{shm_nid(2), {{"one_copy", at_server}}};
  std::ranges::copy(pattern(max_message_bytes, 1), client.memory.begin());
  REQUIRE(client.put(server, max_message_bytes) == Errc::ok);
  CHECK(same_bytes(server.memory, client.memory));
  const bool one_copy = at_client == "1" && at_server == "1" && one_copy_obstacle() == 0;
  CHECK(server.counter("one_copy_bytes") == (one_copy ? max_message_bytes : 0));
  CHECK(server.counter("buffered_bytes") == (one_copy ? 0 : max_message_bytes));
  CHECK((client.counter("payload_bytes_copied") < max_message_bytes) == one_copy);
}

TEST_CASE("where the kernel forbids one copy, bulk takes shared buffers and doctor says why") {
  TestNode client{shm_nid(1)}, server{shm_nid(2)};
  std::ranges::copy(pattern(max_message_bytes, 2), client.memory.begin());
  std::string verdict;
  std::async(std::launch::async, [&] {
    forbid_system_call(SYS_process_vm_readv);
    for (int i = 0; i < 2; ++i) client.put(server, max_message_bytes);
    verdict = doctor_on(server);
  }).get();
  CHECK(client.results.count(Errc::ok) == 2);
  CHECK(same_bytes(server.memory, client.memory));
  CHECK(server.counter("buffered_bytes") == 2 * max_message_bytes);
  CHECK(server.counter("one_copy_refusals") == 1);
  CHECK_THAT(verdict, Contains("process_vm_readv is unavailable: Operation not permitted"));
  if (one_copy_obstacle() == 0) CHECK_THAT(doctor_on(server), Contains("ptrace_scope"));
}

TEST_CASE("a bad buffer fails its own message, and the link goes on") {
  const std::string one_copy = GENERATE("1", "0");
  const auto [size, is_source] = GENERATE(
      table<std::size_t, bool>({{8192, true}, {1 << 20, true}, {20480, false}, {1 << 20, false}}));
  CAPTURE(one_copy, size, is_source);
  auto* data = static_cast<std::byte*>(
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::size_t good_bytes = (size - 1) / ::getpagesize() * ::getpagesize();
  REQUIRE(::mprotect(data + good_bytes, size - good_bytes, PROT_NONE) == 0);
  {
    TestNode client{shm_nid(1)}, server{shm_nid(2), {{"one_copy", one_copy}}};
    server.offer(test_portal + 1, {is_source ? server.memory.data() : data, size});
    client.start_put({server.nid}, {is_source ? data : client.memory.data(), size},
                     test_portal + 1);
    client.run_with(server, [&] { return server.arrivals.size() == 1; });
    CHECK(server.arrivals[0].status == (is_source ? Errc::truncated : Errc::bad_address));
    if (is_source) {
      client.run_with(server, [&] { return client.results.size() == 1; });
      CHECK(client.results[0].status == Errc::bad_address);
    }
    CHECK(client.put(server, max_message_bytes) == Errc::ok);
    CHECK(client.counter("links_lost") == 0);
    CHECK(server.counter("one_copy_refusals") == (one_copy == "1" && one_copy_obstacle() != 0));
  }
  ::munmap(data, size);
}

TEST_CASE("an idle pair sleeps, and one byte wakes it for any number of messages") {
  TestNode client{shm_nid(1)}, server{shm_nid(2)};
  REQUIRE(client.put(server) == Errc::ok);
  Worker& sleeper = server.node->worker();
  while (client.node->worker().progress() || sleeper.progress() || !sleeper.prepare_wait())
    continue;
  pollfd wait{*sleeper.wait_fd(), POLLIN, 0};
  CHECK(::poll(&wait, 1, 0) == 0);

  const auto before = client.counter("wake_ups");
  for (int i = 0; i < 10; ++i) {
    client.start_put({server.nid}, {client.memory.data(), 8});
    client.node->worker().progress();
  }
  CHECK(::poll(&wait, 1, 0) == 1);
  CHECK(client.counter("wake_ups") == before + 1);
  client.run_with(server, [&] { return client.results.count(Errc::ok) == 11; });
}

TEST_CASE("a refusal names its tunable") {
  TestNode first{shm_nid(1)}, second{shm_nid(2)};
  const std::string tunable = GENERATE("allow_nids", "max_connections");
  TestNode server{shm_nid(3), {{tunable, tunable == "allow_nids" ? to_string(first.nid) : "1"}}};
  REQUIRE(first.put(server) == Errc::ok);
  CHECK(second.put(server) == Errc::permission_denied);
  CHECK(server.logged(tunable));
  CHECK(server.counter("callers_refused") >= 1);
  CHECK(server.counter("connections") == 1);
  if (tunable == "allow_nids") CHECK(server.put(second) == Errc::permission_denied);
}

TEST_CASE("another user can neither call nor pose as a server, unless allow_users has it") {
  constexpr uid_t stranger = 4242;
  const bool allowed = GENERATE(false, true);
  TestNode node{shm_nid(1), {{"allow_users", allowed ? "7,4242" : "7"}}};
  Result<UniqueFd> listener = Errc::not_permitted, caller = Errc::not_permitted;
  std::async(std::launch::async, [&] {
    if (::syscall(SYS_setresuid, -1, stranger, -1) != 0) return;  // Of this thread alone.
    listener = listen_as(to_string(shm_nid(2)));
    caller = connect_as(to_string(shm_nid(3)) + "/1", to_string(node.nid));
  }).get();
  if (listener.code() == Errc::not_permitted) {
    WARN("skipped: this process cannot act as another user");
    return;
  }
  REQUIRE((listener && caller));

  node.run_with(node,
                [&] { return node.counter("connections") + node.counter("callers_refused") != 0; });
  CHECK(node.counter("connections") == (allowed ? 1 : 0));
  CHECK(node.counter("one_copy_refusals") == (allowed ? 1 : 0));
  if (allowed) return;
  CHECK(node.logged("user 4242, who is not in allow_users"));
  node.start_put({shm_nid(2)}, {});
  node.run_with(node, [&] { return node.results.size() == 1; });
  CHECK(node.results[0].status == Errc::permission_denied);
}

TEST_CASE("a NID that is taken, absent or silent is explained") {
  TestNode client{shm_nid(1)}, stopped{shm_nid(2)};
  CHECK_THAT(stopped.node->add_interface({client.nid}).error().message(), Contains("has that NID"));
  CHECK_THAT(
      client.node->add_interface({shm_nid(4), {}, {{"allow_users", "bob"}}}).error().message(),
      Contains("not 'bob'"));
  CHECK_THAT(client.node->ping({shm_nid(3)}, {.timeout = 60s}).error().message(),
             Contains("no process in this network namespace"));
  CHECK(doctor_on_peer(shm_nid(3), Errc::connection_refused).status == Errc::connection_refused);
  CHECK_THAT(doctor_on_peer(stopped.nid, Errc::timed_out).text,
             Contains("is process " + std::to_string(::getpid())));
  CHECK(client.put(stopped) == Errc::ok);
  CHECK(stopped.counter("callers_refused") == 0);
}

}  // namespace
}  // namespace ulnet::shm::test
