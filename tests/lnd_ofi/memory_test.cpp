// How the driver uses an application's memory, and gives it back.
#include <sys/mman.h>

#include "tests/lnd_ofi/nodes.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;

Errc put_and_wait(OfiNode& from, OfiNode& to, std::span<const Fragment> fragments) {
  Events results;
  must(from.worker.put({.target = to.id,
                        .portal = test_portal,
                        .fragments = fragments,
                        .ack = true,
                        .handler = &results}));
  drive_until({&from.worker, &to.worker}, [&] { return results.released() == 1; });
  return results[0].status;
}

void accept_all(OfiNode& node) {
  static Bytes inbox(max_message_bytes);
  static Events unread;
  const Fragment all{inbox.data(), inbox.size()};
  must(node.worker.attach(
      {.portal = test_portal},
      {.fragments = {&all, 1}, .accept_put = true, .remote_offset = true, .handler = &unread}));
}

TEST_CASE("small payloads are gathered, and large ones are copied only where reads are unsafe") {
  OfiNode sender{1}, target{2};
  accept_all(target);
  const auto memory = must(sender.node->allocate(Scattered::room_for(1 << 20, 3)));
  REQUIRE(put_and_wait(sender, target, {}) == Errc::ok);
  const auto put = [&](std::size_t size) {
    return put_and_wait(sender, target, Scattered(memory.bytes(), size, 3).fragments());
  };
  const auto gathered = sender.counter("sends_gathered");
  CHECK(put(129) == Errc::ok);
  CHECK(put(3900) == Errc::ok);
  CHECK(sender.counter("sends_gathered") == gathered + 2);

  // Counted from here, since a gathered payload is copied if its peer is slow to acknowledge it.
  const auto copied = sender.counter("payload_bytes_copied");
  CHECK(put(1 << 20) == Errc::ok);
  const bool reads = target.node->statistics().interfaces.at(1).properties.at("bulk") == "rma";
  CHECK(sender.counter("payload_bytes_copied") == copied + (reads ? 0 : 1 << 20));
  CHECK(target.counter("read_bytes") == (reads ? 1 << 20 : 0));
}

TEST_CASE("bulk from memory that cannot be read fails alone") {
  OfiNode sender{1}, target{2};
  accept_all(target);
  const Fragment none{::mmap(nullptr, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                      1 << 16};
  CHECK(put_and_wait(sender, target, {&none, 1}) == Errc::bad_address);
  CHECK(put_and_wait(sender, target, {}) == Errc::ok);
  CHECK(sender.counter("connections_closed") == 0);
  ::munmap(none.data, none.size);
}

TEST_CASE("cancelling bulk that the peer holds back keeps the connection") {
  Bytes data(100'000);
  Events results;
  OfiNode sender{1}, target{2};
  must(target.node->set_lazy(test_portal, true));
  const Fragment all{data.data(), data.size()};
  const auto id = must(sender.worker.put(
      {.target = target.id, .portal = test_portal, .fragments = {&all, 1}, .handler = &results}));
  drive_until({&sender.worker, &target.worker}, [&] { return sender.counter("sends_offered"); });
  sender.worker.cancel(id);
  drive_until({&sender.worker, &target.worker}, [&] { return results.released() == 1; });
  CHECK(results[0].status == Errc::cancelled);
  CHECK(sender.counter("connections_closed") == 0);
}

TEST_CASE("a node can stop with bulk half received") {
  Bytes data(1 << 20);
  const Fragment all{data.data(), data.size()};
  Events results;
  OfiNode sender{1}, target{2};
  accept_all(target);
  REQUIRE(put_and_wait(sender, target, {}) == Errc::ok);
  constexpr std::size_t count = 16;
  for (std::size_t i = 0; i < count; ++i) {
    must(sender.worker.put(
        {.target = target.id, .portal = test_portal, .fragments = {&all, 1}, .handler = &results}));
  }
  drive_until({&sender.worker, &target.worker}, [&] { return results.released() != 0; });
  for (int turn = 0; turn < 100; ++turn) target.worker.progress();
  target.node.reset();
  drive_until({&sender.worker}, [&] { return results.released() == count; });
  CHECK(results.size() == count);
}

// Sends checked PUTs of every kind, one after another on each of several lanes.
class Stream final : public EventHandler {
 public:
  Stream(OfiNode& from, OfiNode& to) : from_(from), to_(to) {}

  void start() {
    for (std::uint64_t lane = 0; lane < sizes.size(); ++lane) {
      sinks_[lane].resize(sizes[lane]);
      const Fragment sink{sinks_[lane].data(), sizes[lane]};
      must(to_.worker.attach(
          {.portal = test_portal, .match_bits = lane},
          {.fragments = {&sink, 1}, .accept_put = true, .remote_offset = true, .handler = this}));
      send(lane);
    }
  }

  void on_event(const Event& event) override {
    wrong += event.type != EventType::unlink && event.status != Errc::ok ? 1 : 0;
    const std::uint64_t lane = event.type == EventType::put ? event.match_bits : event.user_data;
    if (event.type == EventType::put) {
      ++arrived;
      wrong += same_bytes(sinks_[lane], pattern(sizes[lane], event.header_data)) ? 0 : 1;
    } else if (event.type == EventType::ack) {
      ++acknowledged;
      if (goes_on) send(lane);
    }
  }

  bool goes_on = true;
  std::uint64_t sent = 0, arrived = 0, acknowledged = 0, wrong = 0;

 private:
  void send(std::uint64_t lane) {
    sources_[lane] = pattern(sizes[lane], ++sent);
    const Fragment source{sources_[lane].data(), sizes[lane]};
    must(from_.worker.put({.target = to_.id,
                           .portal = test_portal,
                           .match_bits = lane,
                           .fragments = {&source, 1},
                           .header_data = sent,
                           .ack = true,
                           .handler = this,
                           .user_data = lane}));
  }

  static constexpr std::array<std::size_t, 5> sizes{8, 100, 3000, 40'000, 300'000};
  OfiNode &from_, &to_;
  std::array<Bytes, sizes.size()> sources_, sinks_;
};

TEST_CASE("taking memory back from a peer that stands still costs the other peers nothing") {
  Bytes data(1 << 20);
  const Fragment all{data.data(), data.size()};
  Events results;
  OfiNode server{1}, frozen{2}, healthy{3};
  Stream out{server, healthy}, in{healthy, server};
  accept_all(frozen);
  out.start();
  in.start();
  for (std::uint64_t round = 1; round <= 2; ++round) {
    REQUIRE(put_and_wait(server, frozen, {}) == Errc::ok);
    const auto offered = results.released();
    const auto id = must(server.worker.put(
        {.target = frozen.id, .portal = test_portal, .fragments = {&all, 1}, .handler = &results}));
    server.worker.progress();
    server.worker.cancel(id);
    drive_until({&server.worker, &healthy.worker}, [&] { return results.released() > offered; });
    drive_until({&server.worker, &healthy.worker, &frozen.worker},
                [&] { return frozen.counter("connections_closed") == round; });
    CHECK(server.counter("fabric_reopenings") == round);
  }
  out.goes_on = in.goes_on = false;
  drive_until({&server.worker, &healthy.worker}, [&] {
    return out.wrong + in.wrong != 0 || out.acknowledged + in.acknowledged == out.sent + in.sent;
  });
  CHECK(results.count(Errc::cancelled) == 2);
  CHECK(out.wrong + in.wrong == 0);
  CHECK(out.arrived == out.sent);
  CHECK(in.arrived == in.sent);
  CHECK(healthy.counter("connections_closed") == 0);
  server.node->stop();
  healthy.node->stop();
}

TEST_CASE("clients that do not listen share their server's address, each under its own name") {
  Events arrivals;
  OfiNode server{1}, one{1, {{"accept", "none"}}}, other{1, {{"accept", "none"}}};
  must(server.worker.attach({.portal = test_portal}, {.accept_put = true, .handler = &arrivals}));
  REQUIRE(put_and_wait(one, server, {}) == Errc::ok);
  REQUIRE(put_and_wait(other, server, {}) == Errc::ok);
  CHECK((arrivals[0].source.pid & arrivals[1].source.pid & user_pid_flag) != 0);
  CHECK(arrivals[0].source != arrivals[1].source);
}

}  // namespace
}  // namespace ulnet::test
