// Credits, keepalives, and peers that send nonsense, fall silent or die.
#include "wire_peer.hpp"

namespace verbs_test {
namespace {

// Leaves the station with a connection to a peer that it has pinged, and with all its credits.
void open_for_station(WireRig& rig) {
  rig.peer.open();
  rig.until("the accept", [&] { return rig.station.counted("connections_accepted") == 1; });
  Tracker& first = rig.put(rig.station, rig.peer.nid(), 1, {}, false);
  rig.peer.receive(Kind::immediate);
  REQUIRE(rig.finish(first) == Errc::ok);
  rig.peer.send(rig.peer.message(Kind::noop, 48).set(field::credits, 1));
  rig.settle();
}

std::map<std::string, Message> malformed_messages(const WirePeer& peer) {
  const auto put = [&] { return peer.immediate_put(1, Bytes(8)); };
  const auto get_request = [&](uint32_t fragments) {
    Message request = peer.put_request(1, 0).set(field::kind, Kind::get_req);
    Sink{1, 100, 0}.write_to(request.set(field::lnet_type, 2), 128);
    return request.set(Field<uint32_t>{132}, fragments);
  };
  Message cut = put();
  cut.bytes.resize(47);
  return {
      {"short", cut},
      {"magic", put().set(field::magic, 0x0be91b00)},
      {"version", put().set(field::version, 0x13)},
      {"type", put().set(field::kind, Kind{0xd8})},
      {"handshake", peer.handshake()},
      {"size beyond the message", put().set(field::size, 129)},
      {"size below the type's", put().set(field::size, 119)},
      {"checksum", put().set(field::checksum, 1)},
      {"source", put().set(field::source_nid, 1)},
      {"source stamp", put().set(field::source_stamp, 1)},
      {"destination", put().set(field::destination_nid, 1)},
      {"destination stamp", put().set(field::destination_stamp, 1)},
      {"credits never lent", put().set(field::credits, 2)},
      {"LNet type", put().set(field::lnet_type, 9)},
      {"payload missing", put().set(field::lnet_payload_bytes, 9)},
      {"payload over 1 MiB", peer.put_request(1, (1 << 20) + 1)},
      {"unknown cookie", peer.done(Kind::put_done, 0xdeadbeefcafe, 0)},
      {"no fragments", get_request(0)},
      {"fragments missing", get_request(2)},
      {"unnegotiated compact frame", Message{{std::byte{0xe0}, std::byte{0}}}},
  };
}

TEST_CASE("a malformed message closes its connection, and ends what was pending once") {
  WireRig rig(Testbed::profiles().front());
  WirePeer& peer = rig.peer;
  const size_t index = GENERATE(range(0, 20));
  open_for_station(rig);
  const auto messages = malformed_messages(peer);
  REQUIRE(messages.size() == 20);
  const auto& fault = *std::next(messages.begin(), static_cast<long>(index));
  CAPTURE(fault.first);
  const Tracker& buffer = rig.attach(rig.station, 1, whole(rig.station.pool_memory(100)));
  Tracker& pending = rig.put(rig.station, peer.nid(), 1, whole(rig.station.pool_memory(9000)));
  peer.receive(Kind::put_req);

  peer.send(fault.second);
  peer.await_disconnect();
  const Errc status = rig.finish(pending);
  CHECK(status != Errc::ok);
  CHECK(status != Errc::timed_out);
  CHECK(buffer.results == 0);
  CHECK(rig.station.counted("protocol_errors") == 1);
  CHECK_THAT(rig.station.log(), Catch::Contains(to_string(peer.nid())));
  rig.check_still_serving();
}

TEST_CASE("a peer's false account of a transfer fails the operation") {
  WireRig rig(Testbed::profiles().front());
  WirePeer& peer = rig.peer;
  open_for_station(rig);
  const Fragments memory = whole(rig.station.pool_memory(5000));
  SECTION("a GET_DONE longer than the sink") {
    Tracker& get = rig.get(rig.station, peer.nid(), 1, memory);
    const uint64_t cookie = peer.receive(Kind::get_req).get(field::request_cookie);
    peer.send(peer.done(Kind::get_done, cookie, 5001));
    peer.await_disconnect();
    CHECK(rig.finish(get) != Errc::ok);
  }
  SECTION("a reply of the wrong type") {
    Tracker& get = rig.get(rig.station, peer.nid(), 1, memory);
    const uint64_t cookie = peer.receive(Kind::get_req).get(field::request_cookie);
    peer.send(peer.done(Kind::put_done, cookie, 5000));
    peer.await_disconnect();
    CHECK(rig.finish(get) != Errc::ok);
  }
  SECTION("a PUT_DONE shorter than the sink") {
    Tracker& buffer = rig.attach(rig.station, 1, memory);
    peer.send(peer.put_request(1, 5000));
    peer.send(peer.done(Kind::put_done, peer.receive(Kind::put_ack).get(field::sink_cookie), 4999));
    CHECK(rig.finish(buffer) != Errc::ok);
  }
  SECTION("a PUT_ACK longer than the payload") {
    Tracker& put = rig.put(rig.station, peer.nid(), 1, memory, false);
    const uint64_t cookie = peer.receive(Kind::put_req).get(field::request_cookie);
    Message answer = peer.message(Kind::put_ack, 64).set(field::reply_cookie, cookie);
    Sink{1, 5001, 0}.write_to(answer, 64);
    peer.send(answer);
    CHECK(peer.receive(Kind::put_done).get(field::status) == -EPROTO);
    CHECK(rig.finish(put) != Errc::ok);
  }
}

TEST_CASE("a PUT_REQ that matches nothing gets a PUT_NAK of 0, which is success") {
  WireRig rig(Testbed::profiles().front());
  WirePeer& peer = rig.peer;
  open_for_station(rig);
  peer.send(peer.put_request(42, 5000));
  const Message answer = peer.receive(Kind::put_nak);
  CHECK(answer.get(field::reply_cookie) == 42);
  CHECK(answer.get(field::status) == 0);

  Tracker& put = rig.put(rig.station, peer.nid(), 1, whole(rig.station.pool_memory(5000)), false);
  peer.send(peer.done(Kind::put_nak, peer.receive(Kind::put_req).get(field::request_cookie), 0));
  CHECK(rig.finish(put) == Errc::ok);
}

TEST_CASE("a station sends no more than its credits, and goes on when they return") {
  WireRig rig(GENERATE(from_range(Testbed::profiles())));
  WirePeer& peer = rig.peer;
  open_for_station(rig);
  std::vector<Tracker*> puts;
  puts.reserve(WirePeer::queue_depth + 3);
  for (int i = 0; i < WirePeer::queue_depth + 3; ++i) {
    puts.push_back(&rig.put(rig.station, peer.nid(), 1, {}, false));
  }
  for (int i = 0; i < WirePeer::queue_depth; ++i) peer.receive(Kind::immediate);
  rig.settle();
  CHECK(!peer.has_message());
  CHECK(puts.back()->results == 0);
  peer.send(peer.message(Kind::noop, 48).set(field::credits, 3));
  for (int i = 0; i < 3; ++i) peer.receive(Kind::immediate);
  for (Tracker* put : puts) CHECK(rig.finish(*put) == Errc::ok);
}

TEST_CASE("a station with nothing to say returns credits in NOOPs") {
  WireRig rig(GENERATE(from_range(Testbed::profiles())),
              {{"shared_receive_queue", GENERATE("0", "1")}});
  WirePeer& peer = rig.peer;
  peer.open();
  const Tracker& buffer = rig.attach(rig.station, 1, {}, ulnet::unlimited);
  for (unsigned sent = 0; sent < 100; ++sent) {
    while (sent - peer.credits_returned == WirePeer::queue_depth) peer.receive(Kind::noop);
    REQUIRE(peer.credits_returned <= sent);
    REQUIRE(peer.send(peer.immediate_put(1, {})) == IBV_WC_SUCCESS);
  }
  rig.until("every PUT", [&] { return buffer.results == 100; });
}

TEST_CASE("an idle connection gets a keepalive") {
  WireRig rig(Testbed::profiles().front(), {{"keepalive", "1"}});
  rig.peer.open();
  rig.until("a keepalive", [&] { return rig.station.counted("keepalives_sent") != 0; });
  CHECK(rig.peer.receive(Kind::noop).get(field::size) == 48);
}

TEST_CASE("a peer that dies or falls silent ends each pending operation once") {
  const bool dies = GENERATE(true, false);
  const auto profile = GENERATE_COPY(
      from_range(dies ? Testbed::profiles() : std::vector{Testbed::profiles().front()}));
  const std::string shared = GENERATE("0", "1");
  CAPTURE(profile, dies, shared);
  WireRig rig(profile, {{"timeout", dies ? "50" : "2"}, {"shared_receive_queue", shared}});
  WirePeer& peer = rig.peer;
  Station& station = rig.station;
  open_for_station(rig);
  std::vector<Tracker*> pending{&rig.attach(station, 1, whole(station.pool_memory(9000)))};
  peer.send(peer.put_request(1, 9000));
  peer.receive(Kind::put_ack);
  for (int i = 0; i < 5; ++i) {
    pending.push_back(&rig.put(station, peer.nid(), 1, whole(station.pool_memory(100))));
    pending.push_back(&rig.put(station, peer.nid(), 1, whole(station.unregistered_memory(9000))));
    pending.push_back(&rig.get(station, peer.nid(), 1, whole(station.pool_memory(9000))));
  }
  rig.settle();
  if (!dies) peer.await_disconnect();
  peer.endpoint.close();
  for (Tracker* operation : pending) {
    const Errc status = rig.finish(*operation);
    CHECK(status != Errc::ok);
    if (dies) CHECK(status != Errc::timed_out);
  }
  if (!dies) CHECK(pending.front()->result.status == Errc::timed_out);
  CHECK(station.counted("timeouts") == (dies ? 0 : 1));
  rig.check_still_serving();
}

}  // namespace
}  // namespace verbs_test
