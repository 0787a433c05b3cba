// What a card adds to verbs: slow firmware, traffic classes, ECE, and an end without warning.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "../wire_peer.hpp"
#include "provider.hpp"

namespace verbs_test {
namespace {

using namespace std::chrono_literals;
using ::rig::Command;

// The test's own thread drives every worker.
std::multiset<Command> take_workers_commands() {
  std::multiset<Command> commands;
  for (const auto& issued : ::rig::take_commands()) {
    if (issued.thread == gettid()) commands.insert(issued.command);
  }
  return commands;
}

TEST_CASE("a mass disconnect on slow firmware does not hold up a sound peer") {
  constexpr uint64_t doomed_connections = 8;
  Rig rig(GENERATE(from_range(Testbed::profiles())));
  Station& server = rig.add();
  Station& sound = rig.add();
  Station& doomed = rig.add({{"conns_per_peer", std::to_string(doomed_connections)}});
  rig.connect(doomed, server);
  rig.until("every connection",
            [&] { return device_of(server).usage().queue_pairs == doomed_connections; });
  rig.connect(sound, server);
  const Fragments data = whole(sound.pool_memory(100));
  const Fragments room = whole(server.pool_memory(100));

  ::rig::set_command_cost(10ms);
  ::rig::record_commands();
  device_of(doomed).set_port_up(false);
  device_of(doomed).set_port_up(true);
  // A worker that waited for the firmware would leave no time between two closes for a round trip.
  std::set<uint64_t> closed_at_a_round_trip;
  rig.until("every connection close", [&] {
    rig.move(Verb::put, sound, data, server, room);
    closed_at_a_round_trip.insert(server.counted("connections_closed"));
    return server.counted("connections_closed") == doomed_connections;
  });
  ::rig::set_command_cost(0ms);
  CHECK(closed_at_a_round_trip.size() > 2);
  CHECK(take_workers_commands() == std::multiset<Command>{});
}

TEST_CASE("a burst of sinks waits for its windows, and no worker makes one") {
  constexpr uint64_t transfers = 32;
  Duo duo("mlx5");
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(5000)), ulnet::unlimited);
  const Fragments data = whole(duo.a.pool_memory(5000));
  ::rig::set_command_cost(Command::allocate_window, 1ms);
  ::rig::record_commands();
  std::vector<Tracker*> puts(transfers);
  for (Tracker*& put : puts) put = &duo.put(duo.a, duo.b.nid(), 1, data);
  for (Tracker* put : puts) CHECK(duo.finish(*put) == Errc::ok);
  CHECK(duo.b.counted("window_waits") != 0);
  CHECK(duo.b.counted("sink_windows") == transfers);
  CHECK(take_workers_commands() == std::multiset<Command>{});
}

TEST_CASE("without windows a bounce buffer keeps its key, for one connection only") {
  Rig rig(GENERATE("bnxt_re", "irdma"));
  Station& server = rig.add();
  Station& first = rig.add();
  Station& second = rig.add();
  const Fragments room = scatter(server.pool_memory(10000), 9000, 3);
  const Fragments data[] = {whole(first.pool_memory(9000)), whole(second.pool_memory(9000))};
  rig.connect(second, server);
  const auto key_given_to = [&](Station& source) {
    device_of(source).record();
    rig.move(Verb::put, source, data[&source == &second ? 1 : 0], server, room);
    for (const auto& request : device_of(source).take_recorded()) {
      if (request.opcode == IBV_WR_RDMA_WRITE && request.size_bytes() != 0) return request.key;
    }
    throw std::logic_error("nothing was written");
  };
  const uint32_t key = key_given_to(first);
  ::rig::record_commands();
  CHECK(key_given_to(first) == key);
  CHECK(take_workers_commands() == std::multiset<Command>{});

  const size_t open_bytes = device_of(server).usage().remotely_writable_bytes;
  key_given_to(second);
  CHECK(take_workers_commands() ==
        std::multiset{Command::register_memory, Command::deregister_memory});
  CHECK(device_of(server).usage().remotely_writable_bytes == open_bytes);
}

// Such a write takes a receive buffer and reports its own length, but leaves an old frame there.
TEST_CASE("a write with immediate data passes for neither a long frame nor another peer's") {
  const bool shared = GENERATE(false, true);
  const char* const extended = GENERATE("0", "1");
  CAPTURE(shared, extended);
  WireRig rig("mlx5", {{"shared_receive_queue", shared ? "1" : "0"},
                       {"srq_depth", "16"},
                       {"extended_verbs", extended}});
  WirePeer& peer = rig.peer;
  peer.open();
  for (int buffer = 0; buffer < 40; ++buffer) peer.send(peer.message(Kind::noop, 48));
  rig.attach(rig.station, 1, whole(rig.station.pool_memory(8192)));
  peer.send(peer.put_request(1, 8192));
  const Sink sink = Sink::in(peer.receive(Kind::put_ack));
  ibv_send_wr write = write_request(sink.address, sink.key);
  write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  write.send_flags = 0;
  REQUIRE(peer.endpoint.post(write,
                             {peer.endpoint.entry(WirePeer::data_slot, shared ? 48 : 8192)}) == 0);
  rig.settle();
  CHECK(rig.station.counted("protocol_errors") == 1);
}

TEST_CASE("each side sends in its own traffic class, or else in the caller's") {
  const bool acceptor_has_one = GENERATE(true, false);
  const Duo duo(GENERATE("mlx5-roce", "bnxt_re", "irdma"), {{"tos", "32"}},
                {{"tos", acceptor_has_one ? "106" : "-1"}});
  const auto class_of = [](const Station& station) -> int {
    return device_of(station).queue_pairs().at(0).attributes.ah_attr.grh.traffic_class;
  };
  CHECK(class_of(duo.a) == 32);
  CHECK(class_of(duo.b) == (acceptor_has_one ? 106 : 32));
}

TEST_CASE("two mlx5 devices agree on their ECE options, and another vendor's still connects") {
  Rig rig("mlx5-roce");
  Station& a = rig.add();
  Station& b = rig.add();
  rig.connect(a, b);
  // The provider passes options to the device only if it was given some, and then reads them back.
  CHECK(device_of(a).queue_pairs().at(0).ece_options != 0);
  CHECK(device_of(a).queue_pairs().at(0).ece_options ==
        device_of(b).queue_pairs().at(0).ece_options);

  Station& foreign = rig.add_unstarted(::rig::Device::all("irdma").front().address());
  REQUIRE(foreign.start({}).code() == Errc::ok);
  rig.connect(a, foreign);
}

TEST_CASE("where the kernel does not protect pinned pages from a fork, no child gets them") {
  Duo duo("mlx5");
  if (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED) return;
  CHECK_THAT(duo.a.property("fork"), Catch::StartsWith("safe"));
  constexpr size_t size = 1 << 16;
  void* const memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  {
    const auto region = ulnet::test::must(duo.a.node().register_memory(memory, size));
    const pid_t child = fork();
    if (child == 0) _exit(madvise(memory, size, MADV_NORMAL) != 0 && errno == ENOMEM ? 0 : 1);
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    duo.move(Verb::put, duo.a, {{memory, size}}, duo.b, whole(duo.b.pool_memory(size)));
  }
  munmap(memory, size);
}

TEST_CASE("on a provider, a failure of a queue or the device ends every operation and passes") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const std::string failure = GENERATE("queue pair", "completion queue", "removal");
  CAPTURE(profile, failure);
  Duo duo(profile);
  check_failure_passes(duo, failure);
}

}  // namespace
}  // namespace verbs_test
