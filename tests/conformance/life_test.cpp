// Nodes that start, stop and run on many threads.
#include <atomic>
#include <thread>

#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

TEST_CASE("a ping lists the peer's interfaces") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject, {}};
  const auto reply = must(pair.initiator().ping(pair.target_id(), {.timeout = 60s}));
  CHECK(reply.primary_nid == pair.target_id().nid);
  CHECK(reply.pid == lustre_pid);
  CHECK(reply.interfaces.size() == (pair.is_loopback() ? 0 : 1));
  CHECK_FALSE(reply.router);
}

TEST_CASE("a peer's death ends each pending operation once, and its return is noticed") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  if (pair.is_loopback()) return;
  pair.attach({.match_bits = 1}, {.accept_put = true});
  REQUIRE(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  // These have left and wait for an answer; the later ones are queued at every depth.
  std::vector<const Events*> pending{&pair.start_put({.ack = true}), &pair.start_get({})};
  pair.run_until([&] { return pair.target_counter("drop_count") == 2; });
  const auto data = pair.data(100'000, 6).fragments();
  for (int i = 0; i < 300; ++i) {
    pending.push_back(&pair.start_put({.fragments = data.first(i % 2), .ack = true}));
  }
  pair.initiator().worker().flush();

  pair.stop_target();
  pair.run_until([&] {
    return std::all_of(pending.begin(), pending.end(),
                       [](const Events* results) { return results->released() != 0; });
  });
  for (const Events* results : pending) {
    REQUIRE(results->size() == 1);
    REQUIRE((*results)[0].status != Errc::ok);
    REQUIRE((*results)[0].status != Errc::timed_out);
  }

  pair.start_target();
  pair.attach({}, {.accept_put = true});
  // A driver may refuse to dial for a while after a failure.
  const auto limit = std::chrono::steady_clock::now() + 60s;
  Errc status = Errc::unreachable;
  while (status != Errc::ok && std::chrono::steady_clock::now() < limit) {
    status = pair.put({.ack = true, .timeout = 5s}).status;
    if (status != Errc::ok) pair.initiator().worker().progress(50ms);
  }
  CHECK(status == Errc::ok);
}

TEST_CASE("cancelled operations end once, wherever they are") {
  FOR_EACH_SUBJECT(subject);
  Pair pair{subject};
  pair.attach({.match_bits = 1}, {.accept_put = true});
  REQUIRE(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
  Events& results = pair.events();
  Worker& worker = pair.initiator().worker();
  std::vector<OperationId> ids;
  const auto data = pair.data(30'000, 7).fragments();
  for (std::uint64_t i = 0; i < 400; ++i) {
    ids.push_back(must(worker.put({.target = pair.target_id(),
                                   .portal = test_portal,
                                   .fragments = data.first(i % 8 == 0 ? 1 : 0),
                                   .ack = true,
                                   .handler = &results})));
    if (i == 350) worker.flush();
  }
  for (const OperationId id : ids) worker.cancel(id);
  pair.run_until([&] { return results.released() == ids.size(); });
  CHECK(results.count(Errc::cancelled) == ids.size());
  CHECK(pair.put({.match_bits = 1, .ack = true}).status == Errc::ok);
}

struct Tally final : EventHandler {
  void on_event(const Event& event) override {
    if (event.type != EventType::unlink) ++(event.status == Errc::ok ? ok : failed);
    if (event.released) ++released;
  }
  std::atomic<std::size_t> ok{0}, failed{0}, released{0};
};

void wait_for(const std::atomic<std::size_t>& count, std::size_t wanted) {
  const auto limit = std::chrono::steady_clock::now() + 60s;
  while (count < wanted && std::chrono::steady_clock::now() < limit) {
    std::this_thread::sleep_for(1ms);
  }
}

TEST_CASE("several workers serve operations that other threads post") {
  FOR_EACH_SUBJECT(subject);
  constexpr unsigned workers = 3;
  constexpr std::size_t each = 60, count = workers * each;
  const bool stop_early = GENERATE(false, true);
  const auto size_of = [](std::size_t i) -> std::size_t { return i % 4 == 0 ? 9000 : 64; };
  Tally results, arrivals;
  {
    Pair pair{subject, {.workers = workers, .wait = WaitMode::sleep}};
    std::vector<Scattered*> sources, sinks;
    for (std::size_t i = 0; i < count; ++i) {
      const bool get = i % 3 == 0;
      sources.push_back(&pair.data(size_of(i), i, 2));
      sinks.push_back(&pair.memory(size_of(i), 3));
      must(pair.target()
               .worker(i % workers)
               .attach({.portal = test_portal, .match_bits = i},
                       {.fragments = (get ? sources : sinks)[i]->fragments(),
                        .accept_put = !get,
                        .accept_get = get,
                        .threshold = 1,
                        .handler = &arrivals}));
    }
    std::vector<std::thread> posters;
    for (unsigned thread = 0; thread < workers; ++thread) {
      posters.emplace_back([&, thread] {
        for (std::size_t i = thread * each; i < (thread + 1) * each; ++i) {
          Worker& worker = pair.initiator().worker(i / 2 % workers);
          const ProcessId to = pair.target_id();
          const auto posted = i % 3 == 0
                                  ? worker.get({to, test_portal, i, sinks[i]->fragments(), 0, false,
                                                false, Nid{}, Duration{}, &results})
                                  : worker.put({to, test_portal, i, sources[i]->fragments(), 0, 0,
                                                true, false, Nid{}, Duration{}, &results});
          if (!posted) ++results.failed;
        }
      });
    }
    for (auto& poster : posters) poster.join();
    wait_for(results.released, stop_early ? 1 : count);
    if (!stop_early) {
      wait_for(arrivals.released, count);
      REQUIRE(results.ok == count);
      for (std::size_t i = 0; i < count; ++i) {
        REQUIRE(same_bytes(sinks[i]->read(), pattern(size_of(i), i)));
      }
    }
  }
  CHECK(results.ok + results.failed == count);
  CHECK(results.released == count);
  CHECK(arrivals.released == count);
}

}  // namespace
}  // namespace ulnet::conformance
