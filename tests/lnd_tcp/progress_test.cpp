// What counts as a stall or a timeout, and what does not.
#include "tests/lnd_tcp/scripted_peer.hpp"

namespace ulnet::tcp::test {
namespace {

constexpr StreamId control = 0, bulk_in = 1, bulk_out = 2;
constexpr Duration never = Duration::max();

struct Watched : ScriptedPeer {
  explicit Watched(bool with_signals = false) {
    signals = with_signals;
    connect_all();
  }

  // Lets the world act every 50 ms, and gives the time of the first stall.
  template <class World>
  Duration first_stall(Duration limit, World world) {
    for (Duration time = 50ms; time <= limit; time += 50ms) {
      now += 50ms;
      world(time);
      run();
      if (host.stalls != 0) return time;
    }
    return never;
  }
  void begin_frame(StreamId stream, std::size_t size) {
    const Bytes whole = frame(size);
    feed(stream, Bytes(whole.begin(), whole.begin() + 200));
    run();
  }
};

// As Linux reports data that it sent at time 0, and then again in vain at 0.2, 0.6, 1.4, 3 s.
Engine::Health unanswered(Duration time) {
  Duration sent{};
  while (2 * sent + 200ms <= time) sent = 2 * sent + 200ms;
  return {
      .outstanding = true, .retrying = sent >= 600ms, .silence = time, .since_sent = time - sent};
}

TEST_CASE("a dead path is reported each second, until sock_timeout ends the link") {
  Watched net;
  net.streams[control].room = 10;
  auto& send = net.put();
  CHECK(net.first_stall(
            5s, [&](Duration time) { net.streams[control].health = unanswered(time); }) == 1500ms);
  net.run(2s);
  CHECK(net.host.stalls == 3);
  CHECK(net.host.outcomes.empty());
  net.run(47s);
  CHECK(net.host.outcomes.at(&send).health == lnd::Health::network_timeout);
  CHECK(net.streams[control].reset);
}

TEST_CASE("small frames on any connection do not hide a stall, and the peer is told of it") {
  Watched net{GENERATE(false, true)};
  const StreamId chatty = GENERATE(+control, +bulk_out);
  net.put(100000);
  CHECK(net.first_stall(5s, [&](Duration time) {
    net.feed(chatty, net.frame(8));
    net.streams[bulk_out].health = unanswered(time);
    if (chatty == bulk_out) net.streams[bulk_out].health.silence = {};
  }) == 1500ms);
  const Bytes keepalive = encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie});
  CHECK(net.streams[bulk_in].output ==
        keepalive + (net.signals ? encoded(Signal::stalled) : Bytes{}));
}

TEST_CASE("a peer's word of a stall reaches the core, at a bounded rate") {
  Watched net{true};
  for (int i = 0; i < 5; ++i) {
    net.feed(bulk_out, encoded(Signal::stalled));
    net.run(10ms);
    CHECK(net.host.stalls == 1);
  }
}

TEST_CASE("after a short fault a connection gets time for its next retransmission") {
  Watched net;
  const bool recovers = GENERATE(true, false);
  net.put(100000);
  const Duration stall = net.first_stall(6s, [&](Duration time) {
    if (time >= 1450ms) net.feed(control, net.frame(8));
    net.streams[bulk_out].health = recovers && time >= 3s ? Engine::Health{} : unanswered(time);
  });
  CHECK(stall == (recovers ? never : 3250ms));
}

TEST_CASE("waiting behind bulk in a slow link's queue is no stall") {
  Watched net;
  const bool outgoing = GENERATE(true, false);
  const Duration queue = outgoing ? 20s : 4s;
  net.put();
  outgoing ? void(net.put(max_message_bytes)) : net.begin_frame(bulk_in, max_message_bytes);
  CHECK(net.first_stall(queue, [&](Duration time) {
    net.streams[control].health = unanswered(time);
    if (!outgoing) return net.feed(bulk_in, Bytes(1000));
    net.streams[bulk_out].health = {.outstanding = true,
                                    .acknowledged_bytes = static_cast<std::uint64_t>(time / 1ms),
                                    .round_trip = queue};
  }) == never);
}

TEST_CASE("a closed window is no stall, and no timeout while the peer shows that it is alive") {
  Watched net;
  const bool alive = GENERATE(true, false);
  net.streams[bulk_out].room = 10;
  net.put(100000);
  CHECK(net.first_stall(200s, [&](Duration time) {
    net.streams[bulk_out].health = {.outstanding = true, .silence = time, .window_closed = true};
    if (alive && time % 5s == 0s)
      net.feed(control, encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie}));
    if (time == 49s) REQUIRE(net.host.losses.empty());
  }) == never);
  CHECK(net.host.losses.empty() == alive);
  if (!alive) return;
  // The time behind the closed window does not count towards a later stall.
  CHECK(net.first_stall(
            5s, [&](Duration time) { net.streams[bulk_out].health = unanswered(time); }) == 1500ms);
}

TEST_CASE("a node that holds a message shows that it is alive, and does not time the frame") {
  Watched net;
  net.host.verdict = lnd::Verdict::hold;
  net.begin_frame(bulk_in, 1000);
  net.run(299s);
  CHECK(net.counters.keepalives_sent.get() == 60);
  net.endpoint.resume(net.host.arrivals.at(0));
  net.run(40s);
  net.feed(bulk_in, Bytes(896));
  net.run();
  CHECK(net.host.arrivals.at(0).status == Errc::ok);
  CHECK(net.counters.keepalives_sent.get() == 60);
  CHECK(net.host.stalls == 0);
}

TEST_CASE("half a frame from a kernel is a stall only while its other frames keep coming") {
  Watched net;
  net.begin_frame(bulk_in, 100000);
  const auto chatter = [&](Duration from, Duration until) {
    return [&net, from, until](Duration time) {
      if (time >= from && time <= until) net.feed(control, net.frame(8));
    };
  };
  SECTION("large packets are dropped") { CHECK(net.first_stall(5s, chatter(0s, 5s)) == 1500ms); }
  SECTION("it freezes") { CHECK(net.first_stall(20s, chatter(0s, 500ms)) == never); }
  SECTION("the path is back, and its TCP has yet to retry") {
    CHECK(net.first_stall(3s, chatter(1450ms, 3s)) == never);
  }
  SECTION("the link is slow") {
    CHECK(net.first_stall(20s, [&](Duration time) {
      net.feed(control, net.frame(8));
      if (time % 1s == 0s) net.feed(bulk_in, Bytes(1400));
    }) == never);
  }
}

TEST_CASE("a lone connection that drops large packets is reset only for a peer that probes") {
  ScriptedPeer net;
  net.offer(ConnectionType::control);
  const bool probes = GENERATE(true, false);
  net.put(100000);
  for (Duration time = 50ms; time <= 2s; time += 50ms) {
    net.now += 50ms;
    net.streams[0].health = unanswered(time);
    if (time == 1s)
      net.feed(0, probes ? encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie}) : net.frame(8));
    net.run();
  }
  CHECK(net.host.stalls == 1);
  CHECK(net.streams[0].reset == probes);
}

TEST_CASE("a frame that stops half way ends the link after sock_timeout") {
  Watched net;
  net.feed(control, Bytes{std::byte{0xc1}});
  net.run(49s);
  CHECK(net.host.losses.empty());
  net.run(1s);
  CHECK(net.host.losses.at(0).code == Errc::timed_out);
}

TEST_CASE("a frame that trickles gives up its buffer after frame_timeout") {
  Watched net;
  net.begin_frame(control, 1000);
  for (int second = 0; second < 123; ++second) {
    REQUIRE((second > 120 || net.host.losses.empty()));
    net.feed(control, Bytes(1));
    net.run(1s);
  }
  CHECK_THAT(net.host.losses.at(0).message(), Contains("frame_timeout"));
  CHECK(net.host.arrivals.at(0).status == Errc::timed_out);
}

TEST_CASE("a large frame may take longer than frame_timeout on a slow link") {
  Watched net;
  net.begin_frame(bulk_in, 300104);
  for (int second = 0; second < 300; ++second) {
    net.feed(bulk_in, Bytes(1000));
    net.run(1s);
  }
  CHECK(net.host.arrivals.at(0).status == Errc::ok);
}

TEST_CASE("a stream that is always within some frame is not taken to trickle") {
  Watched net;
  const Bytes frame = net.frame(1000);
  const Bytes head(frame.begin(), frame.begin() + 200), tail(frame.begin() + 200, frame.end());
  net.feed(control, head);
  for (int i = 0; i < 30; ++i) {
    net.run(40s);
    net.feed(control, tail + head);
  }
  CHECK(net.host.losses.empty());
}

}  // namespace
}  // namespace ulnet::tcp::test
