#include "tests/lnd_tcp/scripted_peer.hpp"

namespace ulnet::tcp::test {
namespace {

using Type = ConnectionType;

TEST_CASE("the side that dials opens the whole set, and sends on the first connection") {
  ScriptedPeer net;
  net.local.busy_bulk_connections = net.local.bulk_connections = 2;
  auto& send = net.put();
  CHECK(net.accept_dial().output.size() == 104);
  CHECK(net.host.outcomes.at(&send).status == Errc::ok);
  for (int i = 0; i < 4; ++i) net.accept_dial();
  net.run(1h);
  std::vector<Type> types;
  for (const auto& offer : net.offers) types.push_back(offer.type);
  CHECK(types ==
        std::vector{Type::control, Type::bulk_in, Type::bulk_out, Type::bulk_in, Type::bulk_out});
  CHECK(net.endpoint.prepare_wait(net.now).deadline == TimePoint::max());

  net.put(100000);
  net.run(1ms);
  net.put(100000);
  CHECK(net.streams[2].output.size() == 100096);
  CHECK(net.streams[4].output.size() == 100096);

  net.local.busy_bulk_connections = net.local.bulk_connections = 3;
  net.run(2s);
  CHECK(net.offers.size() == 6);
}

TEST_CASE("bulk is written in slices only while small payloads flow") {
  constexpr std::size_t whole = max_message_bytes + 96;
  const auto [setting, slice] = GENERATE_COPY(
      table<std::string, std::size_t>({{"262144", 262144}, {"65536", 65536}, {"0", whole}}));
  ScriptedPeer net{"10.0.0.9", {{"bulk_slice", setting}}};
  net.connect_all();
  const auto first_write = [&] {
    net.streams[2].output.clear();
    net.put(max_message_bytes);
    const std::size_t size = net.streams[2].output.size();
    net.run(10ms);
    CHECK(net.streams[2].output.size() == whole);
    return size;
  };
  CHECK(first_write() == whole);
  wire::Header request = put_header(net.peer.nid, net.local.nid, 8);
  request.offset = wire::bulk_request_offset;
  net.feed(0, frame_of(request, pattern(8)));
  net.run();
  CHECK(first_write() == whole);
  net.put(8);
  CHECK(first_write() == slice);
  CHECK(first_write() == whole);
}

TEST_CASE("while small payloads flow, the bulk connections take turns") {
  constexpr std::size_t slice = 65536, each_way = 4, batch = 2, turns = 10;
  ScriptedPeer net{"10.0.0.9", {{"bulk_slice", std::to_string(slice)}}};
  net.local.busy_bulk_connections = net.local.bulk_connections = each_way;
  net.put();
  for (std::size_t i = 0; i < 1 + 2 * each_way; ++i) net.accept_dial();
  for (std::size_t i = 0; i < each_way; ++i) {
    net.feed(static_cast<StreamId>(1 + 2 * i), net.frame(max_message_bytes));
    net.put(max_message_bytes);
  }
  for (std::size_t turn = 0; turn < turns; ++turn) {
    net.endpoint.poll(net.now);
    net.endpoint.flush(net.now);
  }
  for (std::size_t i = 0; i < each_way; ++i) {
    const std::size_t read = max_message_bytes + 96 - net.streams[1 + 2 * i].input.size();
    for (const std::size_t moved : {read, net.streams[2 + 2 * i].output.size()}) {
      CHECK(moved / slice >= turns * batch / each_way - 1);
      CHECK(moved / slice <= turns * batch / each_way + 1);
    }
  }
}

TEST_CASE(
    "the side that accepts, and an anonymous caller that is told no name, open nothing more") {
  ScriptedPeer net;
  SECTION("accepting") {
    CHECK(net.offer(Type::control) == Type::control);
    net.put(100000);
    net.run(1h);
    CHECK(net.offers.empty());
  }
  SECTION("anonymous") {
    net.put(100000);
    net.connect(Connector::Event::answered, Type::control, 1234);
    net.run(1h);
    CHECK(net.offers.size() == 1);
  }
  CHECK(net.streams[0].output.size() == 100096);
}

TEST_CASE("in a race the higher NID's connection wins, and nothing fails") {
  const bool peer_is_higher = GENERATE(true, false);
  ScriptedPeer net{peer_is_higher ? "10.0.0.9" : "10.0.0.1"};
  auto& send = net.put();
  const MemoryStream& theirs = net.connect(Connector::Event::offered, Type::control);
  CHECK(theirs.closed == !peer_is_higher);
  CHECK(decode_hello(std::span{theirs.output}.first(56))->type ==
        (peer_is_higher ? Type::control : Type::none));
  peer_is_higher ? net.refuse_dial() : void(net.accept_dial());
  net.run(1s);
  CHECK(net.host.outcomes.at(&send).status == Errc::ok);
  CHECK(net.host.losses.empty());
}

TEST_CASE("a second control connection is refused, and the others are probed and stay") {
  ScriptedPeer net;
  CHECK(net.offer(Type::control) == Type::control);
  CHECK(net.offer(Type::control) == Type::none);
  CHECK(net.streams[0].output == encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie}));
  CHECK_FALSE(net.streams[0].closed);
}

TEST_CASE("a peer gets as many bulk connections as a kernel can want") {
  ScriptedPeer net;
  net.offer(Type::control);
  for (int i = 0; i < 127; ++i) REQUIRE(net.offer(Type::bulk_out) == Type::bulk_in);
  CHECK(net.offer(Type::bulk_out) == Type::none);
}

TEST_CASE("a caller whose address does not prove its NID is refused, and that NID is dialled") {
  ScriptedPeer net;
  net.unproven = true;
  CHECK(net.offer(Type::control) == Type::none);
  REQUIRE(net.offers.size() == 1);
  net.unproven = false;
  for (int i = 0; i < 3; ++i) net.accept_dial();

  net.unproven = true;
  ++net.incarnation;
  CHECK(net.offer(Type::control) == Type::none);
  CHECK(net.counters.connections.get() == 3);
  CHECK(net.offers.size() == 3);
}

TEST_CASE("a client's further connections give the name that it was told, and its secret") {
  ScriptedPeer net;
  net.name = user_pid_flag | 40000;
  net.put();
  net.connect(Connector::Event::answered, Type::control, 1234);
  net.accept_dial();
  REQUIRE(net.offers.size() == 3);
  CHECK(net.offers[2].destination.pid == net.name);
  CHECK(net.offers[2].source_incarnation == 1234);
}

TEST_CASE("only a connection with a client's secret is taken for that client's") {
  ScriptedPeer net;
  net.name = net.peer.pid = user_pid_flag | 40000;
  CHECK(net.offer(Type::bulk_out) == Type::none);

  // An earlier release does not ask for its name, and its incarnation is only the time of day.
  const bool asks = GENERATE(true, false);
  net.name = asks ? user_pid_flag : 0;
  const Bytes answer = net.connect(Connector::Event::offered, Type::control).output;
  CHECK(decode_hello(answer)->destination.pid == (asks ? net.peer.pid : 0));
  net.name = net.peer.pid;
  CHECK(net.offer(Type::bulk_out) == (asks ? Type::bulk_in : Type::none));
  ++net.incarnation;
  CHECK(net.offer(Type::bulk_in) == Type::none);
  CHECK(net.host.losses.empty());
}

TEST_CASE("the loser's HELLO in another version does not end the connection that won a race") {
  const bool peer_is_higher = GENERATE(true, false);
  ScriptedPeer net{peer_is_higher ? "10.0.0.9" : "10.0.0.1"};
  net.put();
  if (peer_is_higher) {
    net.version = 4;
    net.connect(Connector::Event::offered, Type::control);
    net.version = 3;
    net.refuse_dial();
  } else {
    net.accept_dial();
    net.version = 4;
    const Hello refusal =
        *decode_hello(net.connect(Connector::Event::offered, Type::control).output);
    CHECK((refusal.type == Type::none && refusal.version == 3));
  }
  CHECK_FALSE(net.streams[0].closed);
  CHECK(net.host.losses.empty());
}

TEST_CASE("a link stops asking for connections after three refusals") {
  ScriptedPeer net;
  net.put();
  net.accept_dial();
  for (int i = 0; i < 3; ++i) {
    net.refuse_dial();
    net.run(10s);
  }
  CHECK(net.offers.size() == 4);
  CHECK(net.host.losses.empty());
}

TEST_CASE("a link goes on asking for connections whose dials fail, ever more slowly") {
  ScriptedPeer net;
  net.put();
  net.accept_dial();
  for (std::size_t failures = 1; failures <= 20; ++failures) {
    net.fail_dial();
    net.run(failures < 12 ? 30s : 29s);
    REQUIRE(net.offers.size() == failures + (failures < 12 ? 2 : 1));
    net.run(1s);
  }
  net.accept_dial();
  net.accept_dial();
  CHECK(net.counters.connections.get() == 3);
  CHECK(net.host.losses.empty());
}

TEST_CASE("refusals fail a message only after sock_timeout") {
  ScriptedPeer net{"10.0.0.9", {{"sock_timeout", "10"}}};
  auto& send = net.put();
  for (int second = 0; second < 10; ++second) {
    net.refuse_dial();
    net.run(1s);
  }
  CHECK(net.host.outcomes.empty());
  net.refuse_dial();
  CHECK(net.host.outcomes.at(&send).status == Errc::connection_refused);
}

TEST_CASE("a refusal in another version is taken up at once, until the link closes") {
  ScriptedPeer net;
  net.version = 2;
  net.put();
  net.refuse_dial();
  CHECK(net.offers.at(1).version == 2);
  net.accept_dial();
  net.endpoint.disconnect(net.peer);
  CHECK(net.cancelled == 1);
  net.put();
  CHECK(net.offers.back().version == 3);
}

TEST_CASE("a new incarnation closes the link, and the next attempt succeeds") {
  ScriptedPeer net;
  net.connect_all();
  ++net.incarnation;
  CHECK(net.offer(Type::control) == Type::none);
  CHECK(net.counters.connections.get() == 0);
  CHECK_THAT(net.host.losses.at(0).message(), Contains("restarted"));
  CHECK(net.offer(Type::control) == Type::control);
}

TEST_CASE("failed dials back off, and a long pause fails messages at once") {
  ScriptedPeer net{"10.0.0.9", {{"min_reconnectms", "200"}, {"max_reconnectms", "60000"}}};
  auto& first = net.put();
  net.fail_dial();
  CHECK(net.host.outcomes.at(&first).never_left);
  CHECK(net.host.outcomes.at(&first).health == lnd::Health::remote_dropped);
  net.put();
  net.run(199ms);
  CHECK(net.offers.size() == 1);
  net.run(1ms);
  CHECK(net.offers.size() == 2);
  net.fail_dial();
  auto& third = net.put();
  net.run();
  CHECK(net.host.outcomes.at(&third).status == Errc::connection_refused);
  CHECK(net.offers.size() == 2);
  net.run(2min);
  CHECK(net.endpoint.prepare_wait(net.now).deadline == TimePoint::max());
}

TEST_CASE("a user process is never dialled") {
  ScriptedPeer net;
  net.peer.pid = user_pid_flag | 4000;
  auto& send = net.put();
  CHECK(net.host.outcomes.at(&send).status == Errc::unreachable);
  CHECK(net.offers.empty());
}

TEST_CASE("zero-copy ACKs take the connection that nothing else does") {
  ScriptedPeer net;
  net.connect_all();
  net.feed(0, net.frame(20000, {.request_cookie = 2}));
  net.run();
  CHECK(net.streams[1].output == encoded(FrameHeader{noop_frame, 0, 0, 2}));
}

TEST_CASE("bulk is read straight into its buffer") {
  ScriptedPeer net;
  net.connect_all();
  net.feed(1, net.frame(1 << 20) + net.frame(50000));
  net.run();
  CHECK((net.host.arrivals.at(1).data == pattern(50000)));
  CHECK(net.counters.received_bytes_copied.get() == 0);
}

TEST_CASE("what arrived on its siblings is delivered before a closed connection ends the link") {
  ScriptedPeer net;
  net.connect_all();
  net.streams[1].input = net.frame(300000) + net.frame(300000) + net.frame(10);
  net.streams[1].input.pop_back();
  net.streams[0].ended = net.streams[0].news = true;
  net.run();
  CHECK(net.host.arrivals_before_loss == 3);
  CHECK(net.host.arrivals.at(1).status == Errc::ok);
  CHECK(net.host.arrivals.at(2).status == Errc::connection_lost);
  CHECK(net.host.losses.size() == 1);
  CHECK(net.streams[2].closed);
}

TEST_CASE("a held message keeps what was read behind it, while other connections go on") {
  ScriptedPeer net;
  net.connect_all();
  net.host.verdict = lnd::Verdict::hold;
  net.feed(0, net.frame(30) + net.frame(40) + net.frame(0));
  net.run(1h);
  net.host.verdict = lnd::Verdict::place;
  net.feed(1, net.frame(500));
  net.run();
  net.host.verdict = lnd::Verdict::hold;
  for (const std::size_t index : {0, 2, 3}) {
    CHECK_FALSE(net.host.arrivals.at(index).status);
    net.endpoint.resume(net.host.arrivals.at(index));
    net.run();
    CHECK(net.host.arrivals.at(index).status == Errc::ok);
  }
  CHECK(net.host.arrivals.at(2).data == pattern(40));
}

TEST_CASE("a hang-up fails held messages, and delivers those behind them that have buffers") {
  ScriptedPeer net;
  net.connect_all();
  net.host.verdict = lnd::Verdict::hold;
  net.feed(0, net.frame(GENERATE(0, 30, 300000)) + net.frame(40) + net.frame(200000));
  net.run();
  const bool buffers = GENERATE(true, false);
  if (buffers) net.host.verdict = lnd::Verdict::place;
  net.streams[0].ended = net.streams[0].news = true;
  net.run();
  REQUIRE(net.host.arrivals_before_loss == 3);
  CHECK(net.host.arrivals[0].status == Errc::connection_lost);
  CHECK(net.host.arrivals[1].status == (buffers ? Errc::ok : Errc::connection_lost));
  CHECK(net.host.arrivals[2].status == net.host.arrivals[1].status);
  CHECK((net.host.arrivals[2].data == pattern(200000)) == buffers);
}

TEST_CASE("no byte that is sent comes from what the staging buffer held before") {
  const std::uint32_t version = GENERATE(2, 3, 4);
  wire::Header header = put_header(nid("10.0.0.1"), nid("10.0.0.2"), 0);
  header.type = wire::MessageType{GENERATE(0U, 1U, 2U, 3U)};
  const auto staged_over = [&](std::byte stale) {
    Outgoing message{header};
    FrameWriter writer{version, true};
    writer.push(message.send);
    Bytes staging(headers_bytes(version), stale);
    std::array<iovec, 2> entries{};
    Gather out{entries, staging};
    writer.gather(out, 1000);
    REQUIRE(out.size_bytes() == staging.size());
    return staging;
  };
  CHECK(staged_over(std::byte{0}) == staged_over(std::byte{0xff}));
}

TEST_CASE("a busy connection does not hide the others, nor stay unwatched in sleep") {
  ScriptedPeer net;
  net.connect_all();
  const auto busy_turns = [&](int count) {
    for (int i = 0; i < count; ++i) net.feed(0, net.frame(1)), net.endpoint.poll(net.now);
  };
  busy_turns(100);
  REQUIRE(net.streams[0].muted);
  net.feed(1, net.frame(2));
  busy_turns(40);
  CHECK(net.host.arrivals.size() == 141);
  busy_turns(100);
  REQUIRE(net.streams[0].muted);
  net.run();
  CHECK_FALSE(net.streams[0].muted);
}

TEST_CASE("a probe goes only to a quiet peer that is connected") {
  ScriptedPeer net;
  net.endpoint.probe(net.peer);
  net.connect_all();
  net.endpoint.probe(net.peer);
  net.run(1s);
  CHECK(net.counters.keepalives_sent.get() == 0);
  net.endpoint.probe(net.peer);
  net.run();
  CHECK(net.streams[1].output.size() == frame_header_bytes);
  CHECK(net.offers.empty());
}

TEST_CASE("keepalive frames are sent if asked for") {
  ScriptedPeer net{"10.0.0.9", {{"keepalive", "30"}}};
  net.connect_all();
  net.run(95s);
  CHECK(net.streams[1].output.size() == 3 * frame_header_bytes);
}

TEST_CASE("after a write whose result was lost, no message counts as never having left") {
  const int error = GENERATE(ECONNRESET, EIO);
  ScriptedPeer net;
  net.connect_all();
  net.streams[0].writes_before_error = 0;
  net.streams[0].write_error = error;
  auto& send = net.put();
  if (GENERATE(false, true)) net.endpoint.abort(send, false);
  net.run();
  CHECK(net.host.outcomes.at(&send).never_left == (error == ECONNRESET));
}

TEST_CASE("an abort cancels what has not left") {
  ScriptedPeer net;
  auto& waiting = net.put();
  net.endpoint.abort(waiting, false);
  CHECK(net.host.outcomes.at(&waiting).status == Errc::cancelled);
  net.accept_dial().room = 10;
  auto &begun = net.put(), &queued = net.put();
  net.endpoint.abort(queued, true);
  net.run();
  CHECK(net.host.outcomes.at(&queued).never_left);
  CHECK_FALSE(net.host.outcomes.contains(&begun));
}

TEST_CASE("an abort gives a half-sent message back at once, and its frame ends from a copy") {
  ScriptedPeer net;
  net.signals = GENERATE(false, true);
  net.offer(Type::control);
  const std::size_t sent_bytes = GENERATE(1, 96, 3000, 5095);
  net.streams[0].room = sent_bytes;
  auto &begun = net.put(5000), &behind = net.put();
  const Bytes expected =
      (net.signals ? frame_with_trailer(begun.header) : frame_of(begun.header, pattern(5000))) +
      frame_of(behind.header, pattern(8));
  net.endpoint.abort(begun, false);
  CHECK(net.host.outcomes.at(&begun).status == Errc::cancelled);
  CHECK_FALSE(net.host.outcomes.at(&begun).never_left);
  begun.header = {};
  std::ranges::fill(net.sends.front().data, std::byte{});
  while (!net.host.outcomes.contains(&behind) && net.host.losses.empty()) {
    net.streams[0].room = 1000;
    net.streams[0].news = true;
    net.run();
  }
  CHECK((net.streams[0].output == expected));
}

TEST_CASE("a half-sent message that has expired is not delivered") {
  ScriptedPeer net;
  net.signals = GENERATE(false, true);
  net.offer(Type::control);
  net.streams[0].room = 1000;
  auto& send = net.put(5000);
  net.endpoint.abort(send, true);
  net.streams[0].room = ~0U;
  net.streams[0].news = true;
  net.run();
  CHECK(net.host.outcomes.at(&send).status == (net.signals ? Errc::cancelled : Errc::timed_out));
  CHECK(net.streams[0].closed == !net.signals);
  if (!net.signals) return;
  ScriptedPeer other;
  other.signals = true;
  other.offer(Type::control);
  other.feed(0, net.streams[0].output + other.frame(8));
  other.run();
  CHECK(other.host.arrivals.at(0).status == Errc::truncated);
  CHECK(other.host.arrivals.at(1).status == Errc::ok);
}

TEST_CASE("an aborted receive ends at once, and the rest of its payload is dropped") {
  ScriptedPeer net;
  net.connect_all();
  const Bytes frame = net.frame(100000, {.request_cookie = 2});
  net.feed(1, Bytes(frame.begin(), frame.begin() + 1096));
  net.run();
  auto& arrival = net.host.arrivals.at(0);
  net.endpoint.abort_receive(arrival);
  CHECK(arrival.status == Errc::cancelled);
  net.feed(1, Bytes(frame.begin() + 1096, frame.end()) + net.frame(8));
  net.run();
  CHECK((arrival.data == pattern(1000) + Bytes(99000)));
  CHECK(net.host.arrivals.at(1).status == Errc::ok);
  CHECK(net.streams[1].output == encoded(FrameHeader{noop_frame, 0, 0, 2}));
}

TEST_CASE("with signals, a payload counts only once its sender has called it sound") {
  ScriptedPeer net;
  net.signals = true;
  net.offer(Type::control);
  const auto [trailer, status] = GENERATE(table<std::string, Errc>(
      {{"01000000", Errc::ok}, {"02000000", Errc::truncated}, {"00000000", Errc::protocol_error}}));
  const Bytes frame = frame_with_trailer(put_header(net.peer.nid, net.local.nid, 513), trailer);
  net.feed(0, net.frame(512) + Bytes(frame.begin(), frame.end() - 1));
  net.run();
  CHECK(net.host.arrivals.at(0).status == Errc::ok);
  CHECK_FALSE(net.host.arrivals.at(1).status);
  net.feed(0, {frame.back()});
  net.run();
  CHECK(net.host.arrivals.at(1).data == pattern(513));
  CHECK(net.host.arrivals.at(1).status == status);
}

TEST_CASE("a worn connection is replaced, and its link loses nothing") {
  ScriptedPeer net;
  net.signals = true;
  net.put();
  for (int i = 0; i < 3; ++i) net.accept_dial();
  MemoryStream& old = net.streams[2];
  old.room = 1000;
  old.health = {.outstanding = true, .worn = true};
  auto& queued = net.put(100000);
  net.run(1s);
  auto& later = net.put(100000);
  CHECK(net.host.outcomes.at(&later).status == Errc::ok);
  old.room = ~0U;
  old.news = true;
  net.run(1s);
  CHECK((old.output == frame_with_trailer(queued.header) + encoded(Signal::farewell)));
  CHECK(net.offers.size() == 3);

  net.feed(2, net.frame(8) + encoded(Signal::farewell));
  old.ended = true;
  net.run(1s);
  CHECK(net.host.arrivals.at(0).status == Errc::ok);
  CHECK(net.offers.at(3).type == Type::bulk_out);
  CHECK_FALSE(old.closed);
  old.health.outstanding = false;
  net.run(1s);
  CHECK((old.closed && !old.reset));
  const MemoryStream& fresh = net.accept_dial();
  net.put(100000);
  CHECK(fresh.output.size() > 100000);
  CHECK(net.host.losses.empty());
}

TEST_CASE("a peer may replace a connection, but not retire its last") {
  ScriptedPeer net;
  net.signals = true;
  net.connect_all();
  net.feed(0, encoded(Signal::farewell));
  net.run();
  CHECK(net.streams[0].output == encoded(Signal::farewell));
  CHECK(net.offer(Type::control) == Type::control);
  net.run(1s);
  CHECK(net.streams[0].closed);
  CHECK(net.host.losses.empty());
  for (const StreamId stream : {1, 2, 3}) net.feed(stream, encoded(Signal::farewell));
  net.run();
  CHECK_THAT(net.host.losses.at(0).message(), Contains("its last connection"));
}

TEST_CASE("bulk leaves in long writes, unless small payloads have lately come or gone") {
  ScriptedPeer net;
  net.connect_all();
  const auto first_write = [&] {
    const std::size_t before = net.streams[2].output.size();
    net.put(max_message_bytes);
    const std::size_t written = net.streams[2].output.size() - before;
    net.run();
    return written;
  };
  CHECK(first_write() > max_message_bytes);
  if (GENERATE(true, false)) {
    net.put(8);
  } else {
    net.feed(0, net.frame(8));
    net.run();
  }
  CHECK(first_write() <= max_message_bytes / 4);
  net.run(1s);
  CHECK(first_write() > max_message_bytes);
}

TEST_CASE("a poll that brings a small payload moves no bulk, but the next one does") {
  ScriptedPeer net;
  net.connect_all();
  net.put();
  net.put(max_message_bytes);
  const Bytes &written = net.streams[2].output, &unread = net.streams[1].input;
  const std::size_t first_write_bytes = written.size();
  net.endpoint.flush(net.now);
  CHECK(written.size() == first_write_bytes);

  net.feed(1, net.frame(max_message_bytes));
  const std::size_t unread_bytes = unread.size();
  for (const bool moves_bulk : {false, true}) {
    for (const StreamId stream : {0, 2}) net.feed(stream, net.frame(8));  // A batch of reads.
    net.endpoint.poll(net.now);
    CHECK((written.size() > first_write_bytes) == moves_bulk);
    CHECK((unread.size() < unread_bytes) == moves_bulk);
  }
}

TEST_CASE("flushing alone gets a small message out from behind bulk on its connection") {
  ScriptedPeer net;
  net.offer(Type::control);
  net.put();
  net.put(max_message_bytes);
  auto& behind = net.put();
  for (int i = 0; i < 8; ++i) net.endpoint.flush(net.now);
  CHECK(net.host.outcomes.contains(&behind));
}

TEST_CASE("closing ends every message") {
  ScriptedPeer net;
  net.connect_all();
  net.streams[0].room = 0;
  net.host.verdict = lnd::Verdict::hold;
  net.feed(1, net.frame(5));
  auto& send = net.put();
  net.run();
  net.endpoint.close();
  CHECK(net.host.outcomes.at(&send).health == lnd::Health::local_aborted);
  CHECK(net.host.arrivals.at(0).status == Errc::network_down);
  CHECK(net.counters.connections.get() == 0);
}

TEST_CASE("an idle peer with three connections takes under 2 KiB of the driver's own") {
  CHECK(sizeof(Peer) + 3 * sizeof(Connection) < 2048);
}

}  // namespace
}  // namespace ulnet::tcp::test
