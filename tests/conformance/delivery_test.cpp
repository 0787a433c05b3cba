// What a driver does with messages that are cut, dropped or held.
#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

constexpr std::array<std::size_t, 2> small_and_bulk{300, 200'000};

TEST_CASE("both sides' events describe a PUT") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  const Events& arrivals =
      pair.attach({.match_bits = 0xf0, .ignore_bits = 0x0f},
                  {.fragments = pair.memory(100).fragments(), .accept_put = true, .user_data = 7});

  const Event sent = pair.put({.match_bits = 0xf3,
                               .fragments = pair.data(60, 1).fragments(),
                               .header_data = 0x0102030405060708,
                               .user_data = 8});
  pair.run_until([&] { return arrivals.size() == 1; });

  CHECK(sent.type == EventType::send);
  CHECK(sent.status == Errc::ok);
  CHECK(sent.user_data == 8);
  const Event& event = arrivals[0];
  CHECK(event.type == EventType::put);
  CHECK_FALSE(event.released);
  CHECK(event.user_data == 7);
  CHECK(event.portal == test_portal);
  CHECK(event.match_bits == 0xf3);
  CHECK(event.header_data == 0x0102030405060708);
  CHECK(event.size_bytes == 60);
  CHECK(event.target == pair.id(1));
  CHECK(event.source == pair.id(0));
  CHECK(event.initiator == pair.id(0));
  CHECK(event.sender == pair.id(0).nid);
}

TEST_CASE("a PUT or a reply that is cut keeps its first bytes, and the link stays in step") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  for (const std::size_t size : small_and_bulk) {
    for (const std::size_t kept : {std::size_t{0}, std::size_t{101}, size - 1}) {
      CAPTURE(size, kept);
      const Scattered& inbox = pair.memory(kept, 3);
      const Events& arrivals = pair.attach({}, {.fragments = inbox.fragments(),
                                                .accept_put = true,
                                                .accept_get = true,
                                                .remote_offset = true,
                                                .truncate = true,
                                                .threshold = 2});
      const Event acked = pair.put({.fragments = pair.data(size, 2, 5).fragments(), .ack = true});
      CHECK(acked.status == Errc::ok);
      CHECK(acked.size_bytes == kept);
      CHECK(arrivals[0].requested_bytes == size);
      CHECK(same_bytes(inbox.read(), pattern(kept, 2)));
      CHECK(inbox.guards_are_whole());

      const Scattered& sink = pair.memory(size, 4);
      const Event replied = pair.get({.fragments = sink.fragments()});
      CHECK(replied.status == Errc::ok);
      CHECK(replied.size_bytes == kept);
      CHECK(same_bytes(sink.read(0, kept), pattern(kept, 2)));
      pair.run_until([&] { return arrivals.released() == 1; });
      CHECK(arrivals[1].type == EventType::get);
    }
  }
}

TEST_CASE("requests that match nothing end by their deadline, and later ones arrive") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  pair.attach({.match_bits = 1}, {.accept_put = true});
  REQUIRE(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  for (const std::size_t size : small_and_bulk) {
    CAPTURE(size);
    const auto dropped = pair.target_counter("drop_count");
    const auto data = pair.data(size, 3).fragments();
    CHECK(pair.put({.match_bits = 2, .fragments = data}).status == Errc::ok);
    pair.run_until([&] { return pair.target_counter("drop_count") == dropped + 1; });
    CHECK(pair.put({.match_bits = 2, .fragments = data, .ack = true, .timeout = 50ms}).status ==
          Errc::timed_out);
    // RDMA tells the initiator of a large GET that nothing matched.
    const Errc status = pair.get({.match_bits = 2, .fragments = data, .timeout = 50ms}).status;
    CHECK((status == Errc::timed_out || status == Errc::no_match));
    CHECK(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  }
}

// Counts messages that the target has begun, and not finished.
bool target_holds(Pair& pair, std::uint64_t count) {
  return pair.target_counter("msgs_alloc") >= (pair.is_loopback() ? 2 * count : count);
}

Events& start_lazy_put(Pair& pair, std::size_t size) {
  pair.attach({.match_bits = 1}, {.accept_put = true, .threshold = 1});
  REQUIRE(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  pair.run_until([&] { return pair.target_counter("msgs_alloc") == 0; });
  must(pair.target().set_lazy(test_portal, true));
  Events& results = pair.start_put({.fragments = pair.data(size, 4, 2).fragments(), .ack = true});
  pair.run_until([&] { return target_holds(pair, 1); });
  return results;
}

TEST_CASE("a PUT on a lazy portal waits for its buffer") {
  FOR_EACH_SUBJECT(subject);
  const std::size_t size = GENERATE(from_range(small_and_bulk));
  Pair pair{subject};
  const Events& results = start_lazy_put(pair, size);
  CHECK(results.size() == 0);

  const Scattered& inbox = pair.memory(size, 3);
  pair.attach({}, {.fragments = inbox.fragments(), .accept_put = true, .threshold = 1});
  pair.run_until([&] { return results.released() == 1; });
  CHECK(results[0].status == Errc::ok);
  CHECK(same_bytes(inbox.read(), pattern(size, 4)));
}

TEST_CASE("clearing the lazy mark drops what waits, and frees the link") {
  FOR_EACH_SUBJECT(subject);
  const std::size_t size = GENERATE(from_range(small_and_bulk));
  Pair pair{subject};
  start_lazy_put(pair, size);

  must(pair.target().set_lazy(test_portal, false));
  pair.run_until([&] { return pair.target_counter("drop_count") == 1; });
  const Scattered& inbox = pair.memory(size);
  pair.attach({}, {.fragments = inbox.fragments(), .accept_put = true});
  CHECK(pair.put({.fragments = pair.data(size, 5).fragments(), .ack = true}).status == Errc::ok);
  CHECK(same_bytes(inbox.read(), pattern(size, 5)));
}

TEST_CASE("a node that is destroyed while its PUT is held ends it once") {
  FOR_EACH_SUBJECT(subject);
  const std::size_t size = GENERATE(from_range(small_and_bulk));
  Pair pair{subject};
  const Events& results = start_lazy_put(pair, size);

  pair.stop_initiator();
  CHECK(results.count(Errc::shut_down) == 1);
  CHECK(results.released() == 1);
}

TEST_CASE("far more messages than credits arrive, both ways at once") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  constexpr std::size_t count = 700;
  const auto size_of = [](std::size_t i) -> std::size_t { return i % 16 == 0 ? 20'000 : i % 200; };
  std::array<Events*, 2> arrivals{&pair.events(), &pair.events()};
  std::array<Scattered*, 2> inboxes{&pair.memory(1 << 20, 9), &pair.memory(1 << 20, 9)};
  Events& results = pair.events();
  for (std::size_t side = 0; side < 2; ++side) {
    Worker& worker = (side == 0 ? pair.initiator() : pair.target()).worker();
    must(worker.attach(
        {.portal = test_portal, .match_bits = side},
        {.fragments = inboxes[side]->fragments(), .accept_put = true, .handler = arrivals[side]}));
    for (std::size_t i = 0; i < count; ++i) {
      must(worker.put({.target = pair.id(1 - side),
                       .portal = test_portal,
                       .match_bits = 1 - side,
                       .fragments = pair.data(size_of(i), i, 1 + i % 3).fragments(),
                       .header_data = i,
                       .ack = i % 2 == 0,
                       .handler = &results}));
    }
  }
  pair.run_until([&] {
    return results.size() == 2 * count &&
           arrivals[0]->size() + arrivals[1]->size() >= results.count(Errc::ok);
  });
  CHECK(results.count(Errc::ok) == 2 * count);
  for (std::size_t side = 0; side < 2; ++side) {
    std::vector<bool> seen(count);
    for (const Event& event : arrivals[side]->all) {
      const std::size_t i = event.header_data;
      seen.at(i) =
          same_bytes(inboxes[side]->read(event.offset, event.size_bytes), pattern(size_of(i), i));
    }
    CHECK(arrivals[side]->size() == count);
    CHECK(std::count(seen.begin(), seen.end(), true) == count);
  }
}

}  // namespace
}  // namespace ulnet::conformance
