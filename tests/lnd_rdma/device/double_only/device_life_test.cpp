// Faults that only the double can make on demand.
#include "../load.hpp"
#include "tests/support/lowered_limit.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

TEST_CASE("removing the device ends every operation, and traffic resumes when it is back") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const std::string shared = GENERATE("0", "1");
  CAPTURE(profile, shared);
  Duo duo(profile, {{"shared_receive_queue", shared}});
  const Fragments kept = whole(duo.a.application_memory(20000));
  auto device = duo.bed.device(0);
  Load load(duo);
  device.remove();
  CHECK(load.finish() != 0);
  duo.until("every object go",
            [&] { return device.usage().queue_pairs == 0 && device.usage().regions == 0; });
  CHECK(duo.a.property("link") == "down");

  device.restore();
  check_recovery(duo);
  duo.a.mark();
  duo.move(Verb::put, duo.a, kept, duo.b, whole(duo.b.pool_memory(20000)));
  CHECK(duo.a.counted("payload_bytes_copied") == 0);
}

TEST_CASE("a node can end while its device is gone") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  Load load(duo);
  duo.bed.device(0).remove();
  CHECK(load.finish() != 0);
}

TEST_CASE("a queue in error ends every operation, and traffic resumes") {
  using verbs_double::Device;
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const std::string shared = GENERATE("0", "1");
  const std::string queue = GENERATE("pair", "completion", "shared receive");
  CAPTURE(profile, shared, queue);
  Duo duo(profile, {{"shared_receive_queue", shared}});
  Device device = duo.bed.device(0);
  if (queue == "shared receive" && device.usage().shared_receive_queues == 0) return;
  Load load(duo);
  if (queue == "pair") device.fail_queue_pairs();
  if (queue == "completion") device.fail_completion_queues();
  if (queue == "shared receive") device.fail_shared_receive_queues();
  CHECK(load.finish() != 0);
  check_recovery(duo);
  CHECK(device.usage().bound_windows == 0);
}

TEST_CASE("connections that come and go cost the shared receive queue no buffer") {
  const auto profile = GENERATE("mlx5", "rxe");
  CAPTURE(profile);
  Duo duo(profile, {{"shared_receive_queue", "1"}, {"srq_depth", "32"}, {"repost_batch", "1"}});
  auto device = duo.bed.device(0);
  const size_t full = device.usage().posted_receive_bytes;
  duo.attach(duo.a, 1, {}, ulnet::unlimited);
  for (int round = 0; round < 5; ++round) {
    std::vector<Tracker*> puts;
    puts.reserve(20);
    for (int i = 0; i < 20; ++i) puts.push_back(&duo.put(duo.b, duo.a.nid(), 1, {}));
    duo.b.worker().flush();
    duo.bed.device(1).step();
    device.fail_queue_pairs();
    for (Tracker* put : puts) duo.finish(*put);
    duo.await_recovery(duo.b, duo.a);
  }
  duo.settle();
  CHECK(device.usage().posted_receive_bytes == full);
}

TEST_CASE("traffic resumes after a bond has moved the address") {
  Duo duo("mlx5");
  duo.bed.device(0).announce_address_change();
  duo.until("the old connection close", [&] { return duo.a.counted("connections_closed") != 0; });
  duo.await_recovery(duo.b, duo.a);
  check_recovery(duo);
}

TEST_CASE("whichever object the device refuses, nothing leaks and the node recovers") {
  const auto profile = GENERATE("mlx5", "no_windows");
  const std::string shared = GENERATE("0", "1");
  const size_t failing = GENERATE(0, 1);
  for (unsigned successes = 0;; ++successes) {
    CAPTURE(profile, shared, failing, successes);
    const Tunables tunables{{"shared_receive_queue", shared}};
    Rig rig(profile);
    auto device = rig.bed.device(failing);
    Station& a = rig.add_unstarted(0);
    Station& b = rig.add_unstarted(1);
    const Fragments data = whole(a.unregistered_memory(9000));
    const Fragments room = whole(b.pool_memory(9000));
    device.fail_creation_after(successes);
    for (Station* station : {&a, &b}) {
      if (!station->start(tunables)) REQUIRE(station->start(tunables).code() == Errc::ok);
    }
    rig.turn();
    rig.attach(b, 1, room);
    const Errc status = rig.finish(rig.put(a, b.nid(), 1, data));
    if (device.creation_failure_pending()) {
      CHECK(status == Errc::ok);
      CHECK(successes > 5);
      break;
    }
    rig.await_recovery(a, b);
    rig.move(Verb::put, a, data, b, room);
  }
}

TEST_CASE("the locked-memory limit is named, with its remedy") {
  // The remedy is left out where there is no limit, as on most hosts that have a card.
  const ulnet::test::LoweredLimit finite{RLIMIT_MEMLOCK, 8 << 20};
  const auto limit = Catch::Contains("RLIMIT_MEMLOCK");
  const auto remedy = Catch::Contains("ulimit -l");
  Rig rig(GENERATE("mlx5", "rxe"));
  auto& fabric = rig.bed.fabric();
  Station& a = rig.add();
  Station& b = rig.add();
  SECTION("to an application that registers or allocates") {
    fabric.set_memlock_limit(fabric.locked_bytes());
    const auto memory = a.unregistered_memory(1 << 20);
    CHECK_THAT(a.node().register_memory(memory.data(), memory.size()).error().message(),
               limit && remedy);
    CHECK_THAT(a.node().allocate(64 << 20).error().message(), limit && remedy);
  }
  SECTION("in the log, when a connection cannot be made") {
    fabric.set_memlock_limit(fabric.locked_bytes());
    CHECK(rig.finish(rig.put(a, b.nid(), 1, {})) != Errc::ok);
    CHECK_THAT(a.log(), limit && remedy);
  }
  fabric.set_memlock_limit(SIZE_MAX);
  rig.await_recovery(a, b);
}

TEST_CASE("two nodes move unregistered bulk within the usual limit of 8 MiB each") {
  Rig rig(GENERATE(from_range(Testbed::profiles())));
  rig.bed.fabric().set_memlock_limit(16 << 20);
  Station& a = rig.add({{"staging_memory", "1"}});
  Station& b = rig.add({{"staging_memory", "1"}});
  std::vector<Tracker*> puts;
  for (uint64_t bits = 0; bits < 12; ++bits) {
    rig.attach(b, bits, whole(b.unregistered_memory(1 << 20)));
    puts.push_back(&rig.put(a, b.nid(), bits, whole(a.unregistered_memory(1 << 20))));
  }
  for (Tracker* put : puts) CHECK(rig.finish(*put) == Errc::ok);
}

TEST_CASE("without privilege a node dials from a high port, and says why it cannot listen") {
  Rig rig("rxe");
  rig.bed.fabric().set_privileged(false);
  Station& a = rig.add_unstarted(0);
  const auto refused = a.start({{"service", "987"}});
  CHECK(refused.code() == Errc::permission_denied);
  CHECK_THAT(refused.error().message(), Catch::Contains("CAP_NET_BIND_SERVICE"));
  CHECK_THAT(refused.error().message(), !Catch::Contains("accept=none"));
  REQUIRE(a.start({{"accept", "none"}}).code() == Errc::ok);
  rig.connect(a, rig.add());
}

}  // namespace
}  // namespace verbs_test
