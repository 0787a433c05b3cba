// A peer's word that it has written a sink is checked.
#include "wire_peer.hpp"

namespace verbs_test {
namespace {

constexpr uint32_t sink_bytes = 20000;

// A transfer into the station's memory, at the point where the wire peer has the key.
struct Incoming {
  Incoming(WireRig& rig, Verb verb, const Fragments& room) : peer(rig.peer), verb(verb) {
    if (verb == Verb::put) {
      tracker = &rig.attach(rig.station, 1, room);
      peer.send(peer.put_request(1, sink_bytes));
    } else {
      rig.until("the accept", [&] { return rig.station.counted("connections_accepted") == 1; });
      tracker = &rig.get(rig.station, peer.nid(), 1, room);
    }
    const Message offer = peer.receive(verb == Verb::put ? Kind::put_ack : Kind::get_req);
    sink = Sink::in(offer);
    cookie = offer.get(verb == Verb::put ? field::sink_cookie : field::request_cookie);
  }

  void write(size_t begin, size_t end) {
    if (begin == end) return;
    Sink part = sink;
    part.address += begin;
    REQUIRE(peer.write(part, Bytes(end - begin, std::byte{0x5a})) == IBV_WC_SUCCESS);
  }
  void say_done(int32_t status) {
    peer.send(peer.done(verb == Verb::put ? Kind::put_done : Kind::get_done, cookie, status));
  }

  WirePeer& peer;
  Verb verb;
  Tracker* tracker = nullptr;
  Sink sink;
  uint64_t cookie = 0;
};

TEST_CASE("a transfer fails if its source says DONE and has left part of the sink unwritten") {
  const auto [hole_begin, hole_end] = GENERATE(table<size_t, size_t>(
      {{0, sink_bytes}, {0, 8}, {sink_bytes - 8, sink_bytes}, {5001, 5001 + 4104}}));
  const Verb verb = GENERATE(Verb::put, Verb::get);
  const bool registered = GENERATE(true, false);
  CAPTURE(hole_begin, hole_end, verb, registered);
  WireRig rig(Testbed::profiles().front());
  rig.peer.open();
  Incoming incoming(rig, verb,
                    whole(registered ? rig.station.pool_memory(sink_bytes)
                                     : rig.station.unregistered_memory(sink_bytes)));
  incoming.write(0, hole_begin);
  incoming.write(hole_end, sink_bytes);
  incoming.say_done(sink_bytes);
  CHECK(rig.finish(*incoming.tracker) == Errc::protocol_error);
  CHECK(rig.station.counted("sinks_unwritten") == 1);
  CHECK_THAT(rig.station.log(), Catch::Contains(to_string(rig.peer.nid()) + " said that it had"));
}

TEST_CASE("a short or failed reply leaves the rest of its sink as it was") {
  const int32_t status = GENERATE(-ENODATA, 0, 3, 9000, int32_t{sink_bytes} - 3);
  CAPTURE(status);
  WireRig rig(Testbed::profiles().front());
  rig.peer.open();
  const Fragments room = whole(rig.station.pool_memory(sink_bytes));
  fill(room, 1);
  Bytes expected = contents(room);
  const size_t written = std::max(status, 0);
  std::fill_n(expected.begin(), written, std::byte{0x5a});

  Incoming incoming(rig, Verb::get, room);
  incoming.write(0, written);
  incoming.say_done(status);
  CHECK((rig.finish(*incoming.tracker) == Errc::ok) == (status >= 0));
  CHECK((contents(room) == expected));
}

}  // namespace
}  // namespace verbs_test
