// The straight path: tiny messages that share a SEND, and copies that no completion has covered.
#include <thread>

#include "../wire_peer.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

// Sends PUTs of eight bytes that fill a buffer in order, so that each must arrive once and whole.
struct Numbers {
  Numbers(Duo& pair, unsigned total)
      : duo(pair),
        data(pattern(size_t{8} * total, 1)),
        room(whole(pair.b.pool_memory(data.size()))) {}

  void attach() { buffer = &duo.attach(duo.b, 1, room, static_cast<int>(data.size() / 8)); }
  void inject(unsigned count) {
    for (; count != 0; --count, sent += 8) {
      const Fragment piece{&data[sent], 8};
      REQUIRE(duo.a.worker().inject({.target = {duo.b.nid()},
                                     .portal = test_portal,
                                     .match_bits = 1,
                                     .fragments = {&piece, 1},
                                     .offset = sent}) == Errc::ok);
    }
  }
  void await_all() {
    duo.until("every number", [&] { return buffer->releases != 0; });
    CHECK(buffer->results == data.size() / 8);
    CHECK(buffer->result.offset == data.size() - 8);
    CHECK((contents(room) == data));
  }

  Duo& duo;
  Bytes data;
  Fragments room;
  Tracker* buffer = nullptr;
  uint32_t sent = 0;
};

TEST_CASE("the tiny PUTs of one turn share a SEND only if both peers have agreed to that") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const auto [of_b, sends] =
      GENERATE(table<Tunables, uint64_t>({{Tunables{}, 1},
                                          {Tunables{{"batch_messages", "0"}}, 20},
                                          {Tunables{{"extensions", "0"}}, 20}}));
  CAPTURE(profile, of_b);
  Duo duo(profile, {}, of_b);
  Numbers numbers(duo, 20);
  numbers.attach();
  numbers.inject(20);
  numbers.await_all();
  CHECK(duo.b.counted("receives") == sends);
  CHECK(duo.a.counted("doorbells") == 1 + duo.a.counted("probes_sent"));
  CHECK(duo.a.counted("messages_batched") == 20 - sends);
  CHECK(duo.a.counted("sends_inline") + duo.a.counted("sends_copy") == 20);
  CHECK(duo.a.counted("payload_bytes_copied") == 20 * 8);
}

TEST_CASE("a burst is not limited to peer_credits messages, and keeps its order past the limit") {
  Duo duo("mlx5", {{"peer_credits", "8"}});
  Numbers numbers(duo, 2000);
  numbers.attach();
  numbers.inject(300);
  duo.a.worker().flush();
  duo.until("the burst", [&] { return numbers.buffer->results == 300; });
  CHECK(duo.b.counted("receives") == 3);
  numbers.inject(1700);
  numbers.await_all();
}

TEST_CASE("copies take the path that send_path names") {
  const std::string path = GENERATE("inline", "copy");
  Duo duo("mlx5", {{"send_path", path}});
  Numbers numbers(duo, 30);
  numbers.attach();
  numbers.inject(30);
  numbers.await_all();
  CHECK(duo.a.counted("sends_" + path) == 30);
  CHECK(duo.a.counted("messages_batched") != 0);
  CHECK(duo.a.counted("inline_work_requests") == (path == "copy" ? 0 : duo.b.counted("receives")));
}

TEST_CASE("a lone message asks for no completion, and a probe covers it within a tick") {
  Duo duo("mlx5");
  Numbers numbers(duo, 1);
  numbers.attach();
  duo.until("a quiet queue", [&] { return duo.a.counted("probes_sent") != 0; });
  duo.settle();
  duo.a.mark();
  numbers.inject(1);
  duo.a.worker().flush();
  CHECK(duo.a.counted("sends_inline") == 1);
  CHECK(duo.a.counted("signalled_sends") == 0);
  duo.until("its completion", [&] { return duo.a.counted("completions") != 0; });
  numbers.await_all();

  duo.bed.device(0).fail_queue_pairs();
  duo.until("the close", [&] { return duo.a.counted("connections_closed") == 1; });
  CHECK(duo.a.counted("copies_returned") == 0);
}

TEST_CASE("a broken connection gives back each request that no completion has covered") {
  const std::string extensions = GENERATE("1", "0");
  Duo duo("mlx5", {{"extensions", extensions}});
  Numbers numbers(duo, 25);
  auto device = duo.bed.device(0);
  device.set_paused(true);
  for (const unsigned count : {1, 4, 20}) {
    numbers.inject(count);
    duo.a.worker().flush();
  }
  duo.get(duo.a, duo.b.nid(), 1, whole(duo.a.pool_memory(8)));
  duo.a.worker().flush();
  device.fail_queue_pairs();
  device.set_paused(false);
  duo.until("the close", [&] { return duo.a.counted("connections_closed") == 1; });
  CHECK(duo.a.counted("copies_returned") == 26);
}

TEST_CASE("an interface that closes waits for its device to send the copies") {
  Duo duo("mlx5");
  Numbers numbers(duo, 3);
  numbers.attach();
  auto device = duo.bed.device(0);
  device.set_paused(true);
  numbers.inject(3);
  duo.a.worker().flush();
  // The device goes on once the closing endpoint has posted the probe that it will wait for.
  const uint64_t posted = device.counters().work_requests;
  std::jthread resumer{[&](const std::stop_token& stop) {
    while (device.counters().work_requests == posted && !stop.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    device.set_paused(false);
    device.step();
  }};
  duo.end_first_station();
  numbers.await_all();
}

TEST_CASE("held messages of a batch each keep a credit, and all arrive once there is a buffer") {
  Duo duo("mlx5", {{"peer_credits", "4"}});
  REQUIRE(duo.b.node().set_lazy(test_portal, true).code() == Errc::ok);
  Numbers numbers(duo, 500);
  for (int turn = 0; turn < 50; ++turn) {
    numbers.inject(10);
    duo.settle();
  }
  CHECK(duo.b.counted("receives") <= 4);
  CHECK(duo.b.counted("messages_held") > 4);
  numbers.attach();
  numbers.await_all();
}

TEST_CASE("a malformed batch closes its connection, after its whole messages are delivered") {
  static constexpr uint32_t compact_frames = 2, batches = 4;
  const auto [features, second, delivered] = GENERATE(table<uint32_t, uint8_t, unsigned>(
      {{compact_frames, 0xe3, 0},               // Batches were not agreed.
       {compact_frames | batches, 0xe0, 1},     // A NOOP follows.
       {compact_frames | batches, 0xeb, 1},     // The last message promises another.
       {compact_frames | batches, 0xe4, 1}}));  // The last message is cut short.
  WireRig rig("mlx5");
  rig.peer.open(features);
  const Tracker& buffer = rig.attach(rig.station, 0, {}, ulnet::unlimited);
  Message batch{Bytes(48)};
  batch.set(Field<uint8_t>{0}, 0xeb).set(Field<uint16_t>{2}, test_portal);
  batch.set(Field<uint8_t>{24}, second).set(Field<uint16_t>{26}, test_portal);
  rig.peer.send(batch);
  rig.peer.await_disconnect();
  CHECK(rig.station.counted("protocol_errors") == 1);
  CHECK(buffer.results == delivered);
  rig.check_still_serving();
}

}  // namespace
}  // namespace verbs_test
