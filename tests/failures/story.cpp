#include "tests/failures/story.hpp"

#include <poll.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <thread>

#include <ulnet/admin.hpp>
#include <ulnet/control/control.hpp>
#include <ulnet/rpc.hpp>
#include <ulnet/ulnet.hpp>

#include "lnet/admin/socket.hpp"

namespace ulnet::failures {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t data_portal = 9, service_portal = 10;
constexpr Duration patience = 40s, attempt_timeout = 500ms;

[[noreturn]] void abandon(const char* step, std::string_view why) {
  std::fprintf(stderr, "%s: %.*s\n", step, static_cast<int>(why.size()), why.data());
  std::_Exit(1);
}

// The library's calls that return a Result may not throw.
template <class Step>
auto insist(const char* name, Step step) {
  for (const auto end = std::chrono::steady_clock::now() + patience;;) {
    try {
      auto result = step();
      if (result) return result;
      if (std::chrono::steady_clock::now() > end) abandon(name, result.error().message());
    } catch (const std::exception& error) {
      abandon(name, error.what());
    }
    std::this_thread::sleep_for(20ms);
  }
}

// For the story's own allocations, and calls that have no Result to put the failure in.
template <class Make>
auto made(Make make) {
  for (;;) {
    try {
      return make();
    } catch (const std::bad_alloc&) {
      continue;
    }
  }
}

class Ending final : public EventHandler {
 public:
  void on_event(const Event& event) override {
    if (event.type != EventType::unlink) status_ = event.status;
    if (event.released) ++releases;
  }
  template <class Id>
  Result<void> await(const Result<Id>& posted) {
    if (!posted) return posted.code();
    ++expected_;
    while (releases != expected_) std::this_thread::sleep_for(1ms);
    return status_.load();
  }

  std::atomic<unsigned> releases{0};

 private:
  unsigned expected_ = 0;
  std::atomic<Errc> status_{Errc::ok};
};

InterfaceConfig interface_at(unsigned address, const char* engine) {
  return {Nid{Net{NetType::tcp, 0}, address}, {}, {{"accept_port", "15988"}, {"engine", engine}}};
}

std::unique_ptr<Node> start_node(const InterfaceConfig& interface, unsigned workers) {
  auto node = *insist("create", [&] {
    return Node::create(made([&] {
      return NodeOptions{.drivers = {tcp_driver()},
                         .workers = workers,
                         .wait = WaitMode::sleep,
                         .log = [](LogLevel, std::string_view) {}};
    }));
  });
  // A ping that is lost holds up all requests to its peer for this long.
  (void)made([&] {
    return control::Control::of(*node).set_settings({.retry_count = 0, .transaction_timeout = 1});
  });
  (void)insist("add_interface", [&] { return node->add_interface(interface); });
  return node;
}

// Any answer shows that the socket is served; this one says that the request is malformed.
void use_admin_socket(Node& node, const std::string& path) {
  const auto admin = made([&] { return std::make_unique<Admin>(node); });
  (void)insist("listen", [&] { return admin->listen(path); });
  (void)insist("an admin request", [&] {
    return made([&]() -> Result<std::string> {
      const auto socket = admin::connect_to_node(path);
      return socket ? admin::exchange(*socket, "{}") : socket.error();
    });
  });
}

void call_service(Node& client_node, Node& server_node, const Nid& server, Fragment bulk) {
  const auto service = *insist("Service::create", [&] {
    return rpc::Service::create(server_node, {.portal = service_portal},
                                [](rpc::Request request) { request.reply(request.body(), 7); });
  });
  const auto client = *insist("Client::create", [&] { return rpc::Client::create(client_node); });
  std::array<char, 5> request{"echo"}, answer{};
  const auto reply = insist("a call", [&] {
    return client
        ->call({.server = server,
                .portal = service_portal,
                .request = request,
                .reply = answer,
                .bulk_source = bulk,
                .timeout = attempt_timeout})
        .get();
  });
  if (reply->status != 7 || answer != request) abandon("a call", "wrong reply");
}

}  // namespace

bool can_use_uring() {
  auto config = interface_at(0x7f000001, "uring");
  config.tunables["accept"] = "none";
  return static_cast<bool>((*Node::create({.drivers = {tcp_driver()}}))->add_interface(config));
}

void play_story(const Stage& stage) {
  static std::array<std::byte, 40000> inbox;
  Ending buffer, operation;
  const auto near = made([&] { return interface_at(stage.address, "epoll"); });
  const auto far =
      made([&] { return interface_at(stage.address + 1, stage.has_uring ? "uring" : "epoll"); });
  const auto client = start_node(near, 1), server = start_node(far, 2);

  const auto data = *insist("allocate", [&] { return client->allocate(inbox.size()); });
  const auto pinned = *insist("register_memory",
                              [&] { return server->register_memory(inbox.data(), inbox.size()); });
  std::memset(data.data(), 'x', data.size());
  const Fragment source = data.fragment();
  std::array<Fragment, 8> sink;
  for (std::size_t i = 0, size = inbox.size() / sink.size(); i < sink.size(); ++i) {
    sink[i] = pinned.fragment(i * size, size);
  }
  (void)insist("attach", [&] {
    return server->worker(1).attach(
        {.portal = data_portal},
        {.fragments = sink, .accept_put = true, .remote_offset = true, .handler = &buffer});
  });
  (void)insist("the first PUT", [&] {
    return operation.await(client->worker().put({.target = {far.nid},
                                                 .portal = data_portal,
                                                 .fragments = {&source, 1},
                                                 .ack = true,
                                                 .timeout = attempt_timeout,
                                                 .handler = &operation}));
  });
  if (std::memcmp(inbox.data(), data.data(), inbox.size()) != 0) abandon("the PUT", "wrong data");
  (void)insist("ping", [&] { return server->ping({near.nid}, {.timeout = attempt_timeout}); });
  call_service(*client, *server, far.nid, source);
  use_admin_socket(*server, stage.admin_path);

  (void)insist("remove_interface", [&] { return client->remove_interface(near.nid); });
  client->stop();
  server->stop();
  if (buffer.releases != 1) abandon("stop", "the buffer was not released once");
  struct stat status {};
  if (::stat(stage.admin_path.c_str(), &status) == 0) abandon("~Admin", "its socket remains");
}

}  // namespace ulnet::failures
