#include <iostream>

#include <ulnet/ulnet.hpp>

using namespace ulnet;

int complain(const Error& error) {
  std::cerr << "client: " << error.message() << '\n';
  return 1;
}

int main(int argc, char** argv) {
  const auto node = Node::create({.drivers = {tcp_driver()}});
  if (!node) return complain(node.error());
  const auto server = reach(**node, "127.0.77.1:5988");
  if (!server) return complain(server.error());
  const auto client = rpc::Client::create(**node);
  if (!client) return complain(client.error());

  char answer[256];
  const rpc::Call call{.server = *server,
                       .portal = 10,
                       .request = std::string_view{argc > 1 ? argv[1] : "world"},
                       .reply = answer,
                       .wait_for_server = true};
  const auto reply = (*client)->call(call).get();
  if (!reply) return complain(reply.error());
  std::cout << std::string_view{answer, reply->size_bytes} << '\n';
}
