// Two nodes in one process: a client PUTs a greeting into a server's buffer, over TCP.
#include <future>
#include <iostream>

#include <ulnet/ulnet.hpp>

using namespace ulnet;

template <class T>
T or_exit(Result<T> result) {
  if (!result) {
    std::cerr << result.error().message() << '\n';
    std::quick_exit(1);
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

std::unique_ptr<Node> start_node(const Nid& nid) {
  auto node = or_exit(Node::create({.drivers = {tcp_driver()}}));
  // LNet's own port, 988, needs a privilege.
  or_exit(node->add_interface({.nid = nid, .tunables = {{"accept_port", "19880"}}}));
  return node;
}

int main() {
  constexpr std::uint32_t portal = 9;
  // Memory and handlers must last until their release, so they come before the nodes.
  std::string greeting = "hello", inbox(64, '\0');
  OnEvent arrived{[&](const Event& event) {
    if (event.type != EventType::put) return;
    std::cout << to_string(event.initiator.nid) << " says "
              << inbox.substr(event.offset, event.size_bytes) << '\n';
  }};
  std::promise<Errc> result;
  OnEvent acknowledged{[&](const Event& event) {
    if (event.type == EventType::ack) result.set_value(event.status);
  }};

  const Nid server_nid = or_exit(Nid::parse("127.0.88.1@tcp"));
  const auto server = start_node(server_nid);
  const Fragment room{inbox.data(), inbox.size()};
  or_exit(server->worker().attach(
      {.portal = portal}, {.fragments = {&room, 1}, .accept_put = true, .handler = &arrived}));

  const auto client = start_node(or_exit(Nid::parse("127.0.88.2@tcp")));
  const Fragment data{greeting.data(), greeting.size()};
  or_exit(client->worker().put({.target = {server_nid},
                                .portal = portal,
                                .fragments = {&data, 1},
                                .ack = true,
                                .handler = &acknowledged}));
  or_exit(Result<void>{result.get_future().get()});
}
