#include <random>
#include <set>

#include "lnd_tcp/protocol/frame_reader.hpp"
#include "lnd_tcp/protocol/frame_writer.hpp"
#include "tests/lnd_tcp/support.hpp"

namespace ulnet::tcp::test {
namespace {

const Nid sender = nid("10.0.0.1"), receiver = nid("10.0.0.2");

struct Reading {
  explicit Reading(std::uint32_t version = 3, bool swapped = false, ProcessId peer = {sender},
                   bool signals = false)
      : reader(host, peer, Hello{.version = version, .swapped = swapped}, signals) {}
  std::size_t feed(std::span<const std::byte> bytes) { return reader.consume(bytes, harvest); }

  RecordingHost host;
  FrameReader reader;
  FrameReader::Harvest harvest;
};

Bytes put_frame(std::size_t size, FrameHeader frame = {}) {
  return frame_of(put_header(sender, receiver, size), pattern(size), frame);
}

// One system call that takes at most `accepted` bytes.
Bytes write_some(FrameWriter& writer, lnd::Host& host, std::size_t accepted = ~0U,
                 std::size_t entry_count = 64, std::size_t staging_bytes = 4096) {
  std::vector<iovec> entries(entry_count);
  Bytes staging(staging_bytes), out;
  Gather gather{entries, staging};
  writer.gather(gather, 20000);
  for (const iovec& entry : gather.entries()) {
    const auto* start = static_cast<const std::byte*>(entry.iov_base);
    out.insert(out.end(), start, start + std::min(entry.iov_len, accepted - out.size()));
  }
  writer.advance(out.size(), host);
  return out;
}

TEST_CASE("messages survive any split of their stream, on either side") {
  const std::uint32_t version = GENERATE(2, 3, 4);
  const unsigned seed = GENERATE(range(0U, 12U));
  CAPTURE(version, seed);
  std::mt19937 random{seed};
  const auto up_to = [&](std::size_t most) { return 1 + random() % (1 + random() % most); };

  const bool signals = version > 2 && seed % 4 < 2;
  FrameWriter writer{version, true, signals};
  RecordingHost sending;
  std::deque<Outgoing> messages;
  for (unsigned i = 0; i < 30; ++i) {
    const std::size_t size = i % 3 == 0 ? up_to(60000) : up_to(200) - 1;
    writer.push(messages.emplace_back(put_header(sender, receiver, size, i), up_to(3000)).send);
  }
  Reading reading{version, false, {sender}, signals};
  std::uint64_t keepalives = 0;
  while (!writer.empty()) {
    if (random() % 8 == 0) writer.push_keepalive(), ++keepalives;
    const Bytes written = write_some(writer, sending, up_to(seed % 2 != 0 ? 200 : 30000), up_to(40),
                                     120 + up_to(900));
    for (std::span rest{written}; !rest.empty();) {
      std::size_t size = std::min(rest.size(), up_to(5000));
      if (const auto direct = reading.reader.destination(); !direct.empty() && random() % 2 == 0) {
        size = std::min<std::size_t>(size, direct.size());
        direct.slice(0, size).copy_from(rest.data());
        reading.reader.placed(size, reading.harvest);
      } else if (reading.feed(rest.first(size)) != size) {
        FAIL(reading.reader.problem());
      }
      rest = rest.subspan(size);
    }
  }
  CHECK(sending.outcomes.size() == messages.size());
  CHECK(writer.queued_bytes() == 0);
  CHECK(reading.harvest.frames == messages.size() + keepalives);
  REQUIRE(reading.host.arrivals.size() == messages.size());
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const auto& arrival = reading.host.arrivals[i];
    REQUIRE((arrival.header == messages[i].send.header && arrival.data == messages[i].data));
    REQUIRE(arrival.status == Errc::ok);
  }
}

TEST_CASE("small messages share one entry, and large payloads are not copied") {
  FrameWriter writer{3, false};
  std::deque<Outgoing> messages;
  for (const std::size_t size : {8, 8, 8, 4096}) {
    writer.push(messages.emplace_back(put_header(sender, receiver, size)).send);
  }
  std::array<iovec, 8> entries{};
  Bytes staging(4096);
  Gather gather{entries, staging};
  CHECK(writer.gather(gather, 1 << 20) == 24);
  REQUIRE(gather.entries().size() == 2);
  CHECK(gather.entries()[1].iov_base == messages.back().data.data());
}

TEST_CASE("the sink of a GET stays off the wire") {
  Outgoing get{put_header(sender, receiver, 100)};
  get.send.header.type = wire::MessageType::get;
  get.send.header.payload_bytes = 0;
  FrameWriter writer{3, false};
  RecordingHost host;
  writer.push(get.send);
  CHECK(write_some(writer, host).size() == 96);
}

TEST_CASE("only a message that has not begun can be withdrawn, or safely sent again") {
  Outgoing first{put_header(sender, receiver, 50)}, second = Outgoing{first.send.header},
                                                    third = Outgoing{first.send.header};
  FrameWriter writer{3, false};
  RecordingHost host;
  for (auto* each : {&first, &second, &third}) writer.push(each->send);
  write_some(writer, host, 1);
  CHECK_FALSE(writer.withdraw(first.send));
  CHECK(writer.withdraw(second.send));
  writer.fail_all(host, Errc::connection_lost, lnd::Health::remote_error);
  CHECK(host.outcomes.size() == 2);
  CHECK_FALSE(host.outcomes.at(&first.send).never_left);
  CHECK(host.outcomes.at(&third.send).never_left);
}

TEST_CASE("a cookie is due once its payload is read, whether or not that was kept") {
  Reading reading;
  SECTION("kept") {}
  SECTION("cut short") { reading.host.keep_bytes = 10; }
  SECTION("dropped") { reading.host.verdict = lnd::Verdict::drop; }
  const Bytes frame = put_frame(100, {.request_cookie = 5});
  reading.feed(std::span{frame}.first(frame.size() - 1));
  CHECK(reading.harvest.cookies.empty());
  reading.feed(Bytes{frame.back()} + put_frame(3));
  CHECK(reading.harvest.cookies == std::vector<std::uint64_t>{5});
  CHECK(reading.host.arrivals.size() == 2);
}

TEST_CASE("ACKs name each cookie once, and no other") {
  const std::uint32_t version = GENERATE(2, 3);
  std::mt19937 random{GENERATE(range(0U, 20U))};
  std::vector<std::uint64_t> cookies;
  for (std::uint64_t cookie = 2; cookie < 40; ++cookie) {
    if (random() % 3 != 0) cookies.push_back(cookie);
  }
  const std::multiset expected(cookies.begin(), cookies.end());
  std::shuffle(cookies.begin(), cookies.end(), random);
  FrameWriter writer{version, false};
  RecordingHost host;
  writer.push_acks(cookies);

  std::multiset<std::uint64_t> named;
  const Bytes frames = write_some(writer, host);
  for (std::size_t at = 0; at < frames.size(); at += frame_header_bytes) {
    const FrameHeader frame = decode_frame_header(std::span{frames}.subspan(at), false);
    const std::uint64_t a = frame.request_cookie, b = frame.ack_cookie;
    REQUIRE((frame.type == noop_frame && (version > 2 || a == 0)));
    named.insert(b);
    if (a > b) named.insert(a);
    for (auto cookie = a; a != 0 && cookie < b; ++cookie) named.insert(cookie);
  }
  CHECK(named == expected);
  CHECK((frames.size() < expected.size() * frame_header_bytes) == (version > 2));
}

TEST_CASE("a keepalive is taken in silence, except in version 2") {
  const std::uint32_t version = GENERATE(2, 3, 4);
  Reading reading{version};
  reading.feed(encoded(FrameHeader{noop_frame, 0, 0, keepalive_cookie}));
  CHECK(reading.reader.failed() == (version == 2));
  CHECK(reading.harvest.cookies.empty());
}

TEST_CASE("a frame that breaks the rules ends the stream") {
  wire::Header get = put_header(sender, receiver, 1), unknown = put_header(sender, receiver, 0);
  get.type = wire::MessageType::get;
  unknown.type = wire::MessageType{4};
  Reading reading;
  reading.feed(GENERATE_COPY(encoded(FrameHeader{0xc2}), encoded(FrameHeader{noop_frame, 0, 0, 7}),
                             encoded(FrameHeader{noop_frame, 0, 2, 1}),
                             put_frame(0, {.ack_cookie = 7}), put_frame(0, {.request_cookie = 1}),
                             frame_of(get, {}), frame_of(unknown, {}),
                             frame_of(put_header(sender, receiver, max_message_bytes + 1), {})) +
               put_frame(1));
  CHECK(reading.reader.failed());
  CHECK_FALSE(reading.reader.problem().empty());
  CHECK(reading.host.arrivals.empty());
}

TEST_CASE("checksums are CRC-32 without the last inversion, and go out only in version 2") {
  Checksum checksum;
  checksum.process_bytes("123456789", 9);
  CHECK(checksum.checksum() == 0x340bc6d9);
  const std::uint32_t version = GENERATE(2, 3);
  FrameWriter writer{version, true};
  RecordingHost host;
  std::uint64_t cookie = 2;
  writer.push_acks({&cookie, 1});
  CHECK(decode_frame_header(write_some(writer, host), false).checksum ==
        (version == 2 ? 0x757e3d7d : 0));
}

TEST_CASE("a changed byte fails its message") {
  Outgoing message{put_header(sender, receiver, 100)};
  FrameWriter writer{2, true};
  Reading reading{2};
  writer.push(message.send);
  Bytes frame = write_some(writer, reading.host);
  frame[GENERATE(75, 150)] ^= std::byte{1};
  reading.feed(frame);
  CHECK(reading.host.arrivals.at(0).status == Errc::protocol_error);
  CHECK_THAT(std::string{reading.reader.problem()}, Contains("checksum"));
}

TEST_CASE("a big-endian peer swaps the frame header, and not LNet's") {
  Bytes frame = put_frame(10);
  std::ranges::copy(from_hex("000000c1 00000000 0000000000000009"), frame.begin());
  Reading reading{3, true};
  reading.feed(frame);
  CHECK(reading.host.arrivals.at(0).data == pattern(10));
  CHECK(reading.harvest.cookies == std::vector<std::uint64_t>{9});
}

TEST_CASE("a held message stops the stream after its header") {
  const std::size_t size = GENERATE(0, 40);
  Reading reading;
  reading.host.verdict = lnd::Verdict::hold;
  const Bytes stream = put_frame(size) + put_frame(5);
  REQUIRE(reading.feed(stream) == 96);
  CHECK_FALSE(reading.host.arrivals.at(0).status);
  reading.host.verdict = lnd::Verdict::place;
  reading.reader.resume();
  reading.feed(std::span{stream}.subspan(96));
  CHECK(reading.host.arrivals.at(0).data == pattern(size));
  CHECK(reading.host.arrivals.at(1).status == Errc::ok);
}

TEST_CASE("a user process cannot speak for another") {
  const ProcessId user{nid("10.0.0.7"), user_pid_flag | 4000};
  Reading reading{3, false, user};
  reading.feed(put_frame(0));
  CHECK(reading.host.arrivals.at(0).header.source == user);
}

}  // namespace
}  // namespace ulnet::tcp::test
