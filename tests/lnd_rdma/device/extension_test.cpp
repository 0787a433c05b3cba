// Remote invalidation and compact frames, and what a peer can do with a key.
#include "wire_peer.hpp"

namespace verbs_test {
namespace {

constexpr uint32_t bulk_bytes = 8000;

struct Mix {
  Tunables tunables;
  bool invalidates;
  bool compacts;
};

std::vector<Mix> extension_mixes() {
  std::vector<Mix> mixes{{{{"extensions", "0"}}, false, false}};
  for (const bool invalidates : {false, true}) {
    for (const bool compacts : {false, true}) {
      mixes.push_back({{{"remote_invalidation", invalidates ? "1" : "0"},
                        {"compact_frames", compacts ? "1" : "0"}},
                       invalidates,
                       compacts});
    }
  }
  return mixes;
}

TEST_CASE("two peers use just the extensions that both have") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const size_t first = GENERATE(range(0, 5));
  const size_t second = GENERATE(range(0, 5));
  CAPTURE(profile, first, second);
  const Mix of_a = extension_mixes()[first];
  const Mix of_b = extension_mixes()[second];
  Duo duo(profile, of_a.tunables, of_b.tunables);
  for (const size_t size : {size_t{8}, size_t{2000}, size_t{bulk_bytes}}) {
    const Fragments at_a = whole(duo.a.pool_memory(size));
    const Fragments at_b = whole(duo.b.pool_memory(size));
    for (const Verb verb : {Verb::put, Verb::get}) {
      duo.move(verb, duo.a, at_a, duo.b, at_b);
      duo.move(verb, duo.b, at_b, duo.a, at_a);
    }
  }
  const bool has_windows = duo.a.property("memory_windows") == "on";
  const bool remotely = of_a.invalidates && of_b.invalidates;
  for (const Station* station : {&duo.a, &duo.b}) {
    CHECK(station->counted("invalidations_remote") == (has_windows && remotely ? 2 : 0));
    CHECK(station->counted("invalidations_local") == (has_windows && !remotely ? 2 : 0));
    CHECK((station->counted("compact_frames_sent") != 0) == (of_a.compacts && of_b.compacts));
    CHECK(station->counted("connections_closed") == 0);
  }
}

TEST_CASE("remote invalidation saves a work request for each transfer") {
  const auto profile = GENERATE(from_range(Testbed::profiles_with_windows()));
  const Verb verb = GENERATE(Verb::put, Verb::get);
  constexpr uint64_t transfers = 10;
  const auto work_requests = [&](const Tunables& tunables) {
    Duo duo(profile, tunables);
    const Fragments data = whole(duo.a.pool_memory(bulk_bytes));
    const Fragments room = whole(duo.b.pool_memory(bulk_bytes));
    for (uint64_t i = 0; i < transfers; ++i) duo.move(verb, duo.a, data, duo.b, room);
    uint64_t total = 0;
    for (const Station* station : {&duo.a, &duo.b}) {
      // A timer probes whenever it finds an unsignalled request outstanding.
      total += station->counted("work_requests") - station->counted("noops_sent") -
               station->counted("probes_sent");
    }
    return total;
  };
  const uint64_t with_plain_key = work_requests({{"sink_key", "plain"}});
  CHECK(work_requests({{"remote_invalidation", "1"}}) == with_plain_key + transfers);
  CHECK(work_requests({{"remote_invalidation", "0"}}) == with_plain_key + 2 * transfers);
}

TEST_CASE("a window's key may come round again") {
  Duo duo(Testbed::profiles_with_windows().front(), {{"peer_credits", "2"}});
  const Fragments data = whole(duo.a.pool_memory(4000));
  const Fragments room = whole(duo.b.pool_memory(4000));
  for (int i = 0; i < 300; ++i) duo.move(Verb::put, duo.a, data, duo.b, room);
  CHECK(duo.b.counted("invalidations_remote") == 300);
}

// A bulk PUT of the wire peer's, at the point where the station has exposed its sink.
struct Exposed {
  Exposed(WireRig& rig, uint64_t bits)
      : memory(rig.station.pool_memory(bulk_bytes + 1)),
        room(whole(memory.first(bulk_bytes))),
        buffer(rig.attach(rig.station, bits, room)) {
    REQUIRE(rig.peer.send(rig.peer.put_request(bits, bulk_bytes)) == IBV_WC_SUCCESS);
    const Message answer = rig.peer.receive(Kind::put_ack);
    sink = Sink::in(answer);
    done = rig.peer.done(Kind::put_done, answer.get(field::sink_cookie), bulk_bytes);
  }

  std::span<std::byte> memory;
  Fragments room;
  Tracker& buffer;
  Sink sink;
  Message done;
};

TEST_CASE("a write with a spent key fails and changes no byte") {
  const std::string revocation = GENERATE("remote", "local", "deregistration");
  const bool remotely = revocation == "remote";
  const auto profile =
      GENERATE_COPY(from_range(remotely ? Testbed::profiles_with_windows() : Testbed::profiles()));
  CAPTURE(profile, revocation);
  WireRig rig(profile, {{"sink_key", revocation == "deregistration" ? "transfer" : "window"}});
  WirePeer& peer = rig.peer;
  peer.open(remotely ? std::optional(WirePeer::remote_invalidation) : std::nullopt);
  const Exposed put(rig, 1);
  REQUIRE(put.sink.may_invalidate == remotely);
  REQUIRE(peer.write(put.sink, pattern(bulk_bytes, 1)) == IBV_WC_SUCCESS);
  REQUIRE(peer.send(put.done, remotely ? std::optional(put.sink.key) : std::nullopt) ==
          IBV_WC_SUCCESS);
  REQUIRE(rig.finish(put.buffer) == Errc::ok);
  CHECK(rig.station.counted("invalidations_remote") == (remotely ? 1 : 0));
  if (remotely) CHECK(rig.station.counted("invalidations_local") == 0);

  CHECK(peer.write(put.sink, pattern(bulk_bytes, 2)) == IBV_WC_REM_ACCESS_ERR);
  CHECK((contents(put.room) == pattern(bulk_bytes, 1)));
  rig.bed.expect_violation("no access");
  rig.check_still_serving();
}

TEST_CASE("a key reaches no byte beyond its transfer") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const std::string key = GENERATE("window", "transfer");
  WireRig rig(profile, {{"sink_key", key}});
  rig.peer.open();
  const Exposed put(rig, 1);
  put.memory.back() = std::byte{0x11};
  Sink beyond = put.sink;
  beyond.address += bulk_bytes;
  CHECK(rig.peer.write(beyond, {std::byte{0x22}}) == IBV_WC_REM_ACCESS_ERR);
  CHECK(put.memory.back() == std::byte{0x11});
  CHECK(rig.finish(put.buffer) != Errc::ok);
  rig.bed.expect_violation("no access");
}

TEST_CASE("invalidating the wrong key is a protocol error") {
  WireRig rig(GENERATE(from_range(Testbed::profiles_with_windows())));
  WirePeer& peer = rig.peer;
  peer.open(WirePeer::remote_invalidation);
  const Exposed first(rig, 1);
  const Exposed second(rig, 2);
  CHECK(first.sink.key != second.sink.key);
  SECTION("with another transfer's DONE") { peer.send(first.done, second.sink.key); }
  SECTION("with a message that ends no transfer") {
    peer.send(peer.message(Kind::noop, 48), first.sink.key);
  }
  peer.await_disconnect();
  CHECK(rig.finish(first.buffer) != Errc::ok);
  CHECK(rig.finish(second.buffer) != Errc::ok);
  CHECK(rig.station.counted("protocol_errors") == 1);
  rig.check_still_serving();
}

TEST_CASE("a sink is invalidated locally when a peer that may invalidate does not") {
  WireRig rig(GENERATE(from_range(Testbed::profiles_with_windows())));
  rig.peer.open(WirePeer::remote_invalidation);
  const Exposed put(rig, 1);
  REQUIRE(rig.peer.write(put.sink, pattern(bulk_bytes, 1)) == IBV_WC_SUCCESS);
  REQUIRE(rig.peer.send(put.done) == IBV_WC_SUCCESS);
  CHECK(rig.finish(put.buffer) == Errc::ok);
  CHECK(rig.station.counted("invalidations_local") == 1);
}

TEST_CASE("a persistent key is never offered for invalidation") {
  WireRig rig(GENERATE(from_range(Testbed::profiles_with_windows())), {{"sink_key", "plain"}});
  rig.peer.open(WirePeer::remote_invalidation);
  CHECK(!Exposed(rig, 1).sink.may_invalidate);
  rig.peer.endpoint.close();
  rig.until("the close", [&] { return rig.station.counted("connections_closed") == 1; });
}

TEST_CASE("a source invalidates only when negotiated and permitted") {
  WireRig rig(GENERATE(from_range(Testbed::profiles_with_windows())));
  const bool negotiated = GENERATE(false, true);
  const bool permitted = GENERATE(false, true);
  WirePeer& peer = rig.peer;
  peer.open(negotiated ? std::optional(WirePeer::remote_invalidation) : std::nullopt);
  const Sink sink{peer.endpoint.expose(WirePeer::data_slot, 4096), 4096,
                  peer.endpoint.entry(WirePeer::data_slot, 4096).addr, permitted};
  rig.until("the accept", [&] { return rig.station.counted("connections_accepted") == 1; });
  const Fragments data = whole(rig.station.pool_memory(4096));
  fill(data, 3);
  Tracker& put = rig.put(rig.station, peer.nid(), 1, data, false);
  const uint64_t cookie = peer.receive(Kind::put_req).get(field::request_cookie);
  Message answer = peer.message(Kind::put_ack, 64).set(field::reply_cookie, cookie);
  sink.write_to(answer.set(field::sink_cookie, 77), 64);
  REQUIRE(peer.send(answer) == IBV_WC_SUCCESS);

  const Message done = peer.receive(Kind::put_done);
  CHECK(done.get(field::reply_cookie) == 77);
  CHECK(done.get(field::status) == 4096);
  CHECK(peer.invalidations_seen == (negotiated && permitted ? 1 : 0));
  CHECK((contents(whole(peer.endpoint.slot(WirePeer::data_slot))) == contents(data)));
  CHECK(rig.finish(put) == Errc::ok);
}

}  // namespace
}  // namespace verbs_test
