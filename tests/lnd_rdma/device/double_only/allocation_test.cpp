#include <atomic>
#include <cstdlib>

#include <ulnet/control/control.hpp>

#include "../rig.hpp"
#include "verbs_double.hpp"

namespace {

thread_local size_t allocations_of_thread = 0;

// The test's thread is `none`, and `worker` while it drives one.
enum class Victim { none, worker, connector };
thread_local Victim role_of_thread = Victim::connector;
std::atomic<Victim> victim = Victim::none;
std::atomic<long> allocations_to_failure = 0;
long failures_in_a_row = 0;

bool should_fail() {
  if (victim == Victim::none || victim != role_of_thread || verbs_double::is_running_here()) {
    return false;
  }
  const long left = allocations_to_failure--;
  return left <= 0 && left > -failures_in_a_row;
}

}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations_of_thread;
  return should_fail() ? nullptr : std::malloc(size);
}
void* operator new(size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace verbs_test {
namespace {

// Runs 20 PUTs and 20 GETs at once, five times. Returns the allocations made meanwhile.
size_t allocations_in_traffic(Duo& duo, uint64_t bits, const Fragments& memory) {
  Tracker tracker;
  const size_t before = allocations_of_thread;
  for (unsigned posted = 40; posted <= 200; posted += 40) {
    for (int i = 0; i < 20; ++i) {
      (void)duo.a.worker().put({.target = {duo.b.nid()},
                                .portal = test_portal,
                                .match_bits = bits,
                                .fragments = memory,
                                .ack = true,
                                .handler = &tracker});
      (void)duo.a.worker().get({.target = {duo.b.nid()},
                                .portal = test_portal,
                                .match_bits = bits + 1,
                                .fragments = memory,
                                .handler = &tracker});
    }
    while (tracker.releases < posted) duo.turn();
  }
  const size_t made = allocations_of_thread - before;
  CHECK(tracker.result.status == Errc::ok);
  return made;
}

TEST_CASE("no send path allocates in steady state") {
  const std::string profile = GENERATE("mlx5", "no_windows");
  const std::string path = GENERATE("inline", "chain", "copy");
  Duo duo(profile, {{"send_path", path}});
  REQUIRE(allocations_of_thread != 0);
  uint64_t bits = 0;
  for (const size_t size : {40, 3000, 20000}) {
    // Without windows each sink is registered, and ibv_reg_mr allocates.
    if (size == 20000 && profile == "no_windows") continue;
    for (const size_t count : {1, 2, 40}) {
      for (const bool registered : {true, false}) {
        CAPTURE(profile, path, size, count, registered);
        const auto memory = [&](Station& at) {
          return scatter(registered ? at.pool_memory(2 * size + 1000)
                                    : at.unregistered_memory(2 * size + 1000),
                         size, count);
        };
        bits += 2;
        duo.attach(duo.b, bits, memory(duo.b), ulnet::unlimited);
        duo.attach(duo.b, bits + 1, memory(duo.b), ulnet::unlimited);
        const Fragments at_a = memory(duo.a);
        for (int warm_up = 0; warm_up < 3; ++warm_up) allocations_in_traffic(duo, bits, at_a);
        CHECK(allocations_in_traffic(duo, bits, at_a) == 0);
      }
    }
  }
}

// Connects, moves messages of each kind, and loses first the connection and then the device.
class Ordeal {
 public:
  Ordeal(const std::string& profile, const Tunables& tunables)
      : rig_(profile), a_(rig_.add(tunables)), b_(rig_.add(tunables)) {
    REQUIRE(b_.node().set_lazy(test_portal, true).code() == Errc::ok);
    // The core drops a message for which it has no memory, and that may be a first ping.
    rig_.timeout = std::chrono::milliseconds{100};
    auto& control = ulnet::control::Control::of(a_.node());
    auto settings = control.settings();
    settings.transaction_timeout = 1;
    REQUIRE(control.set_settings(settings).code() == Errc::ok);
  }

  void live() {
    for (const size_t size : {100, 9000}) {
      move(Verb::put, size);
      move(Verb::get, size);
    }
    rig_.bed.device(0).fail_queue_pairs();
    move(Verb::put, 9000);
    rig_.bed.device(1).remove();
    until("the device's loss", [&] { return b_.counted("device_resets") != 0; });
    until("no connection", [&] { return b_.counted("receive_buffer_bytes") == 0; });
  }

  bool restarted_an_endpoint() const {
    return (a_.log() + b_.log()).find("dropped its connections") != std::string::npos;
  }

 private:
  void until(const std::string& what, const std::function<bool()>& done) {
    wait_until(what, [&] {
      role_of_thread = Victim::worker;
      rig_.turn();
      role_of_thread = Victim::none;
      return done();
    });
  }

  // Tries until it succeeds. The buffer comes late, so that a PUT is held.
  void move(Verb verb, size_t size) {
    for (bool moved = false; !moved; rig_.timeout *= moved ? 1 : 2) {
      REQUIRE(rig_.timeout < std::chrono::minutes{1});
      const Fragments own = whole(a_.unregistered_memory(size));
      const Fragments other = whole(b_.unregistered_memory(size));
      fill(verb == Verb::put ? own : other, ++bits_);
      const uint64_t held = b_.counted("messages_held");
      const Tracker& operation = verb == Verb::put ? rig_.put(a_, b_.nid(), bits_, own)
                                                   : rig_.get(a_, b_.nid(), bits_, own);
      const auto ended = [&] { return operation.releases != 0; };
      if (verb == Verb::put) {
        until("a held PUT", [&] { return ended() || b_.counted("messages_held") != held; });
      }
      rig_.attach(b_, bits_, other);
      until("a release", ended);
      REQUIRE(operation.results == 1);
      moved = operation.result.status == Errc::ok;
      REQUIRE((!moved || contents(own) == contents(other)));
    }
  }

  Rig rig_;
  Station& a_;
  Station& b_;
  uint64_t bits_ = 0;
};

// The testbed checks at its end that no verbs object is left, and that no call was misused.
TEST_CASE("whichever allocation fails, each operation ends once and traffic resumes", "[memory]") {
  const auto [profile, shared, in_a_row] =
      GENERATE(table<std::string, std::string, long>({{"mlx5", "1", 1}, {"no_windows", "0", 2}}));
  const Victim chosen = GENERATE(Victim::worker, Victim::connector);
  role_of_thread = Victim::none;
  failures_in_a_row = in_a_row;
  long successes = 0;
  for (bool failed = true; failed; ++successes) {
    CAPTURE(profile, chosen, successes);
    Ordeal ordeal{profile, {{"shared_receive_queue", shared}, {"srq_depth", "16"}}};
    const auto disarm = [](auto* target) { *target = Victim::none; };
    const std::unique_ptr<std::atomic<Victim>, decltype(disarm)> armed{&victim};
    allocations_to_failure = successes;
    victim = chosen;
    ordeal.live();
    failed = allocations_to_failure < 0;
    REQUIRE(!ordeal.restarted_an_endpoint());
  }
  CHECK(successes >= 40);
  std::printf("%s: %ld allocations of the %s failed in turn\n", profile.c_str(), successes - 1,
              chosen == Victim::worker ? "workers" : "connectors");
}

}  // namespace
}  // namespace verbs_test
