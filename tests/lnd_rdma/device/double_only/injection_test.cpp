// Fails each verb and rdma_cm call of two nodes' lives in turn. The testbed checks at its end that
// no object is left and that no call was misused.
#include <filesystem>

#include "../rig.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

auto open_descriptors() {
  return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

struct Fault {
  std::string call;
  unsigned successes = 0;
};

struct Life {
  std::map<std::string, unsigned> calls;
  bool failed = false;
};

// Start, a rejected request, connect, bulk, sleep, lose the connection, connect again, stop.
Life live_through(const std::string& profile, const std::string& shared, const Fault& fault) {
  Rig rig(profile);
  auto& fabric = rig.bed.fabric();
  Station& a = rig.add_unstarted(0);
  Station& b = rig.add_unstarted(1);
  const Fragments data = whole(a.unregistered_memory(9000));
  const Fragments room = whole(b.pool_memory(9000));
  rig.attach(b, 1, room, ulnet::unlimited);
  fabric.count_calls();
  fabric.fail_call(fault.call, fault.successes, ENOMEM);

  for (Station* station : {&a, &b}) {
    const Tunables tunables{{"shared_receive_queue", shared},
                            {"tos", "8"},
                            {"extensions", "0"},
                            {"peer_credits", station == &a ? "4" : "2"}};
    if (!station->start(tunables)) REQUIRE(station->start(tunables).code() == Errc::ok);
  }
  const auto move_bulk = [&] {
    rig.until("a PUT succeed",
              [&] { return rig.finish(rig.put(a, b.nid(), 1, data)) == Errc::ok; });
    for (Station* station : {&a, &b}) station->worker().progress(std::chrono::microseconds{1});
  };
  move_bulk();
  // The injected fault may have closed one already. An ACK that took the failed one would be lost.
  const auto closed = b.counted("connections_closed");
  rig.bed.device(0).fail_queue_pairs();
  rig.until("the connection close", [&] { return b.counted("connections_closed") != closed; });
  move_bulk();
  rig.end_stations();
  CHECK(fabric.locked_bytes() == 0);
  return {fabric.counted_calls(), !fabric.call_failure_pending()};
}

TEST_CASE("whichever call of set-up or teardown fails, nothing leaks and traffic resumes") {
  const auto [profile, shared] =
      GENERATE(table<std::string, std::string>({{"mlx5", "1"}, {"rxe", "0"}}));
  const auto descriptors = open_descriptors();
  const Life sound = live_through(profile, shared, {});
  CHECK(sound.calls.size() >= 25);
  unsigned injected = 0;
  for (const auto& counted : sound.calls) {
    // How often a channel is read depends on the threads' timing.
    const unsigned calls = counted.first == "rdma_get_cm_event" ? 12 : counted.second;
    for (unsigned successes = 0; successes < calls; ++successes) {
      CAPTURE(profile, counted.first, successes);
      injected += live_through(profile, shared, {counted.first, successes}).failed ? 1 : 0;
      REQUIRE(open_descriptors() == descriptors);
    }
  }
  CHECK(injected >= 100);
  std::printf("%s: %u failures injected into %zu kinds of call\n", profile.c_str(), injected,
              sound.calls.size());
}

TEST_CASE("a dial whose answer has been taken back ends as a lost connection") {
  // The caller takes its attributes once before it asks, and the acceptor three times.
  const Fault fault = GENERATE(Fault{"rdma_init_qp_attr", 4}, Fault{"rdma_establish", 0});
  CAPTURE(fault.call);
  Rig rig("rxe");
  Station& a = rig.add_unstarted(0);
  Station& b = rig.add_unstarted(1);
  for (Station* station : {&a, &b}) REQUIRE(station->start({}).code() == Errc::ok);
  rig.bed.fabric().fail_call(fault.call, fault.successes, EINVAL);
  rig.attach(b, 1, whole(b.pool_memory(8)));
  // Discovery asks a second time only after a lost connection. Any other error would fail the PUT.
  CHECK(rig.finish(rig.put(a, b.nid(), 1, whole(a.pool_memory(8)))) == Errc::ok);
  CHECK_THAT(a.log(), Catch::Contains("lost 12345-192.0.2.2@o2ib"));
  CHECK_FALSE(rig.bed.fabric().call_failure_pending());
}

}  // namespace
}  // namespace verbs_test
