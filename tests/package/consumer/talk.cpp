// talk NID NID: one node pings another over TCP. talk --rdma: loads the RDMA driver.
#include <cstdio>
#include <cstdlib>

#include <ulnet/ulnet.hpp>

using namespace ulnet;

template <class T>
T or_exit(Result<T> result) {
  if (!result) {
    std::fprintf(stderr, "%s\n", result.error().message().c_str());
    std::quick_exit(1);
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

std::unique_ptr<Node> start_node(const char* nid) {
  auto node = or_exit(Node::create({.drivers = {tcp_driver()}}));
  or_exit(node->add_interface(
      {.nid = or_exit(Nid::parse(nid)), .tunables = {{"accept_port", "19881"}}}));
  return node;
}

int main(int argc, char** argv) {
  if (argc != 3) return or_exit(rdma_driver()) == nullptr;
  const auto client = start_node(argv[1]), server = start_node(argv[2]);
  const auto reply =
      or_exit(client->ping({server->nids()[0]}, {.timeout = std::chrono::seconds{60}}));
  std::printf("%s answers\n", to_string(reply.primary_nid).c_str());
}
