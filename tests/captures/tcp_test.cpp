#include "lnd_tcp/protocol/frame_reader.hpp"
#include "lnd_tcp/protocol/frame_writer.hpp"
#include "lnd_tcp/protocol/handshake.hpp"
#include "tests/captures/capture.hpp"
#include "tests/lnd_tcp/support.hpp"

namespace ulnet::captures {
namespace {

using tcp::test::encoded;
using tcp::test::RecordingHost;

struct Conversation {
  Bytes from_caller, from_listener;
};

std::map<std::string, Conversation> read_conversations(const std::string& file) {
  std::map<std::string, Conversation> conversations;
  for (const auto& packet :
       read_packets(file, "tcp.payload", {"tcp.stream", "tcp.dstport", "tcp.seq"})) {
    Conversation& both = conversations[packet.fields[0]];
    Bytes& stream = packet.fields[1] == "988" ? both.from_caller : both.from_listener;
    const std::size_t offset = std::stoul(packet.fields[2]) - 1;
    stream.resize(std::max(stream.size(), offset + packet.payload.size()));
    std::ranges::copy(packet.payload, stream.data() + offset);
  }
  return conversations;
}

// Returns the bytes that it took from the front of the stream.
template <class Handshake>
Bytes shake_hands(Handshake& handshake, std::span<const std::byte>& stream) {
  const auto* start = stream.data();
  while (const std::size_t size = handshake.wanted()) {
    REQUIRE(size <= stream.size());
    REQUIRE(handshake.feed(stream.first(size)));
    stream = stream.subspan(size);
  }
  return {start, stream.data()};
}

Bytes drain(tcp::FrameWriter& writer) {
  std::array<iovec, 4> entries{};
  Bytes staging(4096), out;
  tcp::Gather gather{entries, staging};
  writer.gather(gather, 2 * max_message_bytes);
  for (const iovec& entry : gather.entries()) {
    std::copy_n(static_cast<std::byte*>(entry.iov_base), entry.iov_len, back_inserter(out));
  }
  return out;
}

// Passes each frame through the driver's reader and then its writer.
void check_frames(std::span<const std::byte> stream, const tcp::Hello& hello, Counts& counts) {
  RecordingHost host;
  tcp::FrameReader reader{host, hello.source, hello, false};
  while (!stream.empty()) {
    const tcp::FrameHeader frame = tcp::decode_frame_header(stream, hello.swapped);
    tcp::FrameWriter writer{hello.version, false};
    tcp::FrameReader::Harvest harvest;
    lnd::Send send{};
    std::size_t size = tcp::frame_header_bytes;
    if (frame.type == tcp::noop_frame) {
      // These answer a kernel's requests, so only the writer applies: ours makes none.
      std::uint64_t cookie = frame.ack_cookie;
      const bool keepalive = cookie == tcp::keepalive_cookie;
      keepalive ? writer.push_keepalive() : writer.push_acks({&cookie, 1});
      ++counts[keepalive ? "keepalive" : "zero-copy ACK"];
    } else {
      size = reader.consume(stream.first(tcp::headers_bytes(hello.version)), harvest);
      REQUIRE_FALSE(reader.failed());
      const auto& arrival = host.arrivals.back();
      size += reader.consume(stream.subspan(size, arrival.header.payload_bytes), harvest);
      REQUIRE(arrival.status == Errc::ok);
      check_message(arrival.header, arrival.data, counts);
      send.header = arrival.header;
      send.payload = arrival.payload;
      writer.push(send);
    }
    Bytes again = drain(writer);
    for (const auto cookie : harvest.cookies) {
      tcp::encode_frame_header({.request_cookie = cookie}, again);
      ++counts["zero-copy request"];
    }
    CHECK(again == Bytes(stream.begin(), stream.begin() + static_cast<std::ptrdiff_t>(size)));
    stream = stream.subspan(size);
  }
}

std::string check_tcp_capture(const std::string& file) {
  Counts counts;
  for (const auto& [id, conversation] : read_conversations(file)) {
    std::span<const std::byte> calls{conversation.from_caller}, answers{conversation.from_listener};
    tcp::PassiveHandshake listener{[](const Nid& /*nid*/) { return 1; }};
    const Bytes opening = shake_hands(listener, calls);
    tcp::ActiveHandshake caller{listener.offer(), {listener.target()}};
    CHECK(caller.opening() == opening);
    const Bytes answer = shake_hands(caller, answers);
    CHECK(encoded(caller.answer()) == answer);
    ++counts[caller.answer().type == tcp::ConnectionType::none ? "refusal" : "handshake"];
    check_frames(calls, listener.offer(), counts);
    check_frames(answers, caller.answer(), counts);
  }
  return summary(counts);
}

TEST_CASE("all that kernels sent over TCP encodes back to the same bytes") {
  CHECK(check_tcp_capture("tcp-ping.pcap") == "1 GET, 1 REPLY, 3 handshake, 1 ping buffer");
  CHECK(check_tcp_capture("tcp-discover.pcap") ==
        "2 ACK, 1 GET, 2 PUT, 1 REPLY, 6 handshake, 3 ping buffer");
  CHECK(check_tcp_capture("tcp-ipv6.pcap") ==
        "2 ACK, 2 GET, 2 PUT, 2 REPLY, 3 handshake, 4 ping buffer");
  CHECK(check_tcp_capture("tcp-routed.pcap") ==
        "7 ACK, 6 GET, 7 PUT, 6 REPLY, 6 handshake, 13 ping buffer");
  CHECK(check_tcp_capture("tcp-selftest.pcap") ==
        "2 ACK, 11 GET, 52 PUT, 11 REPLY, 3 handshake, 3 ping buffer, 48 selftest, 1 zero-copy "
        "ACK, 1 zero-copy request");
  CHECK(check_tcp_capture("tcp-zerocopy.pcap") ==
        "2 ACK, 2 GET, 16 PUT, 2 REPLY, 3 handshake, 3 ping buffer, 12 selftest, 2 zero-copy ACK, "
        "2 zero-copy request");
}

}  // namespace
}  // namespace ulnet::captures
