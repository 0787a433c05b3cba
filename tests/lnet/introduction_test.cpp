// What a node that dials as a user process tells a kernel before its first request.
#include "lnet/wire/ping_buffer.hpp"
#include "tests/lnet/wired_node.hpp"

namespace ulnet::test {
namespace {

struct ClientOfKernel : WiredNode {
  using NidHolder = lnd::Interface::NidHolder;
  using Story = std::vector<std::string>;

  ~ClientOfKernel() { node->stop(); }

  // Sends one PUT, and plays the server until that arrives. Returns what the server was sent.
  Story serve_one_put() {
    must(node->worker().put({.target = server, .portal = 9, .handler = &events}));
    Story story;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{10};
    while (story.empty() || story.back() != "request") {
      if (std::chrono::steady_clock::now() > deadline) FAIL("the request never left");
      settle();
      for (const wire::Header& header : std::exchange(wire->sent, {}))
        story.push_back(take(header));
    }
    return story;
  }

  std::string take(const wire::Header& header) {
    if (header.portal != wire::ping_portal) return "request";
    wire::Header response{.source = server, .handle = header.handle};
    if (header.type == MessageType::get) {
      response.type = MessageType::reply;
      arrive(response, server, wire::encode_ping_buffer(answer));
      return "ping";
    }
    const auto pushed = must(wire::decode_ping_buffer(wire->last_payload, 16));
    CHECK(pushed.lists(own));
    CHECK(pushed.has(wire::ping_feature::multi_rail));  // A kernel drops any other push.
    response.length_bytes = header.payload_bytes;
    arrive(response, server);
    return pushed.offers_discovery() ? "push" : "introduction";
  }

  const ProcessId server{nid("10.0.0.2@tcp")};
  wire::PingBuffer answer{.features = wire::ping_feature::ni_status |
                                      wire::ping_feature::multi_rail |
                                      wire::ping_feature::discovery,
                          .entries = {{server.nid}}};
};

TEST_CASE_METHOD(ClientOfKernel, "a client that nobody can dial introduces itself to a kernel") {
  wire->nid_holder = NidHolder::nobody;
  SECTION("that has discovery on") {}
  SECTION("that has it off, and still pings") { answer.features &= ~wire::ping_feature::discovery; }
  const Story first{"ping", "introduction", "introduction", "request"};
  CHECK(serve_one_put() == first);
  CHECK(serve_one_put() == Story{"request"});

  // The kernel may have restarted.
  wire->host->peer_lost(server, Errc::connection_lost, "reset");
  Story again = serve_one_put();
  again.erase(std::unique(again.begin(), again.end(),
                          [](auto& one, auto& next) { return one == "ping" && next == "ping"; }),
              again.end());  // Recovery pings too.
  CHECK(again == first);
}

TEST_CASE_METHOD(ClientOfKernel, "a client leaves alone a kernel's record of its host's node") {
  wire->nid_holder = NidHolder::another_process;
  CHECK(serve_one_put() == Story{"ping", "request"});
}

TEST_CASE_METHOD(ClientOfKernel, "all other peers get an ordinary push") {
  SECTION("a kernel, from a node that has its own NID") {}
  SECTION("a ulnet node, from a user process") {
    wire->nid_holder = NidHolder::nobody;
    answer.instance = 7;
  }
  CHECK(serve_one_put() == Story{"ping", "push", "request"});
}

}  // namespace
}  // namespace ulnet::test
