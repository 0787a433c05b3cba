#include "lnd_tcp/protocol/handshake.hpp"

#include "tests/lnd_tcp/support.hpp"

namespace ulnet::tcp::test {
namespace {

const Nid caller = nid("10.0.0.1@tcp"), callee = nid("10.0.0.2@tcp");
const Bytes request_v1 = from_hex("00 71 ce ac 01000000 0200000a00000200");
const Bytes hello_v3 = from_hex(
    "63697245 03000000 0100000a00000200 0200000a00000200 39300000 00000000"
    "0700000000000000 0000000000000000 01000000 00000000");

Hello offer_of(ConnectionType type, std::uint32_t version = 3) {
  return {version, {caller}, {callee, 0}, 7, 0, type};
}

Bytes with_word(Bytes bytes, std::size_t offset, std::uint32_t value) {
  store<le32>(bytes, value, offset);
  return bytes;
}

// Gives a handshake what it asks for, `step` bytes at most at a time. Returns what it left.
template <class Handshake>
Result<std::size_t> feed_all(Handshake& handshake, std::span<const std::byte> bytes,
                             std::size_t step = 1000) {
  while (handshake.wanted() != 0 && !bytes.empty()) {
    const auto size = std::min({step, handshake.wanted(), bytes.size()});
    if (auto fed = handshake.feed(bytes.first(size)); !fed) return fed.error();
    bytes = bytes.subspan(size);
  }
  return bytes.size();
}

PassiveHandshake listener_of(const Nid& served) {
  return PassiveHandshake{[served](const Nid& asked) {
    return asked == served ? std::optional<std::uint64_t>{99} : std::nullopt;
  }};
}

TEST_CASE("a caller opens with the acceptor request and its HELLO") {
  CHECK(ActiveHandshake{offer_of(ConnectionType::control), {callee}}.opening() ==
        request_v1 + hello_v3);
}

TEST_CASE("a listener takes an offer split anywhere, and leaves the frames behind it") {
  const std::uint32_t version = GENERATE(2, 3, 4);
  const Bytes stream =
      ActiveHandshake{offer_of(ConnectionType::bulk_in, version), {callee}}.opening() + pattern(30);
  for (std::size_t step = 1; step <= stream.size(); ++step) {
    auto listener = listener_of(callee);
    REQUIRE(*feed_all(listener, stream, step) == 30);
    REQUIRE(encoded(listener.offer()) == encoded(offer_of(ConnectionType::bulk_in, version)));
  }
}

TEST_CASE("an IPv6 handshake uses the large forms") {
  const Nid from = nid("fd00::1@tcp1"), to = nid("fd00::2@tcp1");
  const Hello offer{default_version(from), {from}, {to, 0}, 7, 0, ConnectionType::control};
  const Bytes opening = ActiveHandshake{offer, {to}}.opening();
  CHECK(opening.size() == 28 + 80);
  auto listener = listener_of(to);
  REQUIRE(feed_all(listener, opening));
  CHECK(listener.offer().source.nid == from);

  auto another = listener_of(to);
  CHECK(feed_all(another, encoded(AcceptorRequest{2, to}) + hello_v3).code() ==
        Errc::not_supported);
}

TEST_CASE("a big-endian caller is understood, NIDs included") {
  auto listener = listener_of(callee);
  REQUIRE(feed_all(listener, from_hex("acce7100 00000001 000200000a000002"
                                      "45726963 00000003 000200000a000001 000200000a000002"
                                      "00003039 00000000 0000000000000007 0000000000000000"
                                      "00000001 00000001 0a000001")));
  CHECK(listener.offer().swapped);
  CHECK(encoded(listener.offer()) == hello_v3);
}

TEST_CASE("addresses after a HELLO are skipped, within limits") {
  auto listener = listener_of(callee);
  SECTION("sixteen") {
    const Bytes addresses(64, std::byte{1});
    CHECK(*feed_all(listener, request_v1 + with_word(hello_v3, 52, 16) + addresses + Bytes(5)) ==
          5);
  }
  SECTION("seventeen") {
    CHECK_FALSE(feed_all(listener, request_v1 + with_word(hello_v3, 52, 17)));
  }
  SECTION("a zero") {
    CHECK_FALSE(feed_all(listener, request_v1 + with_word(hello_v3, 52, 1) + Bytes(4)));
  }
  SECTION("none follow in version 4") {
    const Bytes hello = with_word(encoded(offer_of(ConnectionType::control, 4)), 76, 3);
    CHECK(*feed_all(listener, request_v1 + hello + Bytes(12)) == 12);
  }
}

TEST_CASE("a listener answers a version that it does not know with its own") {
  auto listener = listener_of(callee);
  SECTION("of the HELLO") {
    const auto result = feed_all(listener, request_v1 + with_word(hello_v3, 4, 9));
    CHECK_THAT(result.error().message(), Contains("version 9"));
    CHECK(listener.farewell() == encoded(Hello{3, {callee}, {callee, 0}, 99}));
  }
  SECTION("of the acceptor request") {
    CHECK_FALSE(feed_all(listener, GENERATE(with_word(request_v1, 4, 3), hello_v3)));
    CHECK(listener.farewell() == from_hex("0071ceac 01000000 0000000000000000"));
  }
}

TEST_CASE("a listener hangs up on what it cannot answer") {
  auto listener = listener_of(callee);
  CHECK_FALSE(feed_all(listener, GENERATE(pattern(80), with_word(request_v1, 0, version1_magic),
                                          encoded(AcceptorRequest{1, nid("10.0.0.2@tcp1")}),
                                          request_v1 + with_word(hello_v3, 0, 0x1234),
                                          request_v1 + with_word(hello_v3, 12, ~0U),
                                          request_v1 + with_word(hello_v3, 48, 4),
                                          request_v1 + with_word(hello_v3, 48, ~0U))));
  CHECK(listener.farewell().empty());
}

TEST_CASE("a caller checks the answer") {
  ActiveHandshake dial{offer_of(ConnectionType::bulk_in), {callee}};
  Hello answer{3, {callee}, {caller, 0}, 99, 0, ConnectionType::bulk_out};
  const auto why = [&](const Bytes& bytes) { return feed_all(dial, bytes).error().message(); };
  SECTION("the inverse type is right") {
    CHECK(*feed_all(dial, encoded(answer) + Bytes(24), 1) == 24);
  }
  SECTION("a refusal is read in its own version") {
    answer.version = 4;
    answer.type = ConnectionType::none;
    REQUIRE(*feed_all(dial, encoded(answer)) == 0);
    CHECK(dial.answer().version == 4);
  }
  SECTION("an echo of the type is wrong") {
    answer.type = ConnectionType::bulk_in;
    CHECK_THAT(why(encoded(answer)), Contains("type 2"));
  }
  SECTION("another node is wrong") {
    answer.source.nid = nid("10.0.0.9");
    CHECK_THAT(why(encoded(answer)), Contains("wrong NID") && Contains("10.0.0.9@tcp"));
  }
  SECTION("version 1 is named") {
    CHECK_THAT(why(from_hex("ed0dbcee 01000000")), Contains("version 1"));
  }
}

TEST_CASE("a caller is believed only as far as its address and port go") {
  Hello offer = offer_of(ConnectionType::control);
  const Nid elsewhere = nid("10.0.0.7");
  CHECK(*identify(offer, {caller, 1023}) == ProcessId{caller});
  CHECK(*identify(offer, {elsewhere, 40000}) == ProcessId{elsewhere, user_pid_flag | 40000});
  CHECK(*identify(offer, {caller, 40000, true}) == ProcessId{caller});
  CHECK_THAT(identify(offer, {elsewhere, 1023}).error().message(), Contains("check_address=0"));
  CHECK(*identify(offer, {elsewhere, 1023, false, false}) == ProcessId{caller});
  CHECK_FALSE(identify(offer, {nid("10.0.0.1@tcp1"), 1023, false, false}));
  offer.source.pid = user_pid_flag | 5;
  CHECK(*identify(offer, {caller, 40000, true}) == ProcessId{caller, user_pid_flag | 40000});
  CHECK(*identify(offer, {caller, 1023}) == ProcessId{caller, user_pid_flag | 5});
}

TEST_CASE("by default a privileged caller may dial from another address of its subnet") {
  const Hello offer = offer_of(ConnectionType::control);
  CHECK(*identify(offer, {nid("10.0.0.200"), 1023, false, true, 24}) == ProcessId{caller});
  CHECK_THAT(identify(offer, {nid("10.0.0.200"), 1023, false, true, 25}).error().message(),
             Contains("check_address=high_ports"));
  const auto checks = [](const TunableValues& values) {
    const Settings settings = settings_with(values);
    return std::tuple{settings.check_address_on_high_port, settings.check_address_on_low_port,
                      settings.lenient_on_low_port};
  };
  CHECK(checks({}) == std::tuple{true, true, true});
  CHECK(checks({{"check_address", "1"}}) == std::tuple{true, true, false});
  CHECK(checks({{"check_address", "high_ports"}}) == std::tuple{true, false, false});
  CHECK(checks({{"check_address", "0"}}) == std::tuple{false, false, false});
}

TEST_CASE("settings follow the port and the link speed") {
  CHECK(settings_with().accept == AcceptPolicy::secure);
  CHECK(settings_with({{"accept_port", "5988"}}).accept == AcceptPolicy::all);
  CHECK(settings_with({{"accept_port", "5988"}}).accept_port_bulk == 5988);
  CHECK(settings_with({{"accept_port", "5988"}, {"accept", "secure"}}).accept ==
        AcceptPolicy::secure);
  for (const auto& [gigabits, count] : std::map<unsigned, unsigned>{
           {0, 1}, {1, 1}, {3, 1}, {10, 2}, {25, 3}, {50, 3}, {100, 4}, {200, 4}, {400, 5}}) {
    CHECK(connections_for_speed(gigabits * 1000) == count);
  }
}

}  // namespace
}  // namespace ulnet::tcp::test
