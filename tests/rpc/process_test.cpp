// With real threads, sockets and processes: host names, clients that do not listen, and misuse.
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "tests/rpc/tcp_nodes.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::test {
namespace {

// Returns the child's exit status, or its negated signal. A child that hangs ends by SIGALRM.
int run_in_child(const std::function<bool()>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(20);
    ::_exit(body() ? 0 : 1);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

std::string host_and_port(std::uint32_t host) {
  const std::string nid = to_string(tcp_nid(host));
  return nid.substr(0, nid.find('@')) + ":19877";
}

TEST_CASE("a server's name is resolved, or refused with the reason") {
  CHECK(to_string(must(resolve("localhost"))) == "127.0.0.1@tcp");
  CHECK(to_string(must(resolve("localhost@o2ib2"))) == "127.0.0.1@o2ib2");
  CHECK(to_string(must(resolve("fd00::1@tcp1"))) == "fd00::1@tcp1");
  const auto node = must(Node::create({.drivers = {tcp_driver()}}));
  for (const char* bad : {"", ":5988", "10.1.2", "localhost:0", "localhost:65536", "localhost:x",
                          "localhost@wire", "*"}) {
    CHECK(reach(*node, bad).code() == Errc::invalid_argument);
  }
  CHECK(node->nids().empty());
  must(reach(*node, "localhost:19877"));
  must(reach(*node, "127.0.0.2"));
  CHECK(node->nids().size() == 1);
  CHECK_THAT(reach(*node, "localhost:5988").error().message(), Catch::Contains("uses port 19877"));
}

TEST_CASE("a handler on the service's threads waits for a call to a client that does not listen") {
  const auto server = tcp_node(1, {.wait = WaitMode::sleep});
  std::promise<void> gone;
  const auto service = must(
      rpc::Service::create(*server,
                           {.portal = 9,
                            .threads = 2,
                            .on_client =
                                [&](const rpc::Session& /*session*/, rpc::Presence presence) {
                                  if (presence == rpc::Presence::gone) gone.set_value();
                                },
                            .client_patience = std::chrono::seconds{2}},
                           [](rpc::Request request) {
                             const auto reply = request.session().call({.portal = 10}).get();
                             reply ? request.reply({}, reply->status) : request.fail(reply.code());
                           }));

  const auto node = must(Node::create({.drivers = {tcp_driver()}, .wait = WaitMode::sleep}));
  const Nid nid = must(reach(*node, host_and_port(1)));
  const auto callbacks = must(rpc::Service::create(
      *node, {.portal = 10}, [](rpc::Request request) { request.reply({}, 7); }));
  const auto client = must(rpc::Client::create(*node));
  CHECK(must(client->call({.server = nid, .portal = 9}).get()).status == 7);
  node->stop();
  CHECK(gone.get_future().wait_for(std::chrono::seconds{20}) == std::future_status::ready);
}

TEST_CASE("threads forward, call back, cancel and drain all at once, on several workers") {
  constexpr unsigned rounds = 30;
  const auto node = must(Node::create({.workers = 3, .wait = WaitMode::sleep}));
  const auto forwarder = must(rpc::Client::create(*node, {.worker = 2}));
  const auto last =
      must(rpc::Service::create(*node, {.portal = 10, .threads = 2}, [](rpc::Request request) {
        Bytes data(request.bulk_source_bytes());
        if (request.read_bulk(data).get())
          request.reply({}, data.empty() ? 0 : static_cast<int>(data.back()));
      }));
  const auto first = must(rpc::Service::create(
      *node, {.portal = 9, .threads = 3, .on_client = [](const rpc::Session&, rpc::Presence) {}},
      [&](rpc::Request request) {
        request.on_cancel([] {});
        Bytes data(request.bulk_source_bytes());
        auto both = request.forward(*forwarder, {.server = Nid::loopback(), .portal = 10}, data);
        const auto called_back = request.session().call({.portal = 10}).get();
        const auto received = both.received.get();
        const auto replied = both.replied.get();
        if (called_back && received && replied) request.reply({}, replied->status);
      }));

  std::atomic<unsigned> right{0};
  {
    std::vector<std::jthread> threads;
    for (unsigned worker = 0; worker < 3; ++worker) {
      threads.emplace_back([&, client = must(rpc::Client::create(
                                   *node, {.worker = worker, .on_server = [](auto&) {}}))] {
        const Bytes data(300'000, std::byte{7});
        const rpc::Call call{.server = Nid::loopback(), .portal = 9, .bulk_source = data};
        for (unsigned round = 0; round < rounds; ++round) {
          auto kept = client->call(call), dropped = client->call(call);
          (void)rpc::calls_in_flight(*node);
          dropped.cancel();
          (void)dropped.get();
          if (const auto reply = kept.get(); reply && reply->status == 7) ++right;
          (void)rpc::statistics(*node);
          (void)client->session(Nid::loopback(), 9);
        }
      });
    }
  }
  must(first->drain().get());
  CHECK(right == 3 * rounds);
}

// A node that calls itself, with one of everything that refers to it.
struct Everything {
  Everything() {
    pending.emplace(client->call({.server = Nid::loopback(), .portal = 9}));
    cancel = pending->canceller();
    request.emplace(arrived.get_future().get());
    session.emplace(request->session());
  }

  bool all_fails_and_goes() {
    std::array<char, 1> room{};
    cancel();
    const bool failed =
        client->call({.server = Nid::loopback(), .portal = 9}).get().code() == Errc::shut_down &&
        request->read_bulk(room).get().code() == Errc::shut_down &&
        session->call({.portal = 9}).get().code() == Errc::shut_down &&
        service->drain().get().code() == Errc::shut_down &&
        pending->get().code() == Errc::shut_down;
    request->reply();
    node.reset();
    service.reset();
    client.reset();
    session.reset();
    cancel = nullptr;
    return failed;
  }

  std::unique_ptr<Node> node = must(Node::create({.wait = WaitMode::sleep}));
  std::promise<rpc::Request> arrived;
  std::unique_ptr<rpc::Service> service =
      must(rpc::Service::create(*node, {.portal = 9, .threads = 1}, [this](rpc::Request given) {
        arrived.set_value(std::move(given));
      }));
  std::unique_ptr<rpc::Client> client = must(rpc::Client::create(*node));
  std::optional<Pending<rpc::Reply>> pending;
  std::function<void()> cancel;
  std::optional<rpc::Request> request;
  std::optional<rpc::Session> session;
};

TEST_CASE("in a forked child everything fails and can be destroyed, and the parent goes on") {
  Everything things;
  CHECK(run_in_child([&] { return things.all_fails_and_goes(); }) == 0);
  things.request->reply();
  must(things.pending->get());
}

// In a child, since what outlives its node is leaked.
TEST_CASE("what outlives its node fails, and can be destroyed") {
  CHECK(run_in_child([] {
          Everything things;
          things.node.reset();
          return things.all_fails_and_goes();
        }) == 0);
}

TEST_CASE("driving a worker that has a thread ends the program") {
  CHECK(run_in_child([] {
          (void)std::signal(SIGABRT, SIG_DFL);
          return must(Node::create({}))->worker().progress();
        }) == -SIGABRT);
}

TEST_CASE("memory can outlive its node, and a ping's timeout is as in C") {
  CHECK(run_in_child([] {
          auto node = must(Node::create({}));
          auto memory = must(node->allocate(100));
          const bool pings = node->ping({Nid::loopback()}, {.timeout = Duration{}}) &&
                             node->ping({Nid::loopback()}, {.timeout = Duration{-1}}).code() ==
                                 Errc::invalid_argument;
          node.reset();
          memory = {};
          return pings;
        }) == 0);
}

TEST_CASE("asking an answered request ends the program, and reads no freed memory") {
  CHECK(run_in_child([] {
          (void)std::signal(SIGABRT, SIG_DFL);
          Everything things;
          things.request->reply();
          return things.request->opcode() == 0;
        }) == -SIGABRT);
}

}  // namespace
}  // namespace ulnet::test
