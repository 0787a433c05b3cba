// A peer that stalls harms only itself, and none gets at a byte that was not posted for it.
#include <sys/mman.h>

#include <ulnet/control/control.hpp>

#include "../wire_peer.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

constexpr size_t largest_transfer = 1 << 20;

// Asks to PUT, and returns the station's PUT_ACK.
Message ask_to_put(WirePeer& peer, uint64_t match_bits, uint32_t size) {
  peer.send(peer.put_request(match_bits, size));
  return peer.receive(Kind::put_ack);
}

void say_done(WirePeer& peer, const Message& answer, int32_t size) {
  peer.send(peer.done(Kind::put_done, answer.get(field::sink_cookie), size));
}

TEST_CASE("one unfinished handshake too many ends the oldest of the busiest address") {
  Rig rig("mlx5");
  Station& station = rig.add({{"max_handshakes", "4"}});
  std::deque<WirePeer> callers;
  // The handshake ends only when the caller reads the answer, which these do not.
  const auto call_from = [&](size_t address_index) {
    const auto answers = [&] {
      return station.counted("connections_accepted") + station.counted("rejects_sent");
    };
    const uint64_t before = answers();
    WirePeer& caller = callers.emplace_back(rig, station, address_index);
    caller.endpoint.prepare(rig.bed.address(0), service_port);
    caller.endpoint.connect(caller.handshake().bytes);
    rig.until("an answer", [&] { return answers() > before; });
    return station.counted("callers_over_limit");
  };
  for (const size_t address_index : {1, 2, 2, 3}) CHECK(call_from(address_index) == 0);
  call_from(4);
  rig.until("the eviction", [&] { return station.counted("connections_closed") == 1; });
  CHECK(station.counted("callers_over_limit") == 1);
  CHECK_THAT(station.log(), Catch::Contains(to_string(callers[1].nid()) + ": it had not finished"));

  // A handshake that has ended leaves room for another.
  REQUIRE(callers.front().endpoint.await_event().type == RDMA_CM_EVENT_ESTABLISHED);
  call_from(5);
  rig.settle();
  CHECK(station.counted("callers_over_limit") == 1);
}

TEST_CASE("on iWARP, a caller that never sends its first message is closed, and no other") {
  Rig rig("mlx5");
  rig.bed.device(0).claim_to_be_iwarp();
  Station& station = rig.add({{"timeout", "20"}});
  REQUIRE(station.property("transport") == "iWARP");
  WirePeer honest(rig, station, 1);
  honest.open();
  REQUIRE(honest.send(honest.message(Kind::noop, 48)) == IBV_WC_SUCCESS);
  rig.until("its NOOP", [&] { return station.counted("receives") == 1; });

  WirePeer silent(rig, station, 2);
  silent.open();
  silent.await_disconnect();
  rig.until("the close", [&] { return station.counted("connections_closed") == 1; });
  CHECK(station.counted("timeouts") == 1);
  CHECK_THAT(station.log(), Catch::Contains(to_string(silent.nid()) + ": it did not send"));

  Tracker& buffer = rig.attach(station, 1, {});
  REQUIRE(honest.send(honest.immediate_put(1, {})) == IBV_WC_SUCCESS);
  CHECK(rig.finish(buffer) == Errc::ok);
}

TEST_CASE("a peer that never writes holds up no other peer's sink, and is probed") {
  WireRig rig("mlx5", {{"staging_memory", "1"}});
  Station& other = rig.add_at(2);
  rig.peer.open();
  const Tracker& held =
      rig.attach(rig.station, 1, whole(rig.station.unregistered_memory(largest_transfer)));
  ask_to_put(rig.peer, 1, largest_transfer);
  rig.move(Verb::put, other, whole(other.pool_memory(9000)), rig.station,
           whole(rig.station.unregistered_memory(9000)));
  CHECK(rig.station.counted("staging_waits") == 0);
  // Each connection has one for its unsignalled tail.
  rig.until("a probe", [&] { return rig.station.counted("probes_sent") > 2; });
  CHECK(held.results == 0);
}

TEST_CASE("a peer that takes nothing holds up no other peer's source") {
  Rig rig("mlx5");
  Station& station = rig.add({{"staging_memory", "1"}});
  Station& stalled = rig.add();
  Station& other = rig.add();
  rig.connect(stalled, station);
  rig.connect(other, station);
  rig.attach(station, 1, whole(station.unregistered_memory(largest_transfer)));
  const Tracker& get =
      rig.get(stalled, station.nid(), 1, whole(stalled.pool_memory(largest_transfer)));
  stalled.worker().flush();
  rig.bed.device(1).step();
  rig.bed.device(0).set_parted(rig.bed.device(1), true);
  rig.until("the source be pinned", [&] { return station.counted("source_registrations") == 1; });
  rig.move(Verb::put, station, whole(station.unregistered_memory(9000)), other,
           whole(other.pool_memory(9000)));
  CHECK(station.counted("staging_waits") == 0);
  CHECK(get.results == 0);
}

TEST_CASE("peers that return no credit hold up no other peer, and their messages end") {
  Rig rig("mlx5");
  Station& station = rig.add();
  Station& other = rig.add();
  std::deque<WirePeer> misers;
  std::vector<Tracker*> stuck;
  rig.timeout = std::chrono::hours{1};
  for (size_t index = 2; index < 12; ++index) {
    WirePeer& miser = misers.emplace_back(rig, station, index);
    miser.open();
    rig.put(station, miser.nid(), 1, {}, false);
    miser.receive(Kind::immediate);
    for (int i = 0; i < 50; ++i) stuck.push_back(&rig.put(station, miser.nid(), 1, {}));
  }
  rig.connect(station, other);
  CHECK(std::none_of(stuck.begin(), stuck.end(), [](Tracker* put) { return put->results != 0; }));
  rig.timeout = std::chrono::milliseconds{20};
  CHECK(rig.finish(rig.put(station, misers.front().nid(), 1, {})) == Errc::timed_out);
}

TEST_CASE("a sink's key covers no byte between its fragments, unless the admin allows it") {
  const bool allowed = GENERATE(false, true);
  WireRig rig("mlx5", allowed ? Tunables{{"expose_gaps", "1"}} : Tunables{});
  rig.peer.open();
  rig.attach(rig.station, 1, scatter(rig.station.pool_memory(9000), 8000, 2, 1000));
  ask_to_put(rig.peer, 1, 8000);
  CHECK(rig.bed.device(0).usage().remotely_writable_bytes == (allowed ? 9000 : 8000));
}

// Fills the sink but for a few bytes in front of its last eight, and says DONE. Returns the data
// with zeros in the hole. No canary lies there, unless the sink's size is a multiple of eight.
Bytes write_around_hole(WirePeer& peer, const Message& answer, size_t hole_bytes) {
  Sink sink = Sink::in(answer);
  Bytes data = pattern(sink.size, 1);
  const auto tail = data.end() - 8;
  const auto hole = tail - static_cast<long>(hole_bytes);
  std::fill(hole, tail, std::byte{});
  peer.write(sink, {data.begin(), hole});
  sink.address += sink.size - 8;
  peer.write(sink, {tail, data.end()});
  say_done(peer, answer, static_cast<int32_t>(data.size()));
  return data;
}

TEST_CASE("a hole that a peer leaves does not deliver another's bytes from a bounce buffer") {
  WireRig rig("mlx5");
  Station& other = rig.add_at(2);
  rig.move(Verb::put, other, whole(other.pool_memory(8007)), rig.station,
           whole(rig.station.unregistered_memory(8007)));
  rig.peer.open();
  const Fragments room = whole(rig.station.unregistered_memory(8007));
  Tracker& buffer = rig.attach(rig.station, 1, room);
  const Bytes sent = write_around_hole(rig.peer, ask_to_put(rig.peer, 1, 8007), 7);
  REQUIRE(rig.finish(buffer) == Errc::ok);
  CHECK((contents(room) == sent));
  CHECK(rig.station.counted("sink_bounces_unregistered") == 2);
}

TEST_CASE("with clear_sinks=1 a hole between two canaries holds zeros") {
  WireRig rig("mlx5", {{"clear_sinks", "1"}});
  rig.peer.open();
  const Fragments room = whole(rig.station.pool_memory(5007));
  fill(room, 2);
  Tracker& buffer = rig.attach(rig.station, 1, room);
  const Bytes sent = write_around_hole(rig.peer, ask_to_put(rig.peer, 1, 5007), 7);
  REQUIRE(rig.finish(buffer) == Errc::ok);
  CHECK((contents(room) == sent));
}

TEST_CASE("a router does not forward what an earlier message left in its buffer") {
  WireRig rig("mlx5");
  Station& beyond = rig.add_unstarted(3);
  const auto join_far_net = [&](Station& station, size_t address_index) {
    const ulnet::Nid nid = ulnet::test::nid(rig.bed.address(address_index) + "@o2ib1");
    ulnet::test::must(station.node().add_interface({.nid = nid}));
    return nid;
  };
  join_far_net(rig.station, 2);
  const ulnet::Nid destination = join_far_net(beyond, 3);
  auto& control = ulnet::control::Control::of(rig.station.node());
  auto settings = control.settings();
  settings.routing = 1;
  ulnet::test::must(control.set_settings(settings));
  rig.peer.open();

  for (const bool leaves_hole : {false, true}) {
    const Fragments room = whole(beyond.pool_memory(4007));
    Tracker& buffer = rig.attach(beyond, 1, room);
    rig.peer.send(rig.peer.put_request(1, 4007).set(Field<uint64_t>{48}, destination.nid4()));
    const Message answer = rig.peer.receive(Kind::put_ack);
    const Bytes sent = write_around_hole(rig.peer, answer, leaves_hole ? 7 : 0);
    REQUIRE(rig.finish(buffer) == Errc::ok);
    CHECK((contents(room) == sent));
  }
}

TEST_CASE("a sink too wide for a window is bounced") {
  constexpr size_t width = (size_t{1} << 31) + 4096;
  Duo duo("mlx5", {{"expose_gaps", "1"}});
  auto* memory = static_cast<std::byte*>(mmap(nullptr, width, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  REQUIRE(memory != MAP_FAILED);
  {
    const auto region = ulnet::test::must(duo.b.node().register_memory(memory, width));
    duo.move(Verb::put, duo.a, whole(duo.a.pool_memory(8192)), duo.b,
             {{memory, 4096}, {memory + width - 4096, 4096}});
    CHECK(duo.b.counted("sink_bounces_scattered") == 1);
  }
  munmap(memory, width);
}

TEST_CASE("a sink that cannot be pinned is bounced") {
  Duo duo("mlx5");
  const Fragments data = whole(duo.a.pool_memory(300000));
  duo.bed.fabric().fail_call("ibv_reg_mr_iova2", 0, EFAULT);
  duo.move(Verb::put, duo.a, data, duo.b, whole(duo.b.unregistered_memory(300000)));
  CHECK(duo.b.counted("registration_failures") == 1);
  CHECK(duo.b.counted("sink_bounces_unregistered") == 1);
}

TEST_CASE("at the locked-memory limit a sink waits for a source to end") {
  Duo duo("mlx5");
  const auto at_b = [&] { return whole(duo.b.pool_memory(largest_transfer)); };
  const auto at_a = [&] { return whole(duo.a.unregistered_memory(largest_transfer)); };
  duo.attach(duo.b, 1, at_b());
  duo.attach(duo.a, 2, at_a());
  const Fragments data = at_b();
  auto& fabric = duo.bed.fabric();
  fabric.set_memlock_limit(fabric.locked_bytes() + largest_transfer * 3 / 2);
  duo.bed.device(0).set_completions_held(true);
  Tracker& outgoing = duo.put(duo.a, duo.b.nid(), 1, at_a());
  duo.until("the source be pinned", [&] { return duo.a.counted("source_registrations") == 1; });
  Tracker& incoming = duo.put(duo.b, duo.a.nid(), 2, data);
  duo.until("a refusal", [&] { return duo.a.counted("registration_failures") != 0; });
  duo.bed.device(0).set_completions_held(false);
  CHECK(duo.finish(outgoing) == Errc::ok);
  CHECK(duo.finish(incoming) == Errc::ok);
}

TEST_CASE("a restarted peer is reported lost, though its old connection is still draining") {
  WireRig rig("mlx5");
  rig.peer.open();
  Tracker& unanswered = rig.put(rig.station, rig.peer.nid(), 1, {});
  rig.peer.receive(Kind::immediate);
  rig.settle();

  WirePeer restarted(rig, rig.station);
  ++restarted.stamp;
  // The worker stands still meanwhile, and then hears of both connections at once.
  RawEndpoint endpoint(rig.bed.address(1));
  for (const auto answer : {RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_ESTABLISHED}) {
    endpoint.close();
    endpoint.prepare(rig.bed.address(0), service_port);
    endpoint.connect(restarted.handshake().bytes);
    REQUIRE(endpoint.await_event().type == answer);
  }
  CHECK(rig.finish(unanswered) == Errc::connection_lost);
}

TEST_CASE("what had arrived is delivered, on a device that takes no post after an error") {
  Duo duo("no_windows", {{"poll_batch", "1"}});
  duo.bed.device(1).refuse_posts_after_error();
  const Tracker& buffer = duo.attach(duo.b, 1, {}, ulnet::unlimited);
  for (int i = 0; i < 20; ++i) duo.put(duo.a, duo.b.nid(), 1, {}, false);
  duo.a.worker().flush();
  duo.bed.device(0).step();
  duo.bed.device(1).fail_queue_pairs();
  duo.until("the connection close", [&] { return duo.b.counted("connections_closed") == 1; });
  CHECK(buffer.results == 20);
}

}  // namespace
}  // namespace verbs_test
