// What the driver asks of the device, as the device sees it and not as the driver counts it.
#include <sys/mman.h>

#include <ulnet/support/unique_fd.hpp>

#include "../load.hpp"
#include "sysfs.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

TEST_CASE("a buffer is released only at its completion, though the peer has answered") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const size_t size = GENERATE(3000, 9000);
  const Fragments data = whole(duo.a.pool_memory(size));
  const Fragments room = whole(duo.b.pool_memory(size));
  auto device = duo.bed.device(0);
  device.set_completions_held(true);
  const bool replies = GENERATE(false, true);
  CAPTURE(size, replies);
  Tracker& source = replies ? duo.attach(duo.a, 1, data) : duo.put(duo.a, duo.b.nid(), 1, data);
  Tracker& sink = replies ? duo.get(duo.b, duo.a.nid(), 1, room) : duo.attach(duo.b, 1, room);
  REQUIRE(duo.finish(sink) == Errc::ok);
  duo.settle();
  CHECK(source.releases == 0);
  device.set_completions_held(false);
  CHECK(duo.finish(source) == Errc::ok);
}

TEST_CASE("on Soft-RoCE, and only there, a bind waits until earlier sends have completed") {
  const std::string profile = GENERATE("rxe", "mlx5");
  Duo duo(profile);
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(8)));
  duo.attach(duo.b, 2, whole(duo.b.pool_memory(9000)));
  auto device = duo.bed.device(0);
  device.set_completions_held(true);
  duo.put(duo.a, duo.b.nid(), 1, whole(duo.a.pool_memory(8)), false);
  Tracker& bulk = duo.get(duo.a, duo.b.nid(), 2, whole(duo.a.pool_memory(9000)));
  duo.settle();
  CHECK(duo.a.counted("sink_windows") == (profile == "rxe" ? 0 : 1));
  device.set_completions_held(false);
  CHECK(duo.finish(bulk) == Errc::ok);
  CHECK(duo.a.counted("sink_windows") == 1);
}

TEST_CASE("the inline size steps down to what the device grants") {
  const auto [profile, grant] = GENERATE(table<std::string, size_t>(
      {{"mlx5", 252}, {"rxe", 512}, {"three_sge", 48}, {"no_inline", 0}, {"no_windows", 96}}));
  const Duo duo(profile);
  CHECK(duo.a.number("max_inline") == grant);
  CHECK((duo.a.property("inline") == "on") == (grant != 0));
  CHECK((duo.a.property("memory_windows") == "on") ==
        (profile != "no_windows" && profile != "three_sge"));
  CHECK((duo.a.property("scatter_to_cqe") == "on") == (profile == "mlx5"));
}

TEST_CASE("a registration for one transfer does not outlive it") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const Fragments data = whole(duo.a.unregistered_memory(1 << 19));
  const Fragments room = whole(duo.b.unregistered_memory(1 << 19));
  const size_t locked = duo.bed.fabric().locked_bytes();
  duo.move(Verb::put, duo.a, data, duo.b, room);
  CHECK(duo.a.counted("source_registrations") == 1);
  CHECK(duo.bed.fabric().locked_bytes() == locked);
}

TEST_CASE("under load one message in 16 is signalled and one in 8 rings the doorbell, at most") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const size_t size = GENERATE(8, 1000);
  const Fragments data = whole(duo.a.pool_memory(size));
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(size)), ulnet::unlimited);
  const auto before = duo.bed.device(0).counters();
  const bool ack = GENERATE(false, true);
  std::deque<Tracker*> window;
  for (int i = 0; i < 2000; ++i) {
    window.push_back(&duo.put(duo.a, duo.b.nid(), 1, data, ack));
    if (window.size() < 128) continue;
    if (window.front()->releases == 0) duo.finish(*window.front());
    window.pop_front();
  }
  for (Tracker* put : window) REQUIRE(duo.finish(*put) == Errc::ok);
  const auto used = duo.bed.device(0).counters() - before;
  CHECK(used.signalled * 16 <= 2000);
  CHECK(used.doorbells * 8 <= 2000);
  CHECK(used.rnr_waits == 0);
  CHECK(duo.a.counted("doorbells") == used.doorbells);
  CHECK(duo.a.counted("signalled_sends") == used.signalled);
  CHECK(duo.a.counted("work_requests") == used.work_requests);
}

TEST_CASE("a key for one transfer does not ask for relaxed ordering, and a lasting one does") {
  Duo duo(GENERATE("mlx5", "no_windows"));
  const auto device = duo.bed.device(0);
  const Fragments other = whole(duo.b.pool_memory(1 << 19));
  const auto before = device.counters();
  duo.move(Verb::put, duo.a, whole(duo.a.unregistered_memory(1 << 19)), duo.b, other);
  duo.move(Verb::put, duo.b, other, duo.a, whole(duo.a.unregistered_memory(1 << 19)));
  CHECK((device.counters() - before).registrations == 2);
  CHECK((device.counters() - before).relaxed_registrations == 0);
  duo.a.application_memory(100);
  CHECK((device.counters() - before).relaxed_registrations == 1);
}

TEST_CASE("a bond that balances load gets a connection for each of its links") {
  const auto [mode, connections] =
      GENERATE(table<std::string, uint64_t>({{"802.3ad 4", 2}, {"active-backup 1", 1}}));
  const Sysfs sysfs;
  Rig rig("mlx5");
  Station& server = rig.add();
  sysfs.write("class/infiniband/mlx5_1/ports/1/gid_attrs/ndevs/0", "bond0");
  sysfs.write("class/net/bond0/bonding/mode", mode);
  sysfs.write("class/net/bond0/bonding/slaves", "eth0 eth1");
  Station& client = rig.add();
  REQUIRE(client.property("device") == "mlx5_1");
  CHECK(client.number("links") == connections);
  rig.move(Verb::put, client, {}, server, {});
  const uint64_t expected = connections;
  rig.until("every dial", [&] { return client.counted("connections_dialled") == expected; });
}

TEST_CASE("on mlx5 thread domains and the newer calls follow their switches") {
  const bool on = GENERATE(false, true);
  Duo duo("mlx5", {{"thread_domains", on ? "1" : "0"}, {"extended_verbs", on ? "1" : "0"}});
  auto device = duo.bed.device(0);
  CHECK((device.usage().thread_domain_queue_pairs != 0) == on);
  CHECK((device.counters().builder_requests != 0) == on);
  CHECK((device.counters().extended_polls != 0) == on);
}

TEST_CASE("receive memory grows with the peers only without the shared receive queue") {
  const bool shared = GENERATE(false, true);
  Rig rig(GENERATE("mlx5", "rxe"));
  Station& server = rig.add({{"shared_receive_queue", shared ? "1" : "0"}, {"repost_batch", "1"}});
  const auto receive_memory = [&] {
    return std::pair(
        rig.bed.device(0).usage().posted_receive_bytes,
        server.node().statistics().interfaces.at(1).counters.at("receive_buffer_bytes"));
  };
  rig.connect(rig.add(), server);
  const auto with_one = receive_memory();
  for (int peers = 1; peers < 16; ++peers) rig.connect(rig.add(), server);
  const size_t factor = shared ? 1 : 16;
  CHECK(with_one.first != 0);
  CHECK(receive_memory().first == with_one.first * factor);
  CHECK(receive_memory().second == with_one.second * factor);
}

// A memfd stands for the device memory. The test reads and writes it as a file; the addresses that
// the node has for it fault if touched.
struct DeviceMemory {
  static constexpr size_t size = 1 << 16;
  static constexpr off_t offset = 4096;

  DeviceMemory() { REQUIRE(ftruncate(file.get(), offset + size) == 0); }
  void write(const Bytes& bytes) const {
    REQUIRE(pwrite(file.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes));
  }
  Bytes read(size_t length) const {
    Bytes bytes(length);
    REQUIRE(pread(file.get(), bytes.data(), length, offset) == std::ssize(bytes));
    return bytes;
  }

  ulnet::UniqueFd file{memfd_create("device memory", MFD_CLOEXEC)};
};

TEST_CASE("dmabuf memory is sent and filled without the CPU") {
  const std::string path = GENERATE("auto", "inline", "copy");
  const size_t size = GENERATE(8, 3000, 60000);
  CAPTURE(path, size);
  Duo duo("mlx5", {{"send_path", path}});
  const DeviceMemory gpu;
  const auto memory = duo.a.node().register_dmabuf(gpu.file.get(), gpu.offset, gpu.size);
  REQUIRE(memory.code() == Errc::ok);
  const Fragments on_device{memory->fragment(0, size)};
  const Fragments on_host = whole(duo.b.pool_memory(size));

  gpu.write(pattern(size, 1));
  duo.attach(duo.b, 1, on_host, 2);
  CHECK(duo.finish(duo.put(duo.a, duo.b.nid(), 1, on_device)) == Errc::ok);
  CHECK((contents(on_host) == pattern(size, 1)));

  fill(on_host, 2);
  CHECK(duo.finish(duo.get(duo.a, duo.b.nid(), 1, on_device)) == Errc::ok);
  CHECK((gpu.read(size) == pattern(size, 2)));

  // A small PUT has arrived in host memory already, and only the CPU could move it on.
  fill(on_host, 3);
  Tracker& buffer = duo.attach(duo.a, 2, on_device);
  duo.finish(duo.put(duo.b, duo.a.nid(), 2, on_host, false));
  CHECK((duo.finish(buffer) == Errc::ok) == (size > 3976));
  CHECK((gpu.read(size) == pattern(size, size > 3976 ? 3 : 2)));
  CHECK(duo.a.counted("payload_bytes_copied") == 0);
}

TEST_CASE("a device without dmabuf carries none, and goes on") {
  Duo duo("rxe");
  const DeviceMemory gpu;
  const auto memory = duo.a.node().register_dmabuf(gpu.file.get(), gpu.offset, gpu.size);
  REQUIRE(memory.code() == Errc::ok);
  CHECK_THAT(duo.a.property("dmabuf"), Catch::StartsWith("unavailable"));
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(100)));
  CHECK(duo.finish(duo.put(duo.a, duo.b.nid(), 1, {memory->fragment(0, 100)})) != Errc::ok);
  CHECK(duo.a.counted("connections_closed") == 0);
}

}  // namespace
}  // namespace verbs_test
