#include <catch2/catch.hpp>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/lnd/admission.hpp>
#include <ulnet/lnd/spread.hpp>

namespace ulnet::lnd {
namespace {

using Catch::Contains;
using Kinds = std::vector<Spread::News::Kind>;

Nid nid(std::string_view text) { return *Nid::parse(text); }

// Every peer's home is worker 1.
struct ThreeWorkers final : InterfaceHost {
  unsigned worker_count() const override { return 3; }
  unsigned worker_of(const ProcessId& /*peer*/) const override { return 1; }
  void wake(unsigned worker) override { woken.push_back(worker); }
  void link_changed(bool /*up*/) override {}
  void log(LogLevel /*level*/, std::string_view /*text*/) override {}

  Kinds news_of(unsigned worker) {
    Kinds kinds;
    for (const auto& each : spread.news(worker).take()) kinds.push_back(each.kind);
    return kinds;
  }

  std::vector<unsigned> woken;
  Spread spread{*this};
  const ProcessId peer{nid("10.0.0.2")};
};

TEST_CASE("admission counts the connections of an interface and of each address") {
  const Tunable declared[] = {allow_nids_tunable, max_handshakes_tunable, max_connections_tunable,
                              max_connections_per_address_tunable("2")};
  Admission admission{*AdmissionLimits::from(*Tunables::resolve(
      declared, {{"max_connections", "3"}, {"allow_nids", "10.0.0.[1-3]@tcp"}}))};
  const auto admit = [&](std::string_view text) { return admission.admit(nid(text), nid(text)); };

  CHECK(admit("10.0.0.4").code() == Errc::permission_denied);
  auto first = *admit("10.0.0.1");
  const auto second = *admit("10.0.0.1");
  CHECK_THAT(admit("10.0.0.1").error().message(), Contains("max_connections_per_address (2)"));
  const auto third = *admit("10.0.0.2");
  CHECK_THAT(admit("10.0.0.3").error().message(), Contains("max_connections (3)"));
  first.reset();
  CHECK(admit("10.0.0.1"));
}

TEST_CASE("a stall is reported after a second and a half, and then each second") {
  StallTimer timer;
  std::vector<unsigned> reports;
  for (unsigned check = 0; check < 16; ++check) {
    if (timer.check()) reports.push_back(250 * check);
  }
  CHECK(reports == std::vector<unsigned>{1500, 2500, 3500});
}

TEST_CASE("each kind of a peer's connections goes round the workers, from its home") {
  ThreeWorkers node;
  std::vector<std::shared_ptr<Placement>> placed;
  for (const unsigned worker : {1, 2, 0, 1}) {
    CHECK(placed.emplace_back(node.spread.place(node.peer, 7))->worker() == worker);
  }
  CHECK(node.spread.place(node.peer, 8)->worker() == 1);
  CHECK(node.spread.place(node.peer, 7, true)->worker() == 1);
  CHECK(node.spread.place({nid("10.0.0.3")}, 7)->worker() == 1);
  CHECK(node.woken.empty());

  placed[2].reset();
  CHECK(node.news_of(1) == Kinds{Spread::News::left});
  CHECK(node.spread.place(node.peer, 7)->worker() == 0);
}

TEST_CASE("closing a peer reaches the workers that have it, and spares a later connection") {
  ThreeWorkers node;
  const auto at_home = node.spread.place(node.peer, 0);
  auto away = node.spread.place(node.peer, 0);
  node.spread.probe(node.peer);
  node.spread.close(node.peer, {Errc::timed_out, Health::network_timeout, "silence"});
  CHECK(node.news_of(0).empty());
  CHECK(node.news_of(1) == Kinds{Spread::News::close});
  CHECK(node.news_of(2) == Kinds{Spread::News::probe, Spread::News::close});
  CHECK(node.woken == std::vector<unsigned>{2, 1, 2});
  REQUIRE(away->closing() != nullptr);
  CHECK(away->closing()->why == "silence");
  CHECK(node.spread.place(node.peer, 0)->closing() == nullptr);

  CHECK(node.spread.is_spread(node.peer));
  away.reset();
  CHECK_FALSE(node.spread.is_spread(node.peer));
  CHECK(node.news_of(1) == Kinds{Spread::News::closed});
}

TEST_CASE("the host's addresses include all of the loopback subnet") {
  const auto all = host_addresses();
  REQUIRE(all);
  CHECK(std::ranges::count_if(
            *all, [](const auto& each) { return each.is(nid("127.9.8.7@tcp3")); }) != 0);
  for (const auto* text : {"192.0.2.1@tcp1", "fd00::1@tcp1"}) {
    const auto address = socket_address(nid(text), 988);
    CHECK(*nid_of(reinterpret_cast<const sockaddr&>(address), nid(text).net()) == nid(text));
  }
}

}  // namespace
}  // namespace ulnet::lnd
