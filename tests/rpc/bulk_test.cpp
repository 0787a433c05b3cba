#include "lnet/rpc/wire.hpp"
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

struct ScatteredBytes : private test::Bytes, test::Scattered {
  ScatteredBytes(std::size_t size, std::size_t fragments)
      : test::Bytes(room_for(size, fragments)),
        Scattered({data(), this->size()}, size, fragments) {}
};

struct BulkSites : Sites {
  BulkSites() { keep_requests(); }

  Errc move(Pending<> transfer) {
    Ending<void> ending;
    transfer.then([&](const Result<void>& result) { ending = result; });
    return finish(ending).code();
  }
};

TEST_CASE_METHOD(BulkSites, "any range of bulk moves between any two lists of fragments") {
  const std::uint64_t seed = GENERATE(range(0, 12));
  CAPTURE(seed);
  World dice{seed};
  const std::size_t size = 1 + dice.below(seed % 3 == 0 ? 20'000 : 5 << 20);
  const std::size_t offset = dice.below(size), length = dice.below(size - offset + 1);
  const auto some = [&] { return std::array{1, 256, 257, 3000}[dice.below(4)]; };
  const test::Bytes data = test::pattern(size, seed);
  ScatteredBytes source(size, some()), sink(size, some()), at_server(length, some());
  source.write(data);

  auto& call = start({.bulk_source = source.fragments(),
                      .bulk_sink = sink.fragments(),
                      .checksum = seed % 2 == 0});
  rpc::Request& request = next_request();
  CHECK(request.bulk_source_bytes() == size);
  CHECK(request.bulk_sink_bytes() == size);
  CHECK(move(request.read_bulk(at_server.fragments(), offset)) == Errc::ok);
  CHECK(test::same_bytes(at_server.read(), source.read(offset, length)));
  (void)request.write_bulk(at_server.fragments(), offset);
  request.reply();  // It waits for the write.
  must(finish(call));

  test::Bytes expected(size, std::byte{0x5a});
  std::copy_n(data.data() + offset, length, expected.data() + offset);
  CHECK(test::same_bytes(sink.read(), expected));
  CHECK((source.guards_are_whole() && sink.guards_are_whole() && at_server.guards_are_whole()));
}

TEST_CASE_METHOD(BulkSites, "bulk goes in pieces of 1 MiB, several at once, over both rails") {
  test::Bytes data(24 << 20), sink(data.size());
  auto& call = start({.bulk_sink = sink});
  rpc::Request& request = next_request();
  const auto puts = [&](std::size_t rail) {
    return server->control().interfaces().at(1 + rail).sent.at(1);
  };
  const std::array before{puts(0), puts(1)};
  CHECK(move(request.write_bulk(data)) == Errc::ok);
  CHECK(puts(0) - before[0] == 12);
  CHECK(puts(1) - before[1] == 12);
  CHECK(server->counter("msgs_max") >= 8);
  request.reply();
  must(finish(call));
}

TEST_CASE_METHOD(BulkSites, "a transfer past the end fails, and with it the call") {
  test::Bytes data(100), room(60);
  auto& call = start({.bulk_source = data});
  rpc::Request& request = next_request();
  CHECK(move(request.read_bulk(room, 41)) == Errc::too_large);
  CHECK(move(request.read_bulk(room, ~std::uint64_t{0})) == Errc::too_large);
  CHECK(move(request.write_bulk(room)) == Errc::too_large);
  CHECK(move(request.read_bulk(room, 40)) == Errc::ok);
  request.reply();
  CHECK(finish(call).code() == Errc::too_large);
}

TEST_CASE_METHOD(BulkSites, "a cancelled call ends the server's transfers at once") {
  test::Bytes data(4 << 20), room(data.size());
  auto pending = send({.bulk_source = data});
  rpc::Request& request = next_request();
  pending.cancel();
  const TimePoint began = world.now();
  REQUIRE(world.run_until([&] { return pending.has_ended(); }, 1s));
  CHECK(move(request.read_bulk(room)) != Errc::ok);
  world.run_for(100ms);
  CHECK(move(request.read_bulk(room)) == Errc::cancelled);
  CHECK(world.now() - began < 1s);
}

// Each changes a byte after its checksum was taken, as a bad router would.
TEST_CASE_METHOD(BulkSites, "checksums catch a changed byte") {
  const bool checksum = GENERATE(false, true);
  const Errc expected = checksum ? Errc::corrupt : Errc::ok;
  test::Bytes data = test::pattern(3 << 20, 1), room(data.size());
  SECTION("that the server reads") {
    auto& call = start({.bulk_source = data, .checksum = checksum});
    rpc::Request& request = next_request();
    data[2'000'001] ^= std::byte{4};
    CHECK(move(request.read_bulk({room.data(), 10}, 1'000'000)) == Errc::ok);
    CHECK(move(request.read_bulk({room.data(), 10}, 2'000'000)) == expected);
    request.reply();
    CHECK(finish(call).code() == expected);
  }
  SECTION("that the server writes") {
    auto& call = start({.bulk_sink = room, .checksum = checksum});
    rpc::Request& request = next_request();
    (void)request.write_bulk(data);
    data[2'000'001] ^= std::byte{4};
    request.reply();
    CHECK(finish(call).code() == expected);
  }
  SECTION("in the request") {
    echo();
    world.run_for(10ms);
    auto& call = start({.request = {data.data(), 100}, .reply = room, .checksum = checksum});
    data[99] ^= std::byte{4};
    CHECK(finish(call).code() == expected);
  }
}

TEST_CASE_METHOD(Sites, "a reply that is damaged, or comes from another node, is not believed") {
  test::Events requests, sends;
  test::Bytes inbox(100), forged(8), reply(8);
  const Fragment room{inbox.data(), inbox.size()}, payload{forged.data(), forged.size()};
  must(server->node().worker().attach(
      {.portal = portal, .ignore_bits = ~std::uint64_t{0}},
      {.fragments = {&room, 1}, .accept_put = true, .threshold = 1, .handler = &requests}));
  auto& call = start({.reply = reply, .checksum = true});
  REQUIRE(world.run_until([&] { return requests.size() == 1; }, 1s));
  const rpc::RequestId id{requests[0].header_data, requests[0].match_bits};
  const auto answer_from = [&](Host& host) {
    must(host.node().worker().put(
        {.target = {caller.nid()},
         .portal = rpc::client_portal,
         .match_bits = rpc::wire::match_bits(id, rpc::wire::Channel::reply),
         .fragments = {&payload, 1},
         .header_data = rpc::wire::Answer{}.bits(),
         .handler = &sends}));
    world.run_for(100ms);
  };
  answer_from(add({"10.0.0.3@tcp"}));
  CHECK_FALSE(call.has_value());
  answer_from(*server);
  CHECK(finish(call).code() == Errc::corrupt);
}

}  // namespace
}  // namespace ulnet::sim
