// Each technique as the vendor's provider writes it to the ring, or takes it from a completion.
#include "provider.hpp"

namespace verbs_test {
namespace {

using WorkRequests = std::vector<::rig::WorkRequest>;

uint64_t address_of(const void* data) { return reinterpret_cast<uint64_t>(data); }

bool is_empty_write(const ::rig::WorkRequest& request) {
  return request.opcode == IBV_WR_RDMA_WRITE && request.size_bytes() == 0;
}

// Without the probes, which a timer sends at any moment.
WorkRequests take_requests(const Station& station) {
  WorkRequests requests = device_of(station).take_recorded();
  std::erase_if(requests, [](const ::rig::WorkRequest& request) {
    return is_empty_write(request) || request.opcode == ::rig::WorkRequest::no_operation;
  });
  return requests;
}

// mlx5 is driven through two sets of calls.
std::pair<std::string, Tunables> any_provider() {
  const auto [model, tunables] =
      GENERATE(table<std::string, Tunables>({{"mlx5", Tunables{}},
                                             {"mlx5", Tunables{{"extended_verbs", "0"}}},
                                             {"mlx5-roce", Tunables{}},
                                             {"bnxt_re", Tunables{}},
                                             {"irdma", Tunables{}}}));
  return {model, tunables};
}

TEST_CASE("a chained send is an entry for the header, and one for each of the caller's fragments") {
  const auto provider = any_provider();
  Duo duo(provider.first, provider.second);
  const size_t count = GENERATE(size_t{1}, size_t{3}, size_t{5});
  const Verb verb = GENERATE(Verb::put, Verb::get);
  CAPTURE(provider.first, count, verb);
  const Fragments data = scatter(duo.a.application_memory(5000), 3976, count);
  device_of(duo.a).record();
  duo.move(verb, duo.a, data, duo.b, whole(duo.b.pool_memory(3976)));

  const WorkRequests posted = take_requests(duo.a);
  REQUIRE(posted.size() == 1);
  CHECK(posted[0].opcode == IBV_WR_SEND);
  CHECK(posted[0].inline_bytes.empty());
  REQUIRE(posted[0].entries.size() == count + 1);
  CHECK(posted[0].entries[0].length == (verb == Verb::put ? 40 : 24));
  for (size_t i = 0; i < count; ++i) {
    CHECK(posted[0].entries[i + 1].addr == address_of(data[i].data));
    CHECK(posted[0].entries[i + 1].length == data[i].size);
  }
  CHECK(duo.a.counted("payload_bytes_copied") == 0);
}

TEST_CASE("a chained buffer is read as late as the device likes, and an inline one at the post") {
  const std::string path = GENERATE("chain", "inline");
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"send_path", path}});
  const Fragments data = whole(duo.a.pool_memory(48));
  const Fragments room = whole(duo.b.pool_memory(48));
  duo.attach(duo.b, 1, room);
  fill(data, 1);
  device_of(duo.a).set_paused(true);
  Tracker& put = duo.put(duo.a, duo.b.nid(), 1, data);
  duo.settle();
  CHECK(put.releases == 0);
  fill(data, 2);
  device_of(duo.a).set_paused(false);
  REQUIRE(duo.finish(put) == Errc::ok);
  CHECK((contents(room) == pattern(48, path == "chain" ? 2 : 1)));
}

TEST_CASE("a chained send that expires is released only once the device has let go") {
  Duo duo("mlx5");
  const Tracker& buffer = duo.attach(duo.b, 1, whole(duo.b.pool_memory(3000)));
  device_of(duo.a).set_paused(true);
  duo.timeout = std::chrono::milliseconds{50};
  CHECK(duo.finish(duo.put(duo.a, duo.b.nid(), 1, whole(duo.a.pool_memory(3000)))) ==
        Errc::timed_out);
  CHECK(device_of(duo.a).usage().queue_pairs == 0);
  device_of(duo.a).set_paused(false);
  duo.settle();
  CHECK(buffer.results == 0);
}

TEST_CASE("an inline send fills the size that the provider granted, with the right bytes") {
  constexpr size_t header_bytes = 40;
  auto provider = any_provider();
  provider.second["send_path"] = "inline";
  Duo duo(provider.first, provider.second);
  const size_t grant = duo.a.number("max_inline");
  CAPTURE(provider.first, grant);
  CHECK(grant >= (provider.first.starts_with("mlx5") ? 236 : 96));
  const auto memory = duo.a.unregistered_memory(4096);
  device_of(duo.a).record();
  for (const size_t size : {size_t{8}, grant - header_bytes, grant - header_bytes + 1}) {
    CAPTURE(size);
    const Fragments data = scatter(memory, size, 3);
    duo.move(Verb::put, duo.a, data, duo.b, whole(duo.b.pool_memory(size)));
    const WorkRequests posted = take_requests(duo.a);
    REQUIRE(posted.size() == 1);
    REQUIRE(posted[0].size_bytes() == header_bytes + size);
    const Bytes& in_ring = posted[0].inline_bytes;
    REQUIRE(in_ring.size() == (header_bytes + size <= grant ? header_bytes + size : 0));
    if (!in_ring.empty())
      CHECK((Bytes(in_ring.begin() + header_bytes, in_ring.end()) == contents(data)));
  }
}

TEST_CASE("a probe reaches the ring as a write of no bytes") {
  const auto provider = any_provider();
  Duo duo(provider.first, provider.second);
  REQUIRE(duo.b.node().set_lazy(test_portal, true).code() == Errc::ok);
  device_of(duo.a).record();
  const uint64_t probes = duo.a.counted("probes_sent");
  duo.put(duo.a, duo.b.nid(), 1, whole(duo.a.pool_memory(9000)));
  duo.until("a probe", [&] { return duo.a.counted("probes_sent") > probes; });
  duo.settle();
  const WorkRequests posted = device_of(duo.a).take_recorded();
  REQUIRE(!posted.empty());
  CHECK(is_empty_write(posted.back()));
  CHECK(posted.back().entries.empty());
}

TEST_CASE("a window covers just its sink, and the source's DONE invalidates it") {
  const bool remotely = GENERATE(true, false);
  const std::string calls = GENERATE("1", "0");
  Duo duo(GENERATE(from_range(Testbed::profiles_with_windows())),
          {{"remote_invalidation", remotely ? "1" : "0"}, {"extended_verbs", calls}});
  const Verb verb = GENERATE(Verb::put, Verb::get);
  const auto room = duo.b.pool_memory(30000).subspan(100, 20000);
  device_of(duo.a).record();
  device_of(duo.b).record();
  duo.move(verb, duo.a, whole(duo.a.pool_memory(room.size())), duo.b, whole(room));

  const WorkRequests of_sink = take_requests(duo.b);
  REQUIRE(!of_sink.empty());
  const ::rig::WorkRequest& bind = of_sink.front();
  REQUIRE(bind.opcode == IBV_WR_BIND_MW);
  REQUIRE(bind.entries.size() == 1);
  CHECK(bind.entries[0].addr == address_of(room.data()));
  CHECK(bind.entries[0].length == room.size());
  CHECK((bind.window_access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)) == 0);

  const auto with_key = [&](const WorkRequests& requests, ibv_wr_opcode opcode) {
    return std::count_if(requests.begin(), requests.end(), [&](const auto& request) {
      return request.opcode == opcode && request.key == bind.key;
    });
  };
  const WorkRequests of_source = take_requests(duo.a);
  CHECK(with_key(of_source, IBV_WR_RDMA_WRITE) == 1);
  CHECK(with_key(of_source, IBV_WR_SEND_WITH_INV) == (remotely ? 1 : 0));
  CHECK(with_key(of_sink, IBV_WR_LOCAL_INV) == (remotely ? 0 : 1));
  CHECK(device_of(duo.b).usage().remotely_writable_bytes == 0);
}

TEST_CASE("libmlx5 copies a small message out of its completion, as the settings allow") {
  // A PUT that wants an ACK has 40 bytes of header, and one that does not 24. An ACK has 32.
  const auto [tunables, ack, put_bytes, put_fits, ack_fits] =
      GENERATE(table<Tunables, bool, size_t, bool, bool>({
          {Tunables{}, true, 24, true, true},
          {Tunables{}, true, 25, false, true},
          {{{"scatter_unsignalled", "1"}}, true, 24, true, true},
          {{{"extended_verbs", "0"}}, true, 24, true, true},
          {{{"shared_receive_queue", "1"}}, true, 24, true, true},
          {{{"cqe_size", "64"}}, true, 8, false, true},
          {{{"cqe_size", "64"}}, false, 8, true, false},
          {{{"cqe_size", "64"}}, false, 9, false, false},
          {{{"compact_frames", "0"}}, true, 8, false, false},
          {{{"scatter_to_cqe", "0"}}, true, 8, false, false},
      }));
  CAPTURE(tunables, ack, put_bytes);
  Duo duo("mlx5", tunables);
  const bool wide = !tunables.contains("cqe_size") && !tunables.contains("scatter_to_cqe");
  CHECK((device_of(duo.b).usage().wide_completion_queues != 0) == wide);
  const uint64_t at_a = device_of(duo.a).counters().scattered_to_cqe;
  const uint64_t at_b = device_of(duo.b).counters().scattered_to_cqe;
  const Fragments data = whole(duo.a.pool_memory(put_bytes));
  const Fragments room = whole(duo.b.pool_memory(put_bytes));
  fill(data, 1);
  Tracker& buffer = duo.attach(duo.b, 1, room);
  REQUIRE(duo.finish(duo.put(duo.a, duo.b.nid(), 1, data, ack)) == Errc::ok);
  REQUIRE(duo.finish(buffer) == Errc::ok);
  CHECK((contents(room) == contents(data)));
  CHECK(device_of(duo.b).counters().scattered_to_cqe - at_b == (put_fits ? 1 : 0));
  CHECK(device_of(duo.a).counters().scattered_to_cqe - at_a == (ack_fits ? 1 : 0));
  CHECK(duo.b.counted("scatter_eligible_receives") == (put_fits ? 1 : 0));
}

TEST_CASE("no memory is open to a peer between transfers, unless the admin asks") {
  const std::string key = GENERATE("window", "transfer", "plain");
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"sink_key", key}});
  CHECK(Load(duo).finish() == 0);
  duo.settle();
  CHECK((device_of(duo.a).usage().remotely_writable_bytes != 0) == (key == "plain"));
}

}  // namespace
}  // namespace verbs_test
