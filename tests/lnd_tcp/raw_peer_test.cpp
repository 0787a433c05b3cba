// A node meets peers that misbehave.
#include <future>

#include "lnet/wire/ping_buffer.hpp"
#include "tests/lnd_tcp/sockets.hpp"
#include "tests/support/lowered_limit.hpp"

namespace ulnet::tcp::test {
namespace {

// A node that serves, and an honest client of it, on threads of their own.
struct Served {
  explicit Served(const std::string& engine, TunableValues values = {})
      : server{loopback_nid(1), (values.emplace("engine", engine), values), true} {
    server.serve();
  }
  void check_still_serving() { CHECK(round_trip(client, {server.own}, {&client}) == Errc::ok); }
  RawSocket call(const Bytes& bytes) {
    RawSocket raw = RawSocket::connect(stranger, server.own);
    raw.write(bytes);
    return raw;
  }
  void await_log(std::string_view text) {
    run_until({}, [&] { return server.logged(text); });
  }

  TestNode server;
  TestNode client{loopback_nid(2), {}};
  Nid stranger = loopback_nid(3);
};

TEST_CASE("a malformed header costs only its sender the connection") {
  Served net{GENERATE(from_range(usable_engines()))};
  net.check_still_serving();
  wire::Header header = put_header(net.stranger, net.server.own, 0);
  header.type = wire::MessageType{7};
  RawSocket raw = net.call(opening(net.stranger, net.server.own));
  REQUIRE(decode_hello(raw.read(56))->type == ConnectionType::control);
  raw.write(frame_of(header, {}));
  CHECK(raw.read_to_end().empty());
  net.await_log(to_string(net.stranger) + ": it sent an LNet header with an unknown type");
  CHECK(net.server.counter("protocol_errors") == 1);
  net.check_still_serving();
}

TEST_CASE(
    "a frame in the same segment as the handshake is delivered, and its cookie acknowledged") {
  Served net{GENERATE(from_range(usable_engines()))};
  RawSocket raw = net.call(
      opening(net.stranger, net.server.own) +
      frame_of(put_header(net.stranger, net.server.own, 500), pattern(500), {.request_cookie = 2}));
  raw.read(56);
  CHECK(raw.read(24) == encoded(FrameHeader{noop_frame, 0, 0, 2}));
  run_until({}, [&] { return !net.server.events_of(EventType::put).empty(); });
  CHECK(Bytes(net.server.memory.begin(), net.server.memory.begin() + 500) == pattern(500));
}

TEST_CASE("a caller that is turned away is logged with the cause") {
  Served net{"auto"};
  SECTION("a wrong version") {
    const Bytes answer = net.call(opening(net.stranger, net.server.own, 9)).read_to_end();
    CHECK(decode_hello(answer)->type == ConnectionType::none);
    net.await_log("version 9");
  }
  SECTION("a NID that is not its address") {
    CHECK(net.call(opening(net.client.own, net.server.own)).read_to_end().empty());
    net.await_log("not its address");
  }
  SECTION("another protocol") {
    CHECK(net.call(pattern(100)).read_to_end().empty());
    net.await_log("does not speak LNet");
  }
  CHECK(net.server.counter("handshakes_failed") >= 1);
  net.check_still_serving();
}

TEST_CASE("a silent caller is turned away after accept_timeout") {
  Served net{"auto", {{"accept_timeout", "1"}}};
  CHECK(net.call({}).read_to_end().empty());
  net.await_log("accept_timeout");
  CHECK(net.server.counter("handshakes_failed") >= 1);
  net.check_still_serving();
}

TEST_CASE("a caller that hangs up in the handshake is counted, and no warning") {
  Served net{"auto"};
  net.call(encoded(AcceptorRequest{1, net.server.own}));
  run_until({}, [&] { return net.server.counter("handshakes_failed") == 1; });
  net.check_still_serving();
  CHECK_FALSE(net.server.logged("refused"));
}

TEST_CASE("silent callers cannot keep an honest one out") {
  Served net{"auto", {{"max_handshakes", "4"}, {"accept_timeout", "3600"}}};
  std::vector<RawSocket> silent;
  silent.reserve(20);
  for (int i = 0; i < 20; ++i) silent.push_back(net.call({}));
  for (int i = 0; i < 16; ++i) CHECK(silent[i].read_to_end().empty());
  net.check_still_serving();
}

TEST_CASE("a flood from one address pushes out only its own callers") {
  Served net{"auto", {{"max_handshakes", "4"}, {"accept_timeout", "3600"}}};
  RawSocket slow = RawSocket::connect(loopback_nid(4), net.server.own);
  std::deque<RawSocket> flood;
  for (int i = 0; i < 20; ++i) flood.push_back(net.call({}));
  for (int i = 0; i < 17; ++i) CHECK(flood[i].read_to_end().empty());
  slow.write(opening(loopback_nid(4), net.server.own));
  CHECK(decode_hello(slow.read(56))->type == ConnectionType::control);
}

TEST_CASE("an address has only so many connections, and gets its places back") {
  Served net{"auto", {{"max_connections_per_address", "3"}}};
  const Bytes anonymous =
      encoded(AcceptorRequest{1, net.server.own}) +
      encoded(Hello{3, {net.stranger, user_pid_flag}, {net.server.own, 0}, 1, 0, {}});
  std::deque<RawSocket> open;
  for (int i = 0; i < 3; ++i) REQUIRE(open.emplace_back(net.call(anonymous)).read(56).size() == 56);
  CHECK(net.call(anonymous).read(56).empty());
  net.await_log("max_connections_per_address (3)");
  net.check_still_serving();
  open.pop_front();
  run_until({}, [&] { return net.call(anonymous).read(56).size() == 56; });
}

TEST_CASE("a NID outside allow_nids is neither admitted nor dialled") {
  const std::string first = to_string(loopback_nid(1));
  Served net{"auto", {{"allow_nids", "o2ib " + first.substr(0, first.rfind('.')) + ".[1-2]@tcp"}}};
  net.check_still_serving();
  CHECK(net.call(opening(net.stranger, net.server.own)).read_to_end().empty());
  net.await_log(to_string(net.stranger) + " is not in allow_nids");
  const auto reply = net.server.node->ping({net.stranger}, {.timeout = patience});
  CHECK(reply.code() == Errc::permission_denied);
  CHECK_THAT(reply.error().message(), Contains("allow_nids"));
  CHECK_THAT(TestNode{}.add(loopback_nid(5), {{"allow_nids", "1.2.[9-1].4"}}).error().message(),
             Contains("allow_nids") && Contains("9-1"));
}

TEST_CASE("a node without descriptors serves its peers, does not spin, and recovers") {
  Served net{"auto"};
  net.check_still_serving();
  run_until({&net.client}, [&] { return net.server.counter("connections") == 3; });
  RawSocket late = RawSocket::unconnected(net.stranger);
  {
    const ulnet::test::LoweredLimit files{RLIMIT_NOFILE, 3};
    const auto start = std::chrono::steady_clock::now();
    late.connect_to(net.server.own);
    net.await_log("see ulimit -n");
    net.check_still_serving();
    poll(nullptr, 0, 50);
    const std::lock_guard lock{net.server.mutex};
    CHECK(std::ranges::count(net.server.log_text, '\n') <=
          3 + (std::chrono::steady_clock::now() - start) / 100ms);
  }
  late.write(opening(net.stranger, net.server.own));
  CHECK(late.read(56).size() == 56);

  RawSocket last = RawSocket::unconnected(loopback_nid(4));
  std::deque<UniqueFd> taken;
  while (taken.emplace_back(dup(STDERR_FILENO)).get() < 120) REQUIRE(taken.back());
  const ulnet::test::LoweredLimit files{RLIMIT_NOFILE, 128};
  last.connect_to(net.server.own);
  net.await_log("descriptors are running out");
}

// A node asks this before it sends anything else.
void answer_ping(RawSocket& raw) {
  const Bytes frame = raw.read(headers_bytes(3));
  wire::Header ping;
  REQUIRE(wire::decode_header4(std::span{frame}.last<wire::header4_bytes>(), ping) == Errc::ok);
  const Bytes buffer = wire::encode_ping_buffer({.entries = {{ping.destination.nid}}});
  raw.write(frame_of({.destination = ping.source,
                      .source = ping.destination,
                      .type = wire::MessageType::reply,
                      .payload_bytes = static_cast<std::uint32_t>(buffer.size()),
                      .handle = ping.handle},
                     buffer));
}

TEST_CASE("a peer that dies ends each pending operation once") {
  TestNode node{loopback_nid(1),
                {{"engine", GENERATE(from_range(usable_engines()))}, {"typed_conns", "0"}},
                true};
  const Nid doomed = loopback_nid(3);
  RawSocket listener = RawSocket::listen(doomed);
  // Some leave and wait for their ACKs, one is half sent, and the others are queued.
  constexpr std::size_t count = 40;
  for (std::size_t i = 0; i < count; ++i) node.put({doomed}, i < 5 ? 8 : max_message_bytes, i);
  RawSocket raw = listener.accept();
  raw.read(16 + 56);
  raw.write(encoded(Hello{3, {doomed}, {node.own, 0}, 1, 0, ConnectionType::control}));
  answer_ping(raw);
  raw.read(100000);
  listener.close();
  raw.close();

  run_until({}, [&] { return node.events_of(EventType::ack).size() >= count; });
  TestNode other{loopback_nid(2), {}};
  node.serve();
  CHECK(round_trip(other, {node.own}, {&other}) == Errc::ok);
  std::vector<int> results(count);
  for (const Event& event : node.events_of(EventType::ack)) {
    CHECK((event.status == Errc::connection_lost || event.status == Errc::connection_refused));
    ++results.at(event.user_data);
  }
  CHECK(results == std::vector<int>(count, 1));
}

TEST_CASE("a dial that fails says why") {
  const Nid own = loopback_nid(1), target = loopback_nid(3);
  // Pings a listener that gives each caller this answer, or none.
  const auto ping = [&](const std::optional<Bytes>& answer) {
    TestNode node{own, {{"sock_timeout", answer ? "50" : "1"}}, true};
    RawSocket listener = RawSocket::listen(target);
    auto reply = std::async([&] { return node.node->ping({target}, {.timeout = patience}); });
    while (reply.wait_for(1ms) != std::future_status::ready) {
      if (!answer || !listener.readable()) continue;
      RawSocket raw = listener.accept();
      raw.read(16 + 56);
      raw.write(*answer);
    }
    return reply.get().error();
  };
  Error error;
  SECTION("refused") {
    error = TestNode{own, {}, true}.node->ping({target}, {.timeout = patience}).error();
    CHECK(error.code == Errc::connection_refused);
    CHECK_THAT(error.message(), Contains("nothing listens on port 15988"));
  }
  SECTION("timeout") {
    error = ping(std::nullopt);
    CHECK(error.code == Errc::timed_out);
    CHECK_THAT(error.message(), Contains("sent no HELLO"));
  }
  SECTION("hung up") {
    error = ping(Bytes{});
    CHECK(error.code == Errc::connection_lost);
    CHECK_THAT(error.message(), Contains("hung up in the handshake") && Contains("source port"));
  }
  SECTION("wrong NID") {
    error = ping(encoded(Hello{3, {loopback_nid(4)}, {own, 0}, 1, 0, ConnectionType::control}));
    CHECK(error.code == Errc::protocol_error);
    CHECK_THAT(error.message(), Contains("wrong NID") && Contains(to_string(loopback_nid(4))));
  }
  SECTION("wrong version") {
    error = ping(encoded(Hello{7, {target}, {own, 0}, 1}));
    CHECK(error.code == Errc::protocol_error);
    CHECK_THAT(error.message(), Contains("version 7"));
  }
  CHECK_THAT(error.message(), Contains(to_string(target)));
}

}  // namespace
}  // namespace ulnet::tcp::test
