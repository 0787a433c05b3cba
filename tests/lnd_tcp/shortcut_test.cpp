// Peers in one network namespace move to shared memory, and nobody else gets in that way.
#include <ulnet/control/control.hpp>

#include "lnd_shm/system/segment.hpp"
#include "lnd_shm/system/socket.hpp"
#include "tests/lnd_tcp/authority.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::tcp::test {
namespace {

TunableValues sharing(TunableValues values = {}) {
  values.emplace("shared_memory", "1");
  return values;
}

TunableValues sharing_with_tls() {
  static const Authority authority;
  static const TunableValues files =
      authority.issue("node", "URI:lnet:127.0.0.0/8@tcp,URI:lnet:127.0.0.0/8@tcp1");
  return sharing(files);
}

void move_to_shared_memory(TestNode& client, TestNode& server) {
  run_until({}, [&] {
    REQUIRE(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
    return client.counter("shm_messages_received") != 0 &&
           server.counter("shm_messages_received") != 0;
  });
}

Bytes signal_frame(Signal signal, std::uint64_t argument = 0) {
  return encoded(FrameHeader{noop_frame, 0, argument << 8 | static_cast<std::uint64_t>(signal), 0});
}

// Skips LNet frames. Returns the signal's cookie.
std::uint64_t next_signal(RawSocket& raw) {
  for (;;) {
    const FrameHeader frame = decode_frame_header(raw.read(frame_header_bytes), false);
    if (frame.type == noop_frame && frame.request_cookie != 0) return frame.request_cookie;
    if (frame.type == noop_frame) continue;
    const Bytes lnet = raw.read(wire::header4_bytes);
    wire::Header header;
    REQUIRE(wire::decode_header4(std::span{lnet}.first<wire::header4_bytes>(), header) == Errc::ok);
    raw.read(header.payload_bytes);
  }
}

std::string unix_name(std::uint64_t name) { return fmt::format("tcp/{:014x}", name); }

// Takes the node's dial, and answers it as a ulnet node or as a kernel does.
RawSocket answer_dial(TestNode& client, const Nid& server, bool is_ulnet) {
  RawSocket listener = RawSocket::listen(server);
  client.put({server});
  RawSocket raw = listener.accept();
  raw.read(16);
  const Hello offer = *decode_hello(raw.read(56));
  raw.write(encoded(Hello{3,
                          {server},
                          offer.source,
                          1,
                          is_ulnet ? accepts_signals : offer.destination_incarnation,
                          inverse(offer.type)}));
  return raw;
}

TEST_CASE("peers of one host move to shared memory, under the names that TCP gave them") {
  static const auto engines = usable_engines();
  const std::string engine = GENERATE(from_range(engines));
  const std::string kind = GENERATE("plain", "tls", "anonymous");
  CAPTURE(engine, kind);
  TunableValues values = kind == "tls" ? sharing_with_tls() : sharing();
  values["engine"] = engine;
  TestNode server{loopback_nid(1), values};
  if (kind == "anonymous") values["accept"] = "none";
  TestNode client{loopback_nid(kind == "anonymous" ? 1 : 2), values};
  server.serve();
  move_to_shared_memory(client, server);

  const auto frames = client.counter("frames_sent") + server.counter("frames_sent");
  std::ranges::copy(pattern(max_message_bytes), client.memory.begin());
  CHECK(round_trip(client, {server.own}, {&client, &server}, max_message_bytes) == Errc::ok);
  CHECK((server.memory == client.memory));
  CHECK(client.counter("frames_sent") + server.counter("frames_sent") == frames);
  const auto puts = server.events_of(EventType::put);
  CHECK(puts.back().source == puts.front().source);
  CHECK(is_user_process(puts.back().source) == (kind == "anonymous"));

  client.node.reset();
  run_until({&server},
            [&] { return server.counter("shm_connections") + server.counter("connections") == 0; });
}

TEST_CASE("either end can keep to TCP") {
  const bool client_shares = GENERATE(true, false);
  TestNode server{loopback_nid(1), client_shares ? TunableValues{} : sharing()},
      client{loopback_nid(2), client_shares ? sharing() : TunableValues{}};
  server.serve();
  for (int i = 0; i < 10; ++i)
    REQUIRE(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
  CHECK(client.counter("shm_connections") + server.counter("shm_connections") == 0);
  CHECK(client.counter("shm_fallbacks") + server.counter("shm_fallbacks") == 0);
}

TEST_CASE("small messages keep their order across the move, and outlive their sender") {
  TestNode server{loopback_nid(1), sharing()};
  server.serve();
  TestNode client{loopback_nid(2), sharing()};
  // Otherwise the messages would wait in the core until the move is over.
  REQUIRE(control::Control::of(*client.node).set_settings({.discovery = 0}));
  std::vector<std::uint64_t> sent, arrived;
  const auto send_next = [&] {
    const Errc status = client.node->worker().inject(
        {.target = {server.own}, .portal = test_portal, .header_data = sent.size()});
    if (status == Errc::ok) sent.push_back(sent.size());
    client.node->worker().progress();
  };
  const bool client_stops = GENERATE(true, false);
  run_until({}, [&] {
    for (int i = 0; i < 3; ++i) send_next();
    if (client.counter("shm_messages_sent") != 0) return true;
    server.node->worker().progress();
    return false;
  });
  REQUIRE(client.counter("frames_sent") != 0);
  if (client_stops) client.node.reset();
  run_until({&server}, [&] { return server.events_of(EventType::put).size() >= sent.size(); });
  for (const Event& event : server.events_of(EventType::put)) arrived.push_back(event.header_data);
  CHECK(arrived == sent);
  CHECK(server.counter("shm_messages_received") != 0);
}

TEST_CASE("a kernel on this host is offered nothing") {
  TestNode client{loopback_nid(2), sharing({{"typed_conns", "0"}}), true};
  RawSocket kernel = answer_dial(client, loopback_nid(1), false);
  // An offer would pass the first message.
  CHECK(decode_frame_header(kernel.read(frame_header_bytes), false).type == lnet_frame);
}

TEST_CASE("a process that connects to the offered name cannot pose as the server") {
  TestNode client{loopback_nid(2), sharing({{"typed_conns", "0"}}), true};
  RawSocket server = answer_dial(client, loopback_nid(1), true);
  const std::uint64_t offer = next_signal(server);
  REQUIRE(kind_of_signal(offer) == Signal::offer);
  const std::uint64_t name = argument_of_signal(offer), squatters = name ^ 1, servers = name ^ 2;
  const auto connect = [&](std::uint64_t own) {
    UniqueFd socket = *shm::connect_as(unix_name(own), unix_name(name));
    REQUIRE(shm::Segment::make_and_send(socket.get()));
    return socket;
  };
  const UniqueFd squatter = connect(squatters);
  const bool server_joins = GENERATE(true, false);
  const UniqueFd own = server_joins ? connect(servers) : UniqueFd{};
  server.write(signal_frame(Signal::joined, servers));

  CHECK(kind_of_signal(next_signal(server)) == (server_joins ? Signal::moved : Signal::declined));
  CHECK(client.counter("shm_connections") == (server_joins ? 1 : 0));
  pollfd state{squatter.get(), POLLRDHUP, 0};
  CHECK(::poll(&state, 1, 0) == 1);
}

TEST_CASE("a server reads no shared memory that its caller has not vouched for") {
  TestNode server{loopback_nid(1), sharing(), true};
  server.serve();
  const Nid caller = loopback_nid(2);
  const std::uint64_t name = argument_of_signal(*shm::draw_random());
  const UniqueFd listener = *shm::listen_as(unix_name(name));
  RawSocket raw = RawSocket::connect(caller, server.own);
  raw.write(
      encoded(AcceptorRequest{1, server.own}) +
      encoded(Hello{3, {caller}, {server.own, 0}, 1, offers_signals, ConnectionType::control}));
  raw.read(56);
  raw.write(signal_frame(Signal::offer, name));
  REQUIRE(kind_of_signal(next_signal(raw)) == Signal::joined);

  const auto joined = shm::accept_caller(listener.get());
  const auto segment = shm::Segment::receive(joined->socket.get());
  REQUIRE(segment);
  shm::RingWriter writer{segment->outgoing().messages, segment->key()};
  constexpr std::size_t size = shm::stamp_bytes + wire::header16_bytes;
  wire::encode_header16(
      put_header(caller, server.own, 0),
      std::span<std::byte, size>{writer.claim(size), size}.subspan<shm::stamp_bytes>());
  writer.publish(shm::addressed_message, size);
  REQUIRE(::write(joined->socket.get(), "", 1) == 1);
  raw.write(frame_of(put_header(caller, server.own, 0), {}));
  run_until({}, [&] { return server.events_of(EventType::put).size() == 1; });
  CHECK(server.counter("shm_messages_received") == 0);

  raw.write(signal_frame(Signal::moved));
  run_until({}, [&] { return server.events_of(EventType::put).size() == 2; });
  CHECK(server.counter("shm_messages_received") == 1);
}

TEST_CASE("tls_routers holds in shared memory too") {
  const bool is_listed = GENERATE(true, false);
  TunableValues values = sharing_with_tls();
  if (is_listed) values["tls_routers"] = "*";
  TestNode server{loopback_nid(1), values}, router{loopback_nid(2), values},
      origin{loopback_nid(3, 1), values};
  server.serve();
  REQUIRE(router.add(loopback_nid(4, 1), values));
  REQUIRE(control::Control::of(*router.node).set_settings({.routing = 1}));
  REQUIRE(control::Control::of(*origin.node).add_route({server.own.net(), loopback_nid(4, 1)}));
  move_to_shared_memory(router, server);

  const auto frames = router.counter("frames_sent");
  origin.put({server.own});
  run_until({&origin, &router, &server}, [&] {
    return is_listed ? server.events_of(EventType::put).back().source.nid == origin.own
                     : server.logged("in the name of " + to_string(origin.own));
  });
  if (is_listed) CHECK(router.counter("frames_sent") == frames);
}

}  // namespace
}  // namespace ulnet::tcp::test
