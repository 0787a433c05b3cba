// Connecting: the acceptor's checks, the initiator's answers to a reject, and races.
#include "wire_peer.hpp"

namespace verbs_test {
namespace {

const std::string& any_profile() {
  static const std::string profile = Testbed::profiles().front();
  return profile;
}

Message refused(WirePeer& peer, const Message& request, Refusal reason) {
  const CmNotice answer = peer.dial(request);
  REQUIRE(answer.type == RDMA_CM_EVENT_REJECTED);
  Message refusal{answer.private_data};
  CHECK(refusal.get(field::magic) == 0x0be91b91);
  CHECK(refusal.get(field::version) == 0x12);
  CHECK(refusal.get(field::refusal) == reason);
  return refusal;
}

TEST_CASE("a kernel's request is answered as a kernel would") {
  WireRig rig(any_profile());
  const CmNotice notice = rig.peer.dial(rig.peer.handshake());
  REQUIRE(notice.type == RDMA_CM_EVENT_ESTABLISHED);
  const Message answer{notice.private_data};
  CHECK(answer.get(field::kind) == Kind::connack);
  CHECK(answer.get(field::size) == 56);
  CHECK(answer.get(field::credits) == 0);
  CHECK(answer.get(field::destination_nid) == rig.peer.nid().nid4());
  CHECK(answer.get(field::destination_stamp) == rig.peer.stamp);
  CHECK(answer.get(field::queue_depth) == WirePeer::queue_depth);
  CHECK(answer.get(field::max_message) == 4096);
}

TEST_CASE("a bad request is rejected with its reason, and the next is accepted") {
  WireRig rig(any_profile(), {{"peer_credits", "16"}});
  WirePeer& peer = rig.peer;
  refused(peer, peer.handshake().set(field::magic, 0x12345678), Refusal::fatal);
  refused(peer, peer.handshake().set(field::version, 0x11), Refusal::fatal);
  CHECK_THAT(rig.station.log(), Catch::Contains("version"));
  refused(peer, peer.handshake().set(field::kind, Kind::noop), Refusal::fatal);
  refused(peer, peer.handshake().set(field::checksum, 1), Refusal::fatal);
  refused(peer, peer.handshake().set(field::destination_nid, peer.nid().nid4()), Refusal::fatal);
  refused(peer, peer.handshake().set(field::max_message, 4097), Refusal::fatal);
  refused(peer, Message{}, Refusal::fatal);
  CHECK(refused(peer, peer.handshake().set(field::destination_stamp, 5), Refusal::stale)
            .get(field::refusal_stamp) != 0);
  CHECK(refused(peer, peer.handshake().set(field::queue_depth, 17), Refusal::queue_size)
            .get(field::refusal_queue_depth) == 16);
  CHECK(refused(peer, peer.handshake().set(field::max_fragments, 258), Refusal::fragments)
            .get(field::refusal_max_fragments) == 257);
  rig.check_still_serving();
  CHECK(rig.station.counted("rejects_sent") == 10);
}

TEST_CASE("a privileged source port can be required") {
  WireRig rig(any_profile(), {{"require_privileged_port", "1"}});
  refused(rig.peer, rig.peer.handshake(), Refusal::fatal);
}

TEST_CASE("a restarted peer's first request closes its old connections") {
  WireRig rig(any_profile());
  rig.peer.open();
  rig.until("the accept", [&] { return rig.station.counted("connections_accepted") == 1; });
  WirePeer restarted(rig, rig.station);
  ++restarted.stamp;
  refused(restarted, restarted.handshake(), Refusal::stale);
  rig.peer.await_disconnect();
  restarted.open();
}

TEST_CASE("an initiator follows rejects down to what the acceptor takes") {
  WireRig rig(any_profile());
  WirePeer& peer = rig.peer;
  peer.endpoint.listen(service_port);
  Tracker& put = rig.put(rig.station, peer.nid(), 1, {}, false);
  CHECK(peer.await_request().get(field::queue_depth) > WirePeer::queue_depth);
  peer.endpoint.reject(peer.refusal(Refusal::queue_size).bytes);
  Message request = peer.await_request();
  CHECK(request.get(field::queue_depth) == WirePeer::queue_depth);
  CHECK(request.get(field::destination_stamp) == peer.stamp);
  peer.endpoint.reject(peer.refusal(Refusal::fragments).bytes);
  for (const Refusal passing : {Refusal::stale, Refusal::race}) {
    peer.await_request();
    peer.endpoint.reject(peer.refusal(passing).bytes);
  }
  request = peer.await_request();
  CHECK(request.get(field::queue_depth) == WirePeer::queue_depth);
  CHECK(request.get(field::max_fragments) == 256);
  peer.accept(peer.handshake(Kind::connack).set(field::max_fragments, 256));
  CHECK(peer.receive(Kind::immediate).get(field::size) == 120);
  CHECK(rig.finish(put) == Errc::ok);
  CHECK(rig.station.counted("connections_extended") == 0);
}

TEST_CASE("a kernel with many credits keeps its depth, whichever side dials") {
  constexpr uint16_t depth = 128;
  WireRig rig(any_profile());
  WirePeer& peer = rig.peer;
  SECTION("the kernel") {
    CHECK(refused(peer, peer.handshake().set(field::queue_depth, 255), Refusal::queue_size)
              .get(field::refusal_queue_depth) == depth);
    const CmNotice answer = peer.dial(peer.handshake().set(field::queue_depth, depth));
    REQUIRE(answer.type == RDMA_CM_EVENT_ESTABLISHED);
    CHECK(Message{answer.private_data}.get(field::queue_depth) == depth);
  }
  SECTION("the station, which then sends past the kernel's mark without a credit returned") {
    peer.endpoint.listen(service_port);
    for (int i = 0; i < 100; ++i) rig.put(rig.station, peer.nid(), 1, {}, false);
    REQUIRE(peer.await_request().get(field::queue_depth) == depth);
    peer.accept(peer.handshake(Kind::connack).set(field::queue_depth, depth));
    for (int i = 0; i < 100; ++i) peer.receive(Kind::immediate);
  }
}

TEST_CASE("a dial starts from the limits that the peer last took, until the peer restarts") {
  WireRig rig(any_profile());
  WirePeer& peer = rig.peer;
  peer.endpoint.listen(service_port);
  uint64_t connections = 0;
  const auto next_proposal = [&] {
    Tracker& put = rig.put(rig.station, peer.nid(), 1, {}, false);
    const uint16_t proposed = peer.await_request().get(field::queue_depth);
    peer.accept(peer.handshake(Kind::connack));
    peer.receive(Kind::immediate);
    REQUIRE(rig.finish(put) == Errc::ok);
    peer.endpoint.close();
    ++connections;
    rig.until("the close",
              [&] { return rig.station.counted("connections_closed") == connections; });
    rig.settle();
    return proposed;
  };
  CHECK(next_proposal() > WirePeer::queue_depth);
  CHECK(next_proposal() == WirePeer::queue_depth);
  ++peer.stamp;
  CHECK(next_proposal() == WirePeer::queue_depth);
  CHECK(next_proposal() > WirePeer::queue_depth);
}

TEST_CASE("a connection that cannot be made fails the messages that wait for it") {
  WireRig rig(any_profile());
  WirePeer& peer = rig.peer;
  const std::string cause = GENERATE("no listener", "fatal", "no lower depth", "no data",
                                     "raised depth", "wrong stamp", "wrong version");
  CAPTURE(cause);
  if (cause != "no listener") peer.endpoint.listen(service_port);
  Tracker& first = rig.put(rig.station, peer.nid(), 1, {});
  Tracker& second = rig.put(rig.station, peer.nid(), 2, whole(rig.station.pool_memory(9000)));
  if (cause != "no listener") peer.await_request();
  Message answer = peer.handshake(Kind::connack);
  if (cause == "fatal") peer.endpoint.reject(peer.refusal(Refusal::fatal).bytes);
  if (cause == "no lower depth") {
    peer.endpoint.reject(
        peer.refusal(Refusal::queue_size).set(field::refusal_queue_depth, 255).bytes);
  }
  if (cause == "no data") peer.endpoint.reject({});
  if (cause == "raised depth") peer.accept(answer.set(field::queue_depth, 255));
  if (cause == "wrong stamp") peer.accept(answer.set(field::destination_stamp, 1));
  if (cause == "wrong version") peer.accept(answer.set(field::version, 0x13));
  for (Tracker* put : {&first, &second}) {
    const Errc status = rig.finish(*put);
    CHECK(status != Errc::ok);
    CHECK(status != Errc::timed_out);
  }
  CHECK(rig.station.counted("connect_failures") == 1);
  CHECK_THAT(rig.station.log(), Catch::Contains(to_string(peer.nid())));
}

TEST_CASE("a kernel is never told that it lost a race") {
  Rig rig(any_profile());
  const size_t station_index = GENERATE(0, 1);
  Station& station = rig.add_at(station_index);
  WirePeer listening(rig, station, 1 - station_index);
  WirePeer dialling(rig, station, 1 - station_index);
  listening.endpoint.listen(service_port);
  Tracker& put = rig.put(station, listening.nid(), 1, {}, false);
  listening.await_request();
  dialling.open();
  listening.accept(listening.handshake(Kind::connack));
  rig.until("the PUT", [&] { return listening.has_message() || dialling.has_message(); });
  CHECK(rig.finish(put) == Errc::ok);
}

TEST_CASE("two nodes that dial each other at once both get through") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const std::string connections = GENERATE("1", "3");
  GENERATE(range(0, 3));
  Rig rig(profile);
  Station& a = rig.add({{"conns_per_peer", connections}});
  Station& b = rig.add({{"conns_per_peer", connections}});
  const Tracker& at_a = rig.attach(a, 1, {}, ulnet::unlimited);
  const Tracker& at_b = rig.attach(b, 1, {}, ulnet::unlimited);
  Tracker& from_a = rig.put(a, b.nid(), 1, {});
  Tracker& from_b = rig.put(b, a.nid(), 1, {});
  CHECK(rig.finish(from_a) == Errc::ok);
  CHECK(rig.finish(from_b) == Errc::ok);
  CHECK(at_a.results == 1);
  CHECK(at_b.results == 1);
}

TEST_CASE("nodes with different queue depths agree, over several connections") {
  const bool initiator_is_deeper = GENERATE(false, true);
  Duo duo(any_profile(),
          {{"peer_credits", initiator_is_deeper ? "64" : "2"}, {"conns_per_peer", "4"}},
          {{"peer_credits", initiator_is_deeper ? "2" : "64"}});
  const auto memory = duo.a.pool_memory(9000);
  duo.attach(duo.b, 1, whole(duo.b.pool_memory(9000)), ulnet::unlimited);
  std::vector<Tracker*> puts;
  for (size_t i = 0; i < 100; ++i) {
    puts.push_back(&duo.put(duo.a, duo.b.nid(), 1, whole(memory.first(i * 90))));
  }
  for (Tracker* put : puts) CHECK(duo.finish(*put) == Errc::ok);
  duo.until("four connections", [&] {
    return duo.b.node().statistics().interfaces.at(1).counters.at("connections_accepted") == 4;
  });
  CHECK(duo.a.counted("connections_closed") == 0);
}

}  // namespace
}  // namespace verbs_test
