// One peer on two workers. The scripted peer's endpoint is the home worker's.
#include "tests/lnd_tcp/scripted_peer.hpp"

namespace ulnet::tcp::test {
namespace {

using Type = ConnectionType;

// Streams 3 and 4 are the BULK_IN and BULK_OUT of the other worker.
struct TwoWorkers : ScriptedPeer {
  TwoWorkers() : ScriptedPeer{"10.0.0.9", {}, 2} {
    signals = true;
    connect_all();
    for (const Type type : {Type::bulk_out, Type::bulk_in}) connect(Event::offered, type);
    run_other();
    for (const StreamId stream : {3, 4})
      REQUIRE(std::exchange(streams[stream].output, {}).size() == 56);
  }
  void run_other() {
    while (other.poll(now)) other.flush(now);
  }
  lnd::Send& put_on_other() {
    lnd::Send& send = sends.emplace_back(put_header(local.nid, peer.nid, 100000)).send;
    other.send(send);
    other.flush(now);
    return send;
  }

  RecordingHost other_host;
  Endpoint other{local, 1, other_host, std::make_unique<MemoryEngine>(streams), *this};
};

TEST_CASE("a peer's second pair of bulk connections goes to the next worker") {
  TwoWorkers net;
  CHECK(net.other_host.offers_bulk);
  CHECK(net.other.channel_to(net.peer) == nullptr);
  CHECK(net.other_host.outcomes.at(&net.put_on_other()).status == Errc::ok);
  CHECK(net.streams[4].output.size() == 100100);
  net.feed(3, net.frame(100));
  net.run();
  net.run_other();
  CHECK(net.host.arrivals.empty());
  CHECK(net.other_host.arrivals.at(0).data == pattern(100));
}

TEST_CASE("the further connections are dialled only for a peer that moves bulk") {
  ScriptedPeer net{"10.0.0.9", {}, 2};
  net.local.busy_bulk_connections = 2;
  net.put();
  for (int i = 0; i < 3; ++i) net.accept_dial();
  net.put(100000);
  net.run(1min);
  CHECK(net.offers.size() == 3);
  net.put(max_message_bytes);
  net.run();
  CHECK(net.offers.size() == 4);
}

TEST_CASE("the home worker reports a loss once, when every worker has delivered what it had") {
  TwoWorkers net;
  net.streams[3].input = net.frame(100);
  SECTION("a connection ends at home") { net.streams[0].ended = net.streams[0].news = true; }
  SECTION("the core disconnects") { net.endpoint.disconnect(net.peer); }
  net.run(1s);
  CHECK(net.streams[2].closed);
  CHECK(net.host.losses.empty());
  auto& meanwhile = net.put();
  CHECK(net.offer(Type::control) == Type::none);

  net.run_other();
  net.run();
  CHECK(net.other_host.arrivals.at(0).status == Errc::ok);
  CHECK((net.streams[3].closed && net.streams[4].closed && !net.other_host.offers_bulk));
  CHECK(net.host.losses.size() == 1);
  CHECK(net.other_host.losses.empty());
  net.accept_dial();
  CHECK(net.host.outcomes.at(&meanwhile).status == Errc::ok);
}

TEST_CASE("a connection that breaks on another worker ends all of the peer's") {
  TwoWorkers net;
  net.streams[4].ended = net.streams[4].news = true;
  net.run_other();
  net.run();
  CHECK(std::ranges::all_of(net.streams, &MemoryStream::closed));
  CHECK_THAT(net.host.losses.at(0).message(), Contains("it closed the connection"));
  CHECK(net.other_host.outcomes.at(&net.put_on_other()).never_left);
  CHECK(net.other_host.losses.empty());
  CHECK(net.offers.empty());
}

TEST_CASE("a connection that is on its way to another worker closes with the rest") {
  TwoWorkers net;
  for (int i = 0; i < 2; ++i) net.connect(Connector::Event::offered, Type::bulk_out);
  net.endpoint.disconnect(net.peer);
  net.run_other();
  net.run();
  CHECK(std::ranges::all_of(net.streams, &MemoryStream::closed));
  CHECK(net.host.losses.size() == 1);
}

TEST_CASE("a probe reaches the other worker, and a stall there is reported at home") {
  TwoWorkers net;
  net.run(1s);
  net.endpoint.probe(net.peer);
  net.run_other();
  CHECK(net.streams[3].output.size() == frame_header_bytes);
  net.feed(3, encoded(Signal::stalled));
  net.run_other();
  net.run();
  CHECK(net.host.stalls == 1);
  CHECK(net.other_host.stalls == 0);
}

TEST_CASE("a peer that holds one worker's bulk back is not dead while another worker hears it") {
  TwoWorkers net;
  net.streams[4].room = 0;
  net.streams[4].health = {.outstanding = true, .window_closed = true};
  auto& send = net.put_on_other();
  for (int i = 0; i < 30; ++i) {
    net.feed(2, encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie}));
    net.run(5s);
    net.run_other();
  }
  CHECK_FALSE(net.other_host.outcomes.contains(&send));
  net.run(50s);
  net.run_other();
  CHECK(net.other_host.outcomes.at(&send).status == Errc::timed_out);
}

}  // namespace
}  // namespace ulnet::tcp::test
