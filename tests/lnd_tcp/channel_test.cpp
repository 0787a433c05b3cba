// The straight path: small messages that have no Send and no Receive.
#include "tests/lnd_tcp/scripted_peer.hpp"

namespace ulnet::tcp::test {
namespace {

struct WithChannel : ScriptedPeer {
  explicit WithChannel(const TunableValues& values = {}) : ScriptedPeer{"10.0.0.9", values} {
    signals = true;
    CHECK(endpoint.channel_to(peer) == nullptr);
    connect_all();
    channel = endpoint.channel_to(peer);
    REQUIRE(channel != nullptr);
  }

  // Adds the frame to `expected` if the channel takes it.
  bool copy(std::size_t size = 8) {
    const Outgoing message{put_header(local.nid, peer.nid, size, copies), 100};
    if (!channel->send_copy(message.send.header, message.send.payload)) return false;
    ++copies;
    const Bytes frame = frame_of(message.send.header, message.data);
    expected.insert(expected.end(), frame.begin(), frame.end());
    return true;
  }
  void make_room() {
    streams[0].room = ~0U;
    streams[0].news = true;
    run();
  }

  lnd::Channel* channel;
  std::uint64_t copies = 0;
  Bytes expected;
};

TEST_CASE("the copies of a turn leave in one write, ahead of the sends that follow them") {
  WithChannel net;
  CHECK(net.channel->max_copy_bytes == 512);
  for (const std::size_t size : {0, 8, 512}) REQUIRE(net.copy(size));
  Outgoing later{put_header(net.local.nid, net.peer.nid, 100)};
  net.endpoint.send(later.send);
  CHECK_FALSE(net.copy());
  net.streams[0].writes_before_error = 1;
  net.endpoint.flush(net.now);
  CHECK((net.streams[0].output == net.expected + frame_of(later.send.header, later.data)));
  CHECK(net.counters.frames_sent.get() == 4);
  CHECK(net.copy());
}

TEST_CASE("a turn's copies are bounded, and none is taken while the socket is full") {
  WithChannel net;
  net.streams[0].room = 1000;
  while (net.copy(512)) REQUIRE(net.expected.size() <= 64 << 10);
  CHECK(net.copies > 100);
  net.endpoint.flush(net.now);
  CHECK_FALSE(net.copy());
  net.make_room();
  CHECK((net.streams[0].output == net.expected));
  CHECK(net.copy());
}

TEST_CASE("a keepalive does not split a copy that is half written") {
  ScriptedPeer net;
  net.offer(ConnectionType::control);
  const wire::Header header = put_header(net.local.nid, net.peer.nid, 0);
  net.streams[0].room = 50;
  REQUIRE(net.endpoint.channel_to(net.peer)->send_copy(header, {}));
  net.run(1s);
  net.endpoint.probe(net.peer);
  net.run();
  net.streams[0].room = ~0U;
  net.streams[0].news = true;
  net.run();
  CHECK(net.streams[0].output ==
        frame_of(header, {}) + encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie}));
}

TEST_CASE("a broken connection gives back the copies that have not left whole") {
  WithChannel net;
  net.streams[0].room = 104 + 50;
  for (int i = 0; i < 3; ++i) REQUIRE(net.copy());
  net.endpoint.flush(net.now);
  net.streams[1].ended = net.streams[1].news = true;
  net.run();
  REQUIRE(net.host.losses.size() == 1);
  REQUIRE(net.host.failed_copies.size() == 2);
  for (const std::size_t i : {1, 2}) {
    const auto& copy = net.host.failed_copies[i - 1];
    CHECK((copy.header.match_bits == i && copy.data == pattern(8, i)));
    CHECK(copy.never_left == (i == 2));
  }
}

TEST_CASE("a copy is not given back after a minute") {
  WithChannel net{{{"sock_timeout", "100"}}};
  net.streams[0].room = 0;
  REQUIRE(net.copy());
  const auto wait = GENERATE(50s, 70s);
  net.run(wait);
  net.endpoint.disconnect(net.peer);
  CHECK(net.host.failed_copies.size() == (wait < 1min ? 1 : 0));
}

TEST_CASE("closing writes out what has been copied") {
  WithChannel net;
  lnd::ChannelUser user{net.channel};
  net.channel->user = &user;
  REQUIRE(net.copy());
  net.endpoint.close();
  CHECK(net.streams[0].output == net.expected);
  CHECK(net.host.failed_copies.empty());
  CHECK(user.channel == nullptr);
}

TEST_CASE("only a whole, sound, small message from the peer to us arrives in one step") {
  WithChannel net;
  net.host.takes_whole = true;
  const auto to_us = [&](std::size_t size) {
    return put_header(net.peer.nid, net.local.nid, size);
  };
  net.feed(0, net.frame(0) + net.frame(512) + frame_with_trailer(to_us(16 << 10)));
  net.run();
  REQUIRE(net.host.whole.size() == 3);
  CHECK(
      (net.host.whole[2].header == to_us(16 << 10) && net.host.whole[2].data == pattern(16 << 10)));

  const Nid far = nid("10.1.0.1@tcp1");
  const Bytes split = net.frame(8);
  net.feed(0, frame_with_trailer(to_us((16 << 10) + 1)) +
                  frame_with_trailer(to_us(600), "02000000") +
                  frame_of(put_header(far, net.local.nid, 0), {}) +
                  frame_of(put_header(net.peer.nid, far, 0), {}) +
                  net.frame(8, {.request_cookie = 2}) + Bytes(split.begin(), split.end() - 1));
  net.run();
  net.feed(0, {split.back()});
  net.run();
  CHECK(net.host.whole.size() == 3);
  REQUIRE(net.host.arrivals.size() == 6);
  CHECK(net.host.arrivals[1].status == Errc::truncated);
  CHECK(net.host.arrivals[5].data == pattern(8));
}

}  // namespace
}  // namespace ulnet::tcp::test
