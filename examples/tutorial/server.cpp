#include <unistd.h>

#include <iostream>

#include <ulnet/ulnet.hpp>

using namespace ulnet;

int complain(const Error& error) {
  std::cerr << "server: " << error.message() << '\n';
  return 1;
}

void greet(rpc::Request request) {
  const std::string greeting = "Hello, " + std::string{request.text()};
  request.reply(greeting);
}

int main() {
  const auto node = Node::create({.drivers = {tcp_driver()}});
  if (!node) return complain(node.error());
  const auto added = (*node)->add_interface(
      {.nid = *Nid::parse("127.0.77.1@tcp"), .tunables = {{"accept_port", "5988"}}});
  if (!added) return complain(added.error());

  const auto service = rpc::Service::create(**node, {.portal = 10}, greet);
  if (!service) return complain(service.error());
  pause();  // The node's own thread does the work.
}
