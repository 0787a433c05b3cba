// A PUT is placed at most once, however its copies come.
#include <map>
#include <random>

#include "lnet/target/sequence_runs.hpp"
#include "lnet/wire/handle.hpp"
#include "tests/lnet/scenario.hpp"
#include "tests/lnet/wired_node.hpp"

namespace ulnet::sim {
namespace {

struct LostAck : Scenario {
  // Returns once the PUT is placed, and its ACK cannot come.
  const Transfer& put_and_cut() {
    send(a, b, 4);
    const Transfer& put = traffic.start(a, b);
    REQUIRE(world.run_until([&] { return !put.arrivals.empty(); }, 1s));
    fabric.set_cable(put.arrivals[0].target.nid, Cable::silent);
    return put;
  }

  Host& a = add({"10.0.0.1@tcp", "10.0.1.1@tcp1"});
  Host& b = add({"10.0.0.2@tcp", "10.0.1.2@tcp1"}, {.nids = {}, .workers = 3});
};

TEST_CASE_METHOD(LostAck, "a PUT whose ACK is lost succeeds, and is placed once") {
  const Transfer& put = put_and_cut();
  world.run_for(3s);
  CHECK(put.arrivals.size() == 1);
  CHECK(put.status() == Errc::ok);
  CHECK(b.counter("recognised_copies") == 1);
}

TEST_CASE_METHOD(LostAck, "a PUT that may have been placed is not given to a restarted target") {
  const Transfer& put = put_and_cut();
  b.stop();
  b.start();
  test::Events arrivals;
  expect(b.node().worker().attach({.portal = Traffic::portal, .ignore_bits = ~0ULL},
                                  {.accept_put = true, .truncate = true, .handler = &arrivals}));
  world.run_for(3s);
  CHECK(arrivals.size() == 0);
  CHECK(put.status() == Errc::connection_lost);
  cluster.stop_all();
}

TEST_CASE_METHOD(LostAck, "a GET from a one-time buffer survives the loss of its REPLY") {
  const auto cable = GENERATE(Cable::whole, Cable::silent, Cable::unplugged);
  const auto cut_after = GENERATE(20us, 60us, 100us, 140us);
  send(a, b, 4);
  std::array<std::array<char, 4000>, 8> sources{}, sinks{};
  test::Events served, results;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    sources[i].fill(static_cast<char>('a' + i));
    const Fragment source{sources[i].data(), sources[i].size()},
        sink{sinks[i].data(), sinks[i].size()};
    expect(b.node().worker(i % 3).attach(
        {.portal = 20, .match_bits = i},
        {.fragments = {&source, 1}, .accept_get = true, .threshold = 1, .handler = &served}));
    expect(a.node().worker().get({.target = {b.nid()},
                                  .portal = 20,
                                  .match_bits = i,
                                  .fragments = {&sink, 1},
                                  .handler = &results}));
  }
  world.run_for(cut_after);
  fabric.set_cable(b.nid(1), cable);
  world.run_for(cable == Cable::whole ? 100ms : 6s);
  CHECK(results.count(Errc::ok) == 8);
  CHECK(served.size() == 8);
  CHECK(served.count(Errc::ok) == 8);
  CHECK(sinks == sources);
  cluster.stop_all();
}

// Copies as a kernel router makes them: the same header again.
struct Copies : test::WiredNode {
  ~Copies() { node->stop(); }

  void attach(MemoryDescriptor descriptor) {
    descriptor.fragments = {&fragment, 1};
    descriptor.accept_put = true;
    descriptor.handler = &events;
    test::must(node->worker().attach({.portal = 9}, descriptor));
  }
  wire::Header numbered(std::uint64_t number, std::uint64_t more_bits = 0) const {
    namespace bit = wire::handle_bit;
    return {.destination = {own},
            .source = origin,
            .type = wire::MessageType::put,
            .payload_bytes = 8,
            .handle = {bit::from_ulnet | bit::numbered | more_bits | 77,
                       number << wire::sequence_shift},
            .portal = 9};
  }
  void finish(const lnd::Verdict& verdict, Errc status) {
    wire->host->received(*verdict.receive, status);
    settle();
  }
  void deliver(const wire::Header& header) {
    const lnd::Verdict verdict = wire->host->arrived(header, router);
    REQUIRE(verdict.kind == lnd::Verdict::place);
    finish(verdict, Errc::ok);
  }
  std::vector<std::uint32_t> acknowledged() const {
    std::vector<std::uint32_t> lengths;
    for (const auto& header : wire->sent) lengths.push_back(header.length_bytes);
    return lengths;
  }

  const ProcessId origin{nid_of("10.0.7.1@tcp7")}, router{nid_of("10.0.0.2@tcp")};
  std::array<std::byte, 64> room{};
  Fragment fragment{room.data(), room.size()};
};

TEST_CASE_METHOD(Copies, "a copy gets the ACK that its original got, though the buffer is gone") {
  attach({.truncate = true, .max_size_bytes = 5, .threshold = 1});
  deliver(numbered(1));
  deliver(numbered(1));
  CHECK(events.size() == 1);
  CHECK(acknowledged() == std::vector<std::uint32_t>{5, 5});
}

TEST_CASE_METHOD(Copies, "a copy gets no ACK if the sender or the buffer wants none") {
  const bool never_ack = GENERATE(false, true);
  attach({.never_ack = never_ack});
  for (const std::uint64_t number : {3, 1, 3, 2, 1}) {
    deliver(numbered(number, never_ack ? 0 : wire::handle_bit::no_ack));
  }
  CHECK(events.size() == 3);
  CHECK(wire->sent.empty());
}

TEST_CASE_METHOD(Copies,
                 "a copy takes the place that its broken original had in a one-time buffer") {
  attach({.threshold = 1});
  const lnd::Verdict original = wire->host->arrived(numbered(1), router);
  if (GENERATE(false, true)) {
    finish(original, Errc::connection_lost);
    deliver(numbered(1));
  } else {
    const lnd::Verdict copy = wire->host->arrived(numbered(1), {nid_of("10.0.0.3@tcp")});
    REQUIRE(copy.kind == lnd::Verdict::hold);
    finish(original, Errc::connection_lost);
  }
  REQUIRE(events.size() == 1);
  CHECK(events.all[0].status == Errc::ok);
  CHECK(events.all[0].released);
  CHECK(acknowledged() == std::vector<std::uint32_t>{8});
}

TEST_CASE_METHOD(Copies, "a PUT that matched nothing is placed when it comes again") {
  CHECK(wire->host->arrived(numbered(1), router).kind == lnd::Verdict::drop);
  attach({});
  deliver(numbered(1));
  CHECK(events.size() == 1);
}

TEST_CASE_METHOD(Copies, "a request for another NID or instance is refused, and not placed") {
  attach({});
  deliver(numbered(1, wire::addressee_tag(nid_of("10.0.0.9@tcp"))));
  deliver(numbered(
      2, wire::handle_bit::for_instance | wire::addressee_tag(core().runtime.instance + 2)));
  CHECK(events.size() == 0);
  deliver(numbered(3, wire::addressee_tag(own)));
  const auto refused = static_cast<std::uint32_t>(wire::Refusal::wrong_node);
  CHECK(acknowledged() == std::vector<std::uint32_t>{refused, refused, 8});
}

TEST_CASE("runs of sequence numbers hold what a map would") {
  std::mt19937 random{5};
  core::SequenceRuns runs;
  std::map<std::uint64_t, std::uint32_t> model;
  for (int step = 0; step < 5000; ++step) {
    const std::uint64_t number = (1 << 20) - 30 + random() % 60;
    const auto found = model.find(number);
    REQUIRE(runs.find(number) ==
            (found == model.end() ? std::nullopt : std::optional{found->second}));
    if (found == model.end()) {
      runs.add(number, model[number] = random() % 8 == 0 ? 1 : 0, {});
    } else if (random() % 3 == 0) {
      runs.remove(number);
      model.erase(found);
    }
  }
  CHECK(runs.size() < model.size());
}

}  // namespace
}  // namespace ulnet::sim
