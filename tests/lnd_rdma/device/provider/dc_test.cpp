// The dynamically connected transport, through libmlx5.
#include <sys/resource.h>

#include <set>
#include <thread>

#include <ulnet/control/control.hpp>
#include <ulnet/lnd/driver.hpp>
#include <ulnet/lnd/waiting.hpp>

#include "raw_initiator.hpp"

namespace verbs_test {
namespace {

Tunables with_dc(Tunables others = {}) {
  others.emplace("dc", "1");
  return others;
}

// Not on the first device, which is left to the server.
Station& add_client(Rig& rig, size_t number, const Tunables& tunables) {
  return rig.add_at(4 * (number % 254) + 1 + number / 254 % 3, tunables);
}

void await_initiators(Rig& rig, Station& station, size_t count) {
  rig.until("the pool of initiators",
            [&] { return device_of(station).usage().dc_initiators == count; });
}

// The requests with data that a station's device takes during `action`.
template <class Action>
std::vector<::rig::WorkRequest> requests_during(const Station& station, Action action) {
  device_of(station).record();
  device_of(station).take_recorded();
  action();
  auto requests = device_of(station).take_recorded();
  std::erase_if(requests, [](const auto& request) { return request.size_bytes() == 0; });
  return requests;
}

ulnet::lnd::Finding last_finding(Station& station) {
  const auto driver = ulnet::control::Control::of(station.node()).driver(ulnet::NetType::o2ib);
  return driver->examine(station.node().statistics().interfaces.at(1)).back();
}

TEST_CASE("DC is used if both sides ask for it, and otherwise a reliable connection", "[dc]") {
  const Tunables other = GENERATE(with_dc(), Tunables{}, Tunables{{"extensions", "0"}});
  const bool other_dials = GENERATE(false, true);
  const bool agreed = other.contains("dc");
  CAPTURE(agreed, other_dials);
  Rig rig(GENERATE("mlx5", "mlx5-roce"));
  Station& dialler = rig.add(other_dials ? other : with_dc());
  Station& acceptor = rig.add(other_dials ? with_dc() : other);
  for (const Verb verb : {Verb::put, Verb::get}) {
    rig.move(verb, dialler, whole(dialler.pool_memory(9000)), acceptor,
             whole(acceptor.pool_memory(9000)));
  }
  for (const Station* station : {&dialler, &acceptor}) {
    const ::rig::Usage usage = device_of(*station).usage();
    CHECK(station->counted("dc_connections") == (agreed ? 1 : 0));
    CHECK(usage.dc_targets == (agreed ? 1 : 0));
    CHECK(usage.queue_pairs - usage.dc_targets - usage.dc_initiators == (agreed ? 0 : 1));
  }
}

TEST_CASE("a device without DC still connects, and the doctor says why", "[dc]") {
  Rig rig("mlx5-roce");
  Station& able = rig.add(with_dc());
  Station& unable = rig.add_unstarted(::rig::Device::all("irdma").front().address());
  REQUIRE(unable.start(with_dc()).code() == Errc::ok);
  rig.connect(able, unable);
  rig.connect(able, rig.add(with_dc()));
  CHECK(able.property("dc") == "on");
  CHECK(unable.property("dc") == "unavailable: it needs an mlx5 device");
  if (last_finding(able).check == "memlock") return;  // The doctor ends at the first fault.
  CHECK(last_finding(able).status == Errc::ok);
  CHECK_THAT(last_finding(able).text, Catch::StartsWith("1 of 2 connections"));
  CHECK(last_finding(unable).status == Errc::not_supported);
  CHECK(last_finding(rig.add()).check == "memlock");
}

TEST_CASE("settings that DC cannot work with are refused", "[dc]") {
  const auto [name, value] = GENERATE(table<std::string, std::string>({{"extensions", "0"},
                                                                       {"extended_verbs", "0"},
                                                                       {"rnr_retry_count", "6"},
                                                                       {"sink_key", "plain"},
                                                                       {"cqe_size", "64"}}));
  Rig rig("mlx5");
  const auto started = rig.add_unstarted(0).start(with_dc({{name, value}}));
  REQUIRE(started.code() == Errc::invalid_argument);
  CHECK_THAT(started.error().message(), Catch::Contains("dc=1") && Catch::Contains(name));
}

TEST_CASE("on DC, sends go inline and chained, and each names its sender", "[dc]") {
  Duo duo(GENERATE("mlx5", "mlx5-roce"), with_dc());
  const Fragments small = scatter(duo.a.unregistered_memory(300), 100, 3);
  const Fragments large = scatter(duo.a.application_memory(5000), 3976, 5);
  const auto posted = requests_during(duo.a, [&] {
    duo.move(Verb::put, duo.a, small, duo.b, whole(duo.b.pool_memory(100)));
    duo.move(Verb::put, duo.a, large, duo.b, whole(duo.b.pool_memory(3976)));
  });
  REQUIRE(posted.size() == 2);
  CHECK(posted[0].inline_bytes.size() == 140);
  CHECK(posted[0].entries.empty());
  REQUIRE(posted[1].entries.size() == 6);
  for (size_t i = 0; i < large.size(); ++i) {
    CHECK(posted[1].entries[i + 1].addr == reinterpret_cast<uint64_t>(large[i].data));
  }
  for (const auto& request : posted) {
    CHECK(request.opcode == IBV_WR_SEND_WITH_IMM);
    CHECK(request.immediate == posted[0].immediate);
    CHECK(request.dc_target != 0);
  }
}

TEST_CASE("on DC, a frame of up to 64 bytes arrives inside its completion entry", "[dc]") {
  const bool wanted = GENERATE(true, false);
  Duo duo("mlx5", with_dc({{"scatter_to_cqe", wanted ? "1" : "0"}}));
  const auto scattered = [&] { return device_of(duo.b).counters().scattered_to_cqe; };
  const uint64_t before = scattered();
  for (const size_t size : {1, 8, 9, 40, 41}) {
    CAPTURE(size);
    const Fragments data = whole(duo.a.pool_memory(size));
    const Fragments room = whole(duo.b.pool_memory(size));
    fill(data, size);
    const uint64_t earlier = scattered();
    Tracker& buffer = duo.attach(duo.b, size, room);
    duo.put(duo.a, duo.b.nid(), size, data, false);
    REQUIRE(duo.finish(buffer) == Errc::ok);
    CHECK((contents(room) == contents(data)));
    CHECK(scattered() - earlier == (wanted && size <= 40 ? 1 : 0));
  }
  CHECK(duo.b.counted("scatter_eligible_receives") == scattered() - before);
}

TEST_CASE("a DC sink has a key for one transfer, while another peer's still has a window", "[dc]") {
  Duo duo("mlx5", with_dc());
  const auto memory = duo.b.pool_memory(10000);
  const Fragments room =
      GENERATE(true, false) ? whole(memory.first(9000)) : scatter(memory, 9000, 3);
  const Fragments data = whole(duo.a.pool_memory(9000));
  auto writes = requests_during(duo.a, [&] {
    for (const Verb verb : {Verb::put, Verb::get}) duo.move(verb, duo.a, data, duo.b, room);
  });
  std::erase_if(writes, [](const auto& request) { return request.opcode != IBV_WR_RDMA_WRITE; });
  REQUIRE(writes.size() == 2);
  CHECK(writes[0].key != writes[1].key);
  CHECK(duo.b.counted("sink_registrations") == 2);
  CHECK(device_of(duo.b).usage().remotely_writable_bytes == 0);
  CHECK(RawInitiator(device_of(duo.a), writes[1]).write(0, 9) == IBV_WC_REM_ACCESS_ERR);
  CHECK((contents(room) == contents(data)));

  Station& reliable = duo.add();
  duo.move(Verb::put, reliable, whole(reliable.pool_memory(9000)), duo.b, room);
  CHECK(duo.b.counted("sink_windows") == 1);
  duo.move(Verb::put, duo.a, data, duo.b, room);
  CHECK(duo.b.counted("connections_closed") == 0);
}

TEST_CASE("what reaches a DC target without a sender's name harms no connection", "[dc]") {
  Rig rig("mlx5");
  Station& server = rig.add(with_dc({{"srq_depth", "16"}, {"shared_receive_queue", "1"}}));
  Station& client = rig.add(with_dc());
  Station& reliable = rig.add();
  rig.connect(reliable, server);
  const uint32_t reliable_number = device_of(server).queue_pairs().at(0).number;
  auto sent = requests_during(client, [&] { rig.connect(client, server); }).at(0);
  const uint32_t name = sent.immediate;

  RawInitiator raw(device_of(client), sent);
  for (int round = 0; round < 10; ++round) {  // More than the target has buffers.
    CHECK(raw.send(name ^ 1, 48) == IBV_WC_SUCCESS);
    CHECK(raw.send(reliable_number, 48) == IBV_WC_SUCCESS);
    CHECK(raw.write(name, 0) == IBV_WC_SUCCESS);  // Its buffer still holds an earlier frame.
    rig.settle();
  }
  CHECK(raw.send(name, 4097) == IBV_WC_REM_INV_REQ_ERR);
  sent.dc_key ^= 1;
  CHECK(RawInitiator(device_of(client), sent).send(name, 48) == IBV_WC_REM_ACCESS_ERR);
  rig.move(Verb::put, client, {}, server, {});
  CHECK(server.counted("dc_stray_frames") == 31);
  CHECK(server.counted("protocol_errors") == 0);

  sent.dc_key ^= 1;
  CHECK(RawInitiator(device_of(client), sent).send(name, 48) == IBV_WC_SUCCESS);
  rig.until("the close", [&] { return server.counted("connections_closed") == 1; });
  CHECK(server.counted("protocol_errors") == 1);
  rig.move(Verb::put, reliable, {}, server, {});
  rig.await_recovery(client, server);
}

TEST_CASE("peers take turns at an initiator, and each keeps it until its work is done", "[dc]") {
  constexpr size_t peers = 5, messages = 200;
  const size_t initiators = GENERATE(1, 2);
  Rig rig("mlx5");
  Station& server = rig.add(with_dc({{"dc_initiators", std::to_string(initiators)}}));
  std::vector<Station*> clients;
  for (size_t i = 0; i < peers; ++i) {
    clients.push_back(&add_client(rig, i, with_dc()));
    rig.connect(*clients.back(), server);
  }
  // Each buffer takes one message, in the order of attaching.
  std::vector<std::tuple<Tracker*, Fragments, Fragments>> expected;
  const auto source = server.pool_memory(4096);
  fill(whole(source), 1);
  device_of(server).record();
  for (Station* client : clients) {
    const auto memory = client->unregistered_memory(messages * 2000);
    for (size_t i = 0; i < messages; ++i) {
      const size_t size = i % 3 == 0 ? 2000 : 8;
      const Fragments data = whole(source.subspan(i, size));
      const Fragments room = whole(memory.subspan(i * 2000, size));
      expected.emplace_back(&rig.attach(*client, 1, room), data, room);
      rig.put(server, client->nid(), 1, data, false);
    }
  }
  size_t misplaced = 0;
  for (const auto& [buffer, data, room] : expected) {
    rig.until("a message", [tracker = buffer] { return tracker->results != 0; });
    misplaced += contents(room) != contents(data) ? 1 : 0;
  }
  CHECK(misplaced == 0);
  CHECK(server.counted("dc_waits") != 0);

  std::map<uint32_t, ::rig::WorkRequest> latest;  // By initiator.
  size_t changes = 0;
  for (const auto& request : device_of(server).take_recorded()) {
    const auto earlier = latest.find(request.queue_pair);
    if (earlier != latest.end() && earlier->second.dc_target != request.dc_target) {
      CHECK(earlier->second.signalled);
      ++changes;
    }
    latest[request.queue_pair] = request;
  }
  CHECK(changes > 2 * peers);
}

TEST_CASE("a dead DC peer fails only its own messages, and costs one initiator", "[dc]") {
  Rig rig(GENERATE("mlx5", "mlx5-roce"));
  Station& server = rig.add(with_dc({{"dc_initiators", "1"}}));
  Station& sound = rig.add(with_dc());
  Station& dead = rig.add(with_dc());
  rig.connect(sound, server);
  rig.connect(dead, server);
  const Fragments data = whole(server.pool_memory(9000));
  rig.attach(sound, 1, whole(sound.pool_memory(9000)), ulnet::unlimited);
  device_of(dead).set_port_up(false);
  std::vector<std::pair<Tracker*, Tracker*>> puts(8);
  for (auto& [lost, kept] : puts) {
    lost = &rig.put(server, dead.nid(), 1, data);
    kept = &rig.put(server, sound.nid(), 1, data);
  }
  for (const auto& [lost, kept] : puts) {
    CHECK(rig.finish(*lost) != Errc::ok);
    CHECK(rig.finish(*kept) == Errc::ok);
  }
  CHECK(server.counted("dc_initiators_lost") == 1);
  CHECK(server.counted("connections_closed") == 1);
  device_of(dead).set_port_up(true);
  rig.await_recovery(server, dead);
}

TEST_CASE("peers that stand still do not keep the others from an initiator", "[dc]") {
  constexpr size_t stuck_peers = 5, more_than_their_buffers = 24;
  Rig rig("mlx5");
  Station& server = rig.add(with_dc({{"dc_initiators", "1"}}));
  Station& sound = rig.add(with_dc());
  std::vector<Station*> stuck;
  for (size_t i = 1; i <= stuck_peers; ++i) {
    stuck.push_back(&add_client(rig, i, with_dc({{"srq_depth", "16"}})));
    rig.connect(*stuck.back(), server);
  }
  rig.connect(sound, server);
  const Fragments data = whole(server.pool_memory(1000));
  std::vector<Tracker*> puts;
  for (Station* peer : stuck) {
    rig.attach(*peer, 1, whole(peer->pool_memory(1000)), ulnet::unlimited);
    peer->stands_still = true;
    for (size_t i = 0; i < more_than_their_buffers; ++i) {
      puts.push_back(&rig.put(server, peer->nid(), 1, data));
    }
  }
  rig.move(Verb::put, server, data, sound, whole(sound.pool_memory(1000)));
  CHECK(device_of(server).usage().dc_initiators > stuck_peers);

  for (Station* peer : stuck) peer->stands_still = false;
  for (Tracker* put : puts) CHECK(rig.finish(*put) == Errc::ok);
  await_initiators(rig, server, 1);
  CHECK(server.counted("dc_initiators_lost") == 0);
}

TEST_CASE("a worker that is behind with its completions takes no peer for silent", "[dc]") {
  Rig rig("mlx5");
  Station& server = rig.add(with_dc({{"dc_initiators", "1"}, {"poll_batch", "1"}}));
  Station& first = rig.add(with_dc());
  Station& second = rig.add(with_dc());
  for (Station* client : {&first, &second}) rig.connect(*client, server);
  const Fragments data = whole(first.pool_memory(1000));
  const Fragments page = whole(server.pool_memory(1000));
  rig.attach(server, 1, page, ulnet::unlimited);

  server.stands_still = true;
  for (int i = 0; i < 8; ++i)
    REQUIRE(rig.finish(rig.put(first, server.nid(), 1, data, false)) == Errc::ok);
  Tracker& holder = rig.put(server, first.nid(), 1, page, false);
  Tracker& waiter = rig.put(server, second.nid(), 1, page, false);
  server.worker().flush();
  ::rig::record_commands();
  for (int tick = 0; tick < 3; ++tick) {
    std::this_thread::sleep_for(ulnet::lnd::check_interval + std::chrono::milliseconds{10});
    server.worker().progress();
  }
  REQUIRE(holder.releases == 0);
  REQUIRE(server.counted("dc_waits") != 0);
  server.stands_still = false;
  for (Tracker* put : {&holder, &waiter}) CHECK(rig.finish(*put) == Errc::ok);
  CHECK(std::ranges::count(::rig::take_commands(), ::rig::Command::create_queue_pair,
                           &::rig::IssuedCommand::command) == 0);
}

TEST_CASE("a DC send that expires is released only once its initiator has stopped", "[dc]") {
  Duo duo("mlx5", with_dc());
  const Tracker& buffer = duo.attach(duo.b, 1, whole(duo.b.pool_memory(3000)));
  device_of(duo.a).set_paused(true);
  duo.timeout = std::chrono::milliseconds{50};
  CHECK(duo.finish(duo.put(duo.a, duo.b.nid(), 1, whole(duo.a.pool_memory(3000)))) ==
        Errc::timed_out);
  device_of(duo.a).set_paused(false);
  duo.settle();
  CHECK(buffer.results == 0);
  CHECK(duo.a.counted("dc_initiators_lost") == 1);
}

TEST_CASE("on DC, a failure of a queue or the device ends every operation and passes", "[dc]") {
  const std::string failure = GENERATE("queue pair", "completion queue", "removal");
  CAPTURE(failure);
  Duo duo("mlx5-roce", with_dc());
  check_failure_passes(duo, failure);
  CHECK(duo.a.counted("dc_connections") != 0);
}

TEST_CASE("bulk spreads over the workers, each with a DC target of its own", "[dc]") {
  constexpr unsigned workers = 3;
  Rig rig("mlx5");
  Station& a = rig.add_unstarted(rig.bed.address(0), workers);
  Station& b = rig.add_unstarted(rig.bed.address(1), workers);
  for (Station* station : {&a, &b}) REQUIRE(station->start(with_dc()).code() == Errc::ok);
  const Fragments data = whole(a.pool_memory(1 << 16));
  const Fragments room = whole(b.pool_memory(1 << 16));
  std::set<uint32_t> targets;
  rig.until("a write to each worker", [&] {
    for (const auto& request : requests_during(a, [&] { rig.move(Verb::put, a, data, b, room); })) {
      if (request.opcode == IBV_WR_RDMA_WRITE) targets.insert(request.dc_target);
    }
    return targets.size() == workers;
  });
  CHECK(device_of(b).usage().dc_targets == workers);
  CHECK(b.counted("dc_connections") == workers);
}

// Each client at once has a PUT acknowledged and a GET answered.
void serve(Rig& rig, const Station& server, std::span<Station*> clients) {
  std::vector<Tracker*> operations;
  for (Station* client : clients) {
    operations.push_back(&rig.put(*client, server.nid(), 1, whole(client->unregistered_memory(8))));
    operations.push_back(
        &rig.get(*client, server.nid(), 1, whole(client->unregistered_memory(1000))));
  }
  rig.until("every operation", [&] {
    return std::ranges::all_of(operations, [](Tracker* each) { return each->releases != 0; });
  });
  REQUIRE(std::ranges::all_of(operations,
                              [](Tracker* each) { return each->result.status == Errc::ok; }));
}

// What a server holds when it has served so many clients. Without initiators it has no DC.
std::vector<::rig::Usage> usages_with(size_t initiators, const std::vector<size_t>& counts) {
  // All commands of the rig share one lock, so hundreds of handshakes at once would time out.
  constexpr size_t dials_at_once = 10;
  Rig rig("mlx5");
  Station& server = rig.add(
      initiators == 0 ? Tunables{} : with_dc({{"dc_initiators", std::to_string(initiators)}}));
  rig.attach(server, 1, whole(server.unregistered_memory(1000)), ulnet::unlimited);
  const Tunables small = with_dc({{"anonymous", "1"}, {"dc_initiators", "1"}, {"srq_depth", "16"}});
  std::vector<::rig::Usage> usages;
  std::vector<Station*> clients;
  ::rig::set_automatic(false);
  for (const size_t count : counts) {
    while (clients.size() < count) {
      clients.push_back(&rig.add_unstarted(rig.bed.address(1 + clients.size() % 3)));
      REQUIRE(clients.back()->start(small).code() == Errc::ok);
      if (clients.size() % dials_at_once == 0)
        serve(rig, server, std::span{clients}.last(dials_at_once));
    }
    serve(rig, server, clients);
    CHECK(server.counted("connections_accepted") == count);
    CHECK(server.counted("connections_closed") == 0);
    await_initiators(rig, server, initiators);
    usages.push_back(device_of(server).usage());
  }
  ::rig::set_automatic(true);
  return usages;
}

void check_flat(const std::vector<::rig::Usage>& usages) {
  for (const ::rig::Usage& usage : usages) {
    CHECK(usage.queue_pairs == usage.dc_initiators + 1);
    CHECK(usage.registered_bytes == usages[0].registered_bytes);
    CHECK(usage.ring_bytes == usages[0].ring_bytes);
  }
}

TEST_CASE("a DC server's queue pairs and pinned memory do not grow with its clients", "[dc]") {
  check_flat(usages_with(4, {10, 50}));
}

std::vector<::rig::Usage> print_usages(size_t initiators) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const std::vector<size_t> counts{10, 100, 1000};
  auto usages = usages_with(initiators, counts);
  for (size_t i = 0; i < counts.size(); ++i) {
    std::printf("%s, %zu clients: %zu queue pairs, %zu KiB registered, %zu KiB of rings\n",
                initiators != 0 ? "DC" : "RC", counts[i], usages[i].queue_pairs,
                usages[i].registered_bytes >> 10, usages[i].ring_bytes >> 10);
  }
  return usages;
}

// These two print the table of docs/dc.md.
TEST_CASE("a DC server with up to 1,000 clients", "[.scale]") { check_flat(print_usages(16)); }

TEST_CASE("an RC server with up to 1,000 clients", "[.scale]") {
  CHECK(print_usages(0).back().queue_pairs == 1000);
}

}  // namespace
}  // namespace verbs_test
