// Waiting is no failure: probes, held messages, queued transfers, and sends that are given up.
#include "wire_peer.hpp"

namespace verbs_test {
namespace {

using Clock = std::chrono::steady_clock;

void pass(Rig& rig, std::chrono::milliseconds time) {
  const auto end = Clock::now() + time;
  rig.until("the time pass", [&] { return Clock::now() >= end; });
}

// Starts a bulk PUT that `b` holds, since it has no buffer for it yet.
Tracker& start_held_put(Duo& duo, uint64_t bits, const Fragments& data) {
  REQUIRE(duo.b.node().set_lazy(test_portal, true).code() == Errc::ok);
  const uint64_t held = duo.b.counted("messages_held");
  Tracker& put = duo.put(duo.a, duo.b.nid(), bits, data);
  duo.until("the PUT be held", [&] { return duo.b.counted("messages_held") > held; });
  return put;
}

TEST_CASE("a probe writes nothing, whatever was posted before it") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const Fragments data = whole(duo.a.pool_memory(9000));
  Tracker& put = start_held_put(duo, 1, data);
  duo.until("a probe", [&] { return duo.a.counted("probes_sent") != 0; });
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(9000)));
  CHECK(duo.finish(put) == Errc::ok);
  CHECK(duo.a.counted("connections_closed") == 0);
}

TEST_CASE("messages may be held, and wait for credits, for longer than the timeout", "[waits]") {
  Duo duo(Testbed::profiles().front(), {{"timeout", "1"}, {"peer_credits", "2"}});
  const Fragments data = whole(duo.a.pool_memory(9000));
  Tracker* const puts[] = {&start_held_put(duo, 1, data), &start_held_put(duo, 1, data),
                           &duo.put(duo.a, duo.b.nid(), 1, data)};
  pass(duo, std::chrono::milliseconds{1600});
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(9000)), ulnet::unlimited);
  for (Tracker* put : puts) CHECK(duo.finish(*put) == Errc::ok);
  CHECK(duo.a.counted("timeouts") + duo.b.counted("timeouts") == 0);
}

TEST_CASE("a sink's time starts again when an earlier one ends, and not when a later one does",
          "[waits]") {
  const bool in_order = GENERATE(true, false);
  WireRig rig(Testbed::profiles().front(), {{"timeout", "2"}});
  WirePeer& peer = rig.peer;
  peer.open();
  std::deque<std::pair<Tracker*, Message>> offers;
  for (uint64_t bits = 0; bits < 4; ++bits) {
    Tracker& buffer = rig.attach(rig.station, bits, whole(rig.station.pool_memory(5000)));
    peer.send(peer.put_request(bits, 5000));
    offers.emplace_back(&buffer, peer.receive(Kind::put_ack));
  }
  if (!in_order) std::reverse(offers.begin(), offers.end());
  for (const auto& [buffer, offer] : offers) {
    pass(rig, std::chrono::milliseconds{700});
    if (rig.station.counted("timeouts") != 0) break;
    peer.write(Sink::in(offer), pattern(5000, 1));
    peer.send(peer.done(Kind::put_done, offer.get(field::sink_cookie), 5000));
  }
  CHECK(rig.finish(*offers.back().first) == (in_order ? Errc::ok : Errc::timed_out));
}

TEST_CASE("a held PUT that expires is given back, and its neighbour goes on") {
  Duo duo(Testbed::profiles().front());
  Tracker& neighbour = start_held_put(duo, 1, whole(duo.a.pool_memory(9000)));
  duo.timeout = std::chrono::milliseconds{500};
  CHECK(duo.finish(start_held_put(duo, 2, whole(duo.a.pool_memory(9000)))) == Errc::timed_out);
  CHECK(duo.a.counted("transfers_abandoned") == 1);

  duo.attach(duo.b, 1, whole(duo.b.pool_memory(9000)));
  CHECK(duo.finish(neighbour) == Errc::ok);
  CHECK(duo.finish(duo.attach(duo.b, 2, whole(duo.b.pool_memory(9000)))) == Errc::cancelled);
  CHECK(duo.a.counted("connections_closed") == 0);
}

TEST_CASE(
    "a GET that expires costs its connection only if the peer can write the caller's memory") {
  const bool bounced = GENERATE(true, false);
  WireRig rig(Testbed::profiles().front());
  WirePeer& peer = rig.peer;
  peer.open();
  rig.until("the accept", [&] { return rig.station.counted("connections_accepted") == 1; });
  rig.put(rig.station, peer.nid(), 1, {}, false);
  peer.receive(Kind::immediate);

  const Fragments room =
      whole(bounced ? rig.station.unregistered_memory(9000) : rig.station.pool_memory(9000));
  rig.timeout = std::chrono::milliseconds{300};
  Tracker& get = rig.get(rig.station, peer.nid(), 1, room);
  const Message request = peer.receive(Kind::get_req);
  CHECK(rig.finish(get) == Errc::timed_out);
  CHECK(rig.station.counted("connections_closed") == (bounced ? 0 : 1));
  if (!bounced) return;

  const uint64_t received = rig.station.counted("receives");
  REQUIRE(peer.write(Sink::in(request), pattern(9000, 1)) == IBV_WC_SUCCESS);
  peer.send(peer.done(Kind::get_done, request.get(field::request_cookie), 9000));
  rig.until("the DONE", [&] { return rig.station.counted("receives") > received; });
  rig.settle();
  CHECK((contents(room) == Bytes(9000)));
  CHECK(rig.station.counted("protocol_errors") == 0);
}

}  // namespace
}  // namespace verbs_test
