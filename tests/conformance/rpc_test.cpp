// RPC leans on more of the core than any other test: replies along the request's path, offsets into
// long lists of fragments, and requests that nobody acknowledges.
#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

TEST_CASE("a call moves bulk both ways") {
  FOR_EACH_SUBJECT(subject);
  constexpr std::size_t size = (2 << 20) + 4321;
  Pair pair{subject};
  const Scattered &source = pair.data(size, 1, 700), &sink = pair.memory(size, 3);
  const Scattered& at_server = pair.memory(size, 300);
  std::optional<rpc::Request> request;
  const auto service =
      must(rpc::Service::create(pair.target(), {.portal = test_portal},
                                [&](rpc::Request given) { request = std::move(given); }));
  const auto client = must(rpc::Client::create(pair.initiator()));
  const auto finish = [&](auto pending) {
    pair.run_until([&] { return pending.has_ended(); });
    return must(pending.get());
  };

  std::string text = "there and back", reply(text.size(), ' ');
  auto call = client->call({.server = pair.target_id().nid,
                            .portal = test_portal,
                            .request = text,
                            .reply = reply,
                            .bulk_source = source.fragments(),
                            .bulk_sink = sink.fragments(),
                            .timeout = 5min,
                            .checksum = true});
  pair.run_until([&] { return request.has_value(); });
  finish(request->read_bulk(at_server.fragments()));
  finish(request->write_bulk(at_server.fragments()));
  request->reply(request->body());
  finish(std::move(call));
  CHECK(reply == text);
  CHECK(same_bytes(sink.read(), pattern(size, 1)));
  CHECK(sink.guards_are_whole());
}

}  // namespace
}  // namespace ulnet::conformance
