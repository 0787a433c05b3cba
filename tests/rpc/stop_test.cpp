// What another thread hands to a worker while the node stops is either refused or carried out.
#include <atomic>
#include <thread>

#include "tests/support/events.hpp"

namespace ulnet::test {
namespace {

TEST_CASE("work that is accepted during stop() has its release") {
  enum class Call : std::uint8_t { attach, unlink, post };
  const Call call = GENERATE(Call::attach, Call::unlink, Call::post);
  CAPTURE(call);
  for (int round = 0; round < 100; ++round) {
    std::atomic<std::size_t> accepted{0}, released{0};
    OnEvent count_release{[&](const Event& event) { released += event.released ? 1 : 0; }};
    const auto node = must(Node::create({.wait = WaitMode::sleep}));
    Worker& worker = node->worker();
    const auto hand_over = [&] {
      if (call == Call::post) return worker.post([&] { ++released; });
      const auto id = worker.attach({.portal = 9}, {.accept_put = true, .handler = &count_release});
      if (id && call == Call::unlink) (void)worker.unlink(*id);
      return static_cast<bool>(id);
    };
    {
      // With more threads than cores, some are interrupted in the middle of a call.
      std::vector<std::jthread> threads(4);
      for (auto& thread : threads) {
        thread = std::jthread{[&] {
          while (accepted < 20'000 && hand_over()) ++accepted;
        }};
      }
      while (accepted == 0) std::this_thread::yield();
      node->stop();
    }
    REQUIRE(released == accepted);
  }
}

}  // namespace
}  // namespace ulnet::test
