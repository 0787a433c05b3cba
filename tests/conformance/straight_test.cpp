// Small messages, which take a driver's channel if it has one, and bulk on several workers.
#include <atomic>
#include <thread>

#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

// Sizes on both sides of any channel's limit, and mostly small.
std::size_t mixed_size(std::size_t i) { return i % 23 == 22 ? 509 + i % 516 : i % 97; }

// Returns the arrivals at an inbox, after a first message has made the connection.
Events& connect_to(Pair& pair, const Scattered& inbox) {
  pair.attach({.match_bits = 1}, {.accept_put = true});
  REQUIRE(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  return pair.attach({}, {.fragments = inbox.fragments(), .accept_put = true});
}

Errc inject(Pair& pair, std::span<const Fragment> fragments, std::uint64_t header_data) {
  return pair.initiator().worker().inject({.target = pair.target_id(),
                                           .portal = test_portal,
                                           .fragments = fragments,
                                           .header_data = header_data});
}

TEST_CASE("injected and ordinary PUTs of one turn arrive whole, once, and in their order") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  constexpr std::size_t count = 2000;  // Several times what any batch holds.
  const Scattered& inbox = pair.memory(1 << 20, 5);
  const Events& arrivals = connect_to(pair, inbox);
  Events& results = pair.events();
  std::size_t posted = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Scattered& data = pair.data(mixed_size(i), i, 1 + i % 3);
    if (i % 5 < 3) {
      REQUIRE(inject(pair, data.fragments(), i) == Errc::ok);
      data.write(Bytes(mixed_size(i)));  // The memory of an injected PUT is free at once.
      continue;
    }
    must(pair.initiator().worker().put({.target = pair.target_id(),
                                        .portal = test_portal,
                                        .fragments = data.fragments(),
                                        .header_data = i,
                                        .ack = i % 5 == 4,
                                        .handler = &results}));
    ++posted;
  }
  pair.run_until([&] { return arrivals.size() >= count && results.released() == posted; });

  CHECK(results.count(Errc::ok) == posted);
  REQUIRE(arrivals.size() == count);
  std::vector<std::size_t> small;
  std::vector<bool> whole(count);
  for (const Event& event : arrivals.all) {
    const std::size_t i = event.header_data;
    whole.at(i) = same_bytes(inbox.read(event.offset, event.size_bytes), pattern(mixed_size(i), i));
    if (i % 5 < 3 && mixed_size(i) < 100) small.push_back(i);
  }
  CHECK(std::ranges::count(whole, true) == count);
  CHECK(std::ranges::is_sorted(small));
}

TEST_CASE("a small PUT that has had its event arrives, though its node stops at once") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  if (pair.is_loopback()) return;
  const Events& arrivals = connect_to(pair, pair.memory(1000));
  REQUIRE(pair.put({.fragments = pair.data(8, 1).fragments()}).status == Errc::ok);
  pair.stop_initiator();
  pair.run_until([&] { return arrivals.size() == 1; });
  CHECK(arrivals[0].status == Errc::ok);
}

TEST_CASE("injecting to a peer that reads nothing ends in `busy`, and loses nothing") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  if (pair.is_loopback()) return;
  pair.attach({.match_bits = 1}, {.accept_put = true});
  REQUIRE(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  const Events& arrivals = pair.attach({}, {.accept_put = true, .truncate = true});
  const auto data = pair.data(400, 2).fragments();
  std::size_t taken = 0;
  Errc status = Errc::ok;
  while (taken < 1'000'000 && (status = inject(pair, data, taken)) == Errc::ok) {
    if (++taken % 64 == 0) pair.initiator().worker().progress();
  }
  REQUIRE(status == Errc::busy);
  pair.run_until([&] { return arrivals.size() >= taken; });
  CHECK(arrivals.count(Errc::ok) == taken);
  CHECK(std::ranges::is_sorted(arrivals.all, {}, &Event::header_data));
}

struct Outcomes final : EventHandler {
  void on_event(const Event& event) override {
    if (event.status == Errc::ok) ++ok;
    if (event.released) ++released;
  }
  bool await_releases(std::size_t count) const {
    const auto limit = std::chrono::steady_clock::now() + 60s;
    while (released < count && std::chrono::steady_clock::now() < limit) {
      std::this_thread::sleep_for(1ms);
    }
    return released == count;
  }
  std::atomic<std::size_t> ok{0}, released{0};
};

TEST_CASE("one peer's bulk arrives whole on several workers, and its loss ends every transfer") {
  FOR_EACH_SUBJECT(subject);
  constexpr std::size_t size = 200'000, count = 12, rounds = 6;
  Outcomes results, arrivals;
  Pair pair{subject, {.workers = 3, .wait = WaitMode::sleep}};
  const Scattered &source = pair.data(size, 3, 2), &inbox = pair.memory(count * size, 7);
  must(pair.target().worker(1).attach({.portal = test_portal}, {.fragments = inbox.fragments(),
                                                                .accept_put = true,
                                                                .accept_get = true,
                                                                .remote_offset = true,
                                                                .handler = &arrivals}));
  const auto put = [&](std::uint32_t i) {
    must(pair.initiator().worker(i % 3).put({.target = pair.target_id(),
                                             .portal = test_portal,
                                             .fragments = source.fragments(),
                                             .offset = static_cast<std::uint32_t>(i * size),
                                             .ack = true,
                                             .handler = &results}));
  };
  // A driver may open its further connections only once bulk has begun to flow.
  std::size_t posted = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::uint32_t i = 0; i < count; ++i) put(i);
    REQUIRE(results.await_releases(posted += count));
  }
  std::vector<const Scattered*> sinks;
  for (std::uint32_t i = 0; i < count; ++i) {
    sinks.push_back(&pair.memory(size, 3));
    must(pair.initiator().worker(i % 3).get({.target = pair.target_id(),
                                             .portal = test_portal,
                                             .fragments = sinks[i]->fragments(),
                                             .offset = static_cast<std::uint32_t>(i * size),
                                             .handler = &results}));
  }
  REQUIRE(results.await_releases(posted += count));
  CHECK(results.ok == posted);
  for (const Scattered* sink : sinks) CHECK(same_bytes(sink->read(), pattern(size, 3)));
  if (pair.is_loopback()) return;

  for (std::uint32_t i = 0; i < count; ++i) put(i);
  pair.stop_target();
  CHECK(results.await_releases(posted + count));
}

}  // namespace
}  // namespace ulnet::conformance
