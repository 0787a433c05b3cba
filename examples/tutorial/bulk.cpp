#include <algorithm>
#include <future>
#include <iostream>

#include <ulnet/coroutine.hpp>
#include <ulnet/ulnet.hpp>

using namespace ulnet;

template <class T>
T or_exit(Result<T> result) {
  if (!result) {
    std::cerr << "bulk: " << result.error().message() << '\n';
    std::_Exit(1);
  }
  return std::move(*result);
}

// However much the client brings, the server needs one piece of memory for it.
Detached shout(Node& node, rpc::Request request) {
  const std::uint64_t total = request.bulk_source_bytes(), most = 2 << 20;
  const auto memory = node.allocate(most);
  if (!memory) co_return request.fail(memory.code());

  for (std::uint64_t offset = 0; offset < total; offset += most) {
    const std::span piece{reinterpret_cast<unsigned char*>(memory->data()),
                          std::min(most, total - offset)};
    const auto read = co_await request.read_bulk(piece, offset);
    if (!read) co_return request.fail(read.code());
    for (unsigned char& letter : piece) letter = std::toupper(letter);
    const auto written = co_await request.write_bulk(piece, offset);
    if (!written) co_return request.fail(written.code());
  }
  request.reply();
}

int main() {
  // Every node has the interface 0@lo, so one can be both ends.
  const auto node = or_exit(Node::create({}));
  const auto service = or_exit(rpc::Service::create(
      *node, {.portal = 10}, [&](rpc::Request request) { shout(*node, std::move(request)); }));
  const auto client = or_exit(rpc::Client::create(*node));

  std::string quiet(5'000'000, 'a'), loud(quiet.size(), '-');
  std::promise<Result<rpc::Reply>> ended;
  client->call({.server = Nid::loopback(), .portal = 10, .bulk_source = quiet, .bulk_sink = loud})
      .then([&](const Result<rpc::Reply>& reply) { ended.set_value(reply); });

  or_exit(ended.get_future().get());
  std::cout << std::count(loud.begin(), loud.end(), 'A') << " capitals\n";
}
