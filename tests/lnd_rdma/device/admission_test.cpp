// Who may connect, under which name, and how many.
#include "lnd_rdma/driver.hpp"
#include "wire_peer.hpp"

namespace verbs_test {
namespace {

constexpr uint8_t caller_mark = 0x56;  // Does not listen, and offers no extension.

void check_turned_away(WirePeer& peer, const Message& request, Refusal reason) {
  const CmNotice answer = peer.dial(request);
  REQUIRE(answer.type == RDMA_CM_EVENT_REJECTED);
  CHECK(Message{answer.private_data}.get(field::refusal) == reason);
}

uint64_t nid4_of(const std::string& text) { return ulnet::test::nid(text).nid4(); }

TEST_CASE("a caller must have the NID of its address, unless the check is off") {
  const bool checked = GENERATE(true, false);
  WireRig rig(Testbed::profiles().front(), {{"check_address", checked ? "1" : "0"}});
  const uint64_t other_net = rig.peer.nid().nid4() + (uint64_t{1} << 32);
  for (const uint64_t claimed : {nid4_of("192.0.2.77@o2ib"), other_net}) {
    const Message request = rig.peer.handshake().set(field::source_nid, claimed);
    if (checked) {
      check_turned_away(rig.peer, request, Refusal::fatal);
    } else {
      CHECK(rig.peer.dial(request).type == RDMA_CM_EVENT_ESTABLISHED);
    }
  }
  CHECK(rig.station.counted("callers_denied") == (checked ? 2 : 0));
  if (checked) CHECK_THAT(rig.station.log(), Catch::Contains("check_address=0"));
  rig.check_still_serving();
}

TEST_CASE("a false claim to a NID does not close its owner's connection") {
  WireRig rig(Testbed::profiles().front());
  rig.peer.open();
  WirePeer liar(rig, rig.station, 0);
  ++liar.stamp;
  Message request = liar.handshake().set(field::source_nid, rig.peer.nid().nid4());
  check_turned_away(liar, request, Refusal::fatal);
  // One that does not listen gets in, but only as a process on its true address.
  REQUIRE(liar.dial(request.set(field::credits, caller_mark)).type == RDMA_CM_EVENT_ESTABLISHED);
  Tracker& buffer = rig.attach(rig.station, 1, {});
  Message put = rig.peer.immediate_put(1, {}).set(field::source_stamp, liar.stamp);
  liar.send(put);
  REQUIRE(rig.finish(buffer) == Errc::ok);
  CHECK(buffer.result.source.nid == liar.nid());
  CHECK((buffer.result.source.pid & ulnet::user_pid_flag) != 0);
  CHECK(rig.station.counted("connections_closed") == 0);
}

TEST_CASE("allow_nids holds for callers and for dials") {
  Rig rig(Testbed::profiles().front());
  Station& closed = rig.add({{"allow_nids", "203.0.113.[1-9]@o2ib"}});
  Station& other = rig.add({{"allow_nids", to_string(closed.nid())}});
  CHECK(rig.finish(rig.put(other, closed.nid(), 1, {})) != Errc::ok);
  CHECK(closed.counted("callers_denied") != 0);
  CHECK_THAT(closed.log(), Catch::Contains(to_string(other.nid()) + " is not in allow_nids"));
  CHECK(rig.finish(rig.put(closed, other.nid(), 1, {})) != Errc::ok);
  CHECK_THAT(closed.log(), Catch::Contains("it is not in allow_nids"));
  CHECK(other.counted("connections_accepted") + other.counted("rejects_sent") == 0);
}

TEST_CASE("connections above a limit are turned away until one has gone") {
  const std::string limit = GENERATE("max_connections", "max_connections_per_address");
  WireRig rig(Testbed::profiles().front(), {{limit, "2"}});
  WirePeer second(rig, rig.station), third(rig, rig.station);
  rig.peer.open();
  second.open();
  check_turned_away(third, third.handshake(), Refusal::no_resources);
  CHECK_THAT(rig.station.log(), Catch::Contains(limit + " (2) already"));
  CHECK(rig.station.counted("callers_over_limit") == 1);

  WirePeer elsewhere(rig, rig.station, 0);
  const Message request = elsewhere.handshake().set(field::credits, 0x5c);  // Anonymous.
  CHECK((elsewhere.dial(request).type == RDMA_CM_EVENT_ESTABLISHED) ==
        (limit != "max_connections"));

  second.endpoint.close();
  rig.until("room for another",
            [&] { return third.dial(third.handshake()).type == RDMA_CM_EVENT_ESTABLISHED; });
}

TEST_CASE("a check finds that no device has an address, and does not mind a port that is in use") {
  Rig rig(Testbed::profiles().front());
  const auto driver = ulnet::rdma::make_driver();
  const auto tunables = ulnet::test::must(ulnet::lnd::Tunables::resolve(
      driver->tunables(), {{"service", std::to_string(service_port)}}));
  CHECK(driver->check(rig.add().nid(), tunables).code() == Errc::ok);
  CHECK(driver->check(ulnet::test::nid("203.0.113.9@o2ib"), tunables).code() == Errc::no_device);
}

TEST_CASE("a second net on one address and port is refused, with the remedy") {
  Rig rig(Testbed::profiles().front());
  Station& station = rig.add();
  const auto add_net = [&](int service) {
    return station.node().add_interface({.nid = ulnet::test::nid(rig.bed.address(0) + "@o2ib1"),
                                         .tunables = {{"service", std::to_string(service)}}});
  };
  const auto refused = add_net(service_port);
  CHECK(refused.code() == Errc::address_in_use);
  CHECK_THAT(refused.error().message(), Catch::Contains("its own `service`"));
  CHECK(add_net(service_port + 1).code() == Errc::ok);
}

TEST_CASE("a client with its server's own NID reaches the server, and is served bulk") {
  Rig rig(Testbed::profiles().front());
  Station& server = rig.add();
  Station& client = rig.add_at(0, {{"anonymous", "1"}});
  const Tracker& at_client = rig.attach(client, 1, {});
  Tracker& request = rig.attach(server, 1, {});
  REQUIRE(rig.finish(rig.put(client, server.nid(), 1, {})) == Errc::ok);
  REQUIRE(rig.finish(request) == Errc::ok);
  CHECK(at_client.results == 0);

  const Fragments data = whole(server.pool_memory(20000));
  const Fragments room = whole(client.pool_memory(20000));
  fill(data, 1);
  rig.attach(client, 2, room);
  REQUIRE(rig.finish(rig.put(server, request.result.source, 2, data)) == Errc::ok);
  CHECK((contents(room) == contents(data)));
}

TEST_CASE("client processes with one NID and one setting are told apart, and served bulk") {
  const Tunables tunables =
      GENERATE(Tunables{{"accept", "none"}}, Tunables{{"anonymous", "1"}, {"conns_per_peer", "2"}},
               Tunables{{"anonymous", "1"}, {"extensions", "0"}});
  Rig rig(Testbed::profiles().front());
  Station& server = rig.add();
  std::map<ulnet::ProcessId, Station*> clients;
  for (uint64_t bits = 0; bits < 3; ++bits) {
    Station& client = rig.add_at(1, tunables);
    Tracker& request = rig.attach(server, bits, {});
    REQUIRE(rig.finish(rig.put(client, server.nid(), bits, {})) == Errc::ok);
    REQUIRE(rig.finish(request) == Errc::ok);
    const ulnet::ProcessId source = request.result.source;
    CHECK(source.nid == client.nid());
    CHECK((source.pid == ulnet::lustre_pid) == (bits == 0 && tunables.contains("accept")));
    clients[source] = &client;
  }
  REQUIRE(clients.size() == 3);

  for (const size_t size : {100, 20000}) {
    std::map<ulnet::ProcessId, Fragments> memory;
    for (const auto& client : clients) {
      fill(memory[client.first] = whole(client.second->pool_memory(size)), client.first.pid);
      rig.attach(*client.second, size, memory[client.first], 2);
    }
    for (const auto& client : memory) {
      const Fragments own = whole(server.pool_memory(size));
      REQUIRE(rig.finish(rig.get(server, client.first, size, own)) == Errc::ok);
      CHECK((contents(own) == pattern(size, client.first.pid)));
      fill(own, client.first.pid + 1);
      REQUIRE(rig.finish(rig.put(server, client.first, size, own)) == Errc::ok);
      CHECK((contents(client.second) == contents(own)));
    }
  }
  CHECK(server.counted("connections_closed") == 0);

  const ulnet::ProcessId absent{clients.begin()->first.nid, ulnet::user_pid_flag};
  CHECK(rig.finish(rig.put(server, absent, 1, {})) == Errc::unreachable);
  CHECK(server.counted("connect_failures") == 0);
}

}  // namespace
}  // namespace verbs_test
