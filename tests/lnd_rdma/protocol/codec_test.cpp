#include "lnd_rdma/wire/codec.hpp"

#include <catch2/catch.hpp>

#include <algorithm>
#include <array>
#include <random>

#include "hex.hpp"

namespace ulnet::rdma::test {
namespace {

using Catch::Contains;
using wire::MessageType;

constexpr Envelope a_to_b{0x00050000c0000201, 0x11, 0x00050000c0000202, 0x22};
constexpr Features all_features = feature_compact_frames | feature_remote_invalidation;
const std::string envelope_hex =
    "010200c000000500 1100000000000000 020200c000000500 2200000000000000";

// A encodes and B decodes.
struct CodecPair {
  explicit CodecPair(Features features = 0) {
    a.enable(features);
    b.enable(features);
  }

  Buffer sent(std::size_t size) const { return {out.begin(), out.begin() + size}; }
  std::string fault(const Buffer& bytes) {
    const Fault found = b.decode(bytes, frame);
    return found != nullptr ? found : "";
  }
  wire::Header header(MessageType type, std::uint32_t payload_bytes = 0) const {
    wire::Header made{b.self(), a.self(), type, payload_bytes, {0xa1, 0xa2}};
    if (type != MessageType::reply) made.match_bits = 0x0102030405060708;
    if (type == MessageType::put) made.header_data = 0x1112131415161718;
    if (type == MessageType::put || type == MessageType::get) {
      made.portal = 51;
      made.offset = 0x21222324;
    }
    if (type == MessageType::ack || type == MessageType::get) made.length_bytes = 0x31323334;
    return made;
  }

  Codec a{a_to_b}, b{a_to_b.reversed()};
  std::array<std::byte, max_frame_bytes> out{};
  Frame frame;
};

std::vector<RemoteFragment> numbered_fragments(std::uint32_t count) {
  std::vector<RemoteFragment> fragments;
  for (std::uint32_t i = 0; i < count; ++i) fragments.push_back({0x700000000U + i * 8192, i + 1});
  return fragments;
}

}  // namespace

TEST_CASE("no message carries a byte of its slot's earlier contents") {
  CodecPair pair{GENERATE(Features{0}, all_features)};
  const auto check = [&](const auto& encode) {
    pair.out.fill(std::byte{0});
    const Buffer over_zeros = pair.sent(encode());
    pair.out.fill(std::byte{0xff});
    CHECK(pair.sent(encode()) == over_zeros);
  };
  const Codec& codec = pair.a;
  check([&] { return codec.noop(pair.out, 1); });
  check([&] { return codec.confirmation(pair.out, 1, all_features); });
  check([&] { return codec.completion(pair.out, 1, FrameType::put_done, 2, 3); });
  for (const auto type :
       {MessageType::put, MessageType::ack, MessageType::get, MessageType::reply}) {
    for (const wire::Handle handle : {wire::Handle{}, wire::Handle{1, 2}}) {
      wire::Header header = pair.header(type);
      header.handle = handle;
      check([&] { return codec.immediate(pair.out, 1, header); });
      check([&] { return codec.put_request(pair.out, 1, header, 2); });
    }
  }
  for (const std::uint32_t count : {1, 2, 256}) {
    const auto fragments = numbered_fragments(count);
    for (const bool may_invalidate : {false, true}) {
      const Descriptor sink{7, fragments, may_invalidate};
      check([&] { return codec.put_ack(pair.out, 1, 2, 3, sink); });
      check([&] { return codec.get_request(pair.out, 1, pair.header(MessageType::get), 2, sink); });
    }
  }
}

TEST_CASE("plain control messages have the kernel's layout") {
  CodecPair pair;
  CHECK(pair.sent(pair.a.noop(pair.out, 4)) ==
        from_hex("911be90b 1200 d0 04 30000000 00000000" + envelope_hex));
  CHECK(pair.sent(pair.a.completion(pair.out, 0, FrameType::get_done, 0x0807060504030201, -61)) ==
        from_hex("911be90b 1200 d7 00 3c000000 00000000" + envelope_hex +
                 "0102030405060708 c3ffffff"));
  const RemoteFragment sink[] = {{0x1000, 0x2000}};
  CHECK(pair.sent(pair.a.put_ack(pair.out, 1, 5, 6, {0xbeef, sink, true})) ==
        from_hex("911be90b 1200 d4 01 54000000 00000000" + envelope_hex +
                 "0500000000000000 0600000000000000 efbe0000 01000000 00200000 0010000000000000"));
}

TEST_CASE("a big-endian PUT_ACK is swapped, except for its cookies") {
  CodecPair pair;
  REQUIRE(pair.fault(from_hex("0be91b91 0012 d4 03 00000054 00000000"
                              "00050000c0000201 0000000000000011 00050000c0000202 0000000000000022"
                              "0100000000000000 0200000000000000"
                              "0000beef 00000001 00002000 0000000000001000"))
              .empty());
  CHECK(pair.frame.credits == 3);
  CHECK(pair.frame.cookie == 1);
  CHECK(pair.frame.peer_cookie == 2);
  CHECK(pair.frame.sink.rkey == 0xbeef);
  CHECK(pair.frame.sink.fragments[0] == RemoteFragment{0x1000, 0x2000});
}

TEST_CASE("every LNet message survives an IMMEDIATE, plain or compact") {
  struct Case {
    MessageType type;
    bool wants_ack;
    std::uint32_t payload_bytes, compact_bytes;
  };
  const Case each = GENERATE(
      Case{MessageType::put, false, 40, 24}, Case{MessageType::put, true, max_immediate_bytes, 40},
      Case{MessageType::put, true, 0, 40}, Case{MessageType::ack, true, 0, 32},
      Case{MessageType::get, true, 0, 36}, Case{MessageType::reply, true, 7, 24});
  const bool compact = GENERATE(false, true);
  CodecPair pair{compact ? all_features : 0};
  wire::Header header = pair.header(each.type, each.payload_bytes);
  if (!each.wants_ack) header.handle = {};
  pair.frame.header = pair.header(MessageType::put, 1);  // Nothing of an earlier one may remain.

  const std::uint32_t size = pair.a.immediate(pair.out, 9, header);
  CHECK(size == (compact ? each.compact_bytes : 120));
  const Buffer bytes = pair.sent(size + each.payload_bytes);
  REQUIRE(pair.fault(bytes).empty());
  CHECK(pair.frame.type == FrameType::immediate);
  CHECK(pair.frame.compact == compact);
  CHECK(pair.frame.credits == 9);
  CHECK(pair.frame.header == header);
  CHECK(pair.frame.payload.size() == each.payload_bytes);
  if (each.payload_bytes != 0) CHECK(pair.frame.payload.data() == bytes.data() + size);
}

TEST_CASE("compact frames have the documented layout") {
  CodecPair pair{all_features};
  const std::string handle = "a100000000000000 a200000000000000", match = "0807060504030201";
  const auto immediate = [&](MessageType type) {
    return pair.sent(pair.a.immediate(pair.out, 2, pair.header(type)));
  };
  CHECK(pair.sent(pair.a.noop(pair.out, 7)) == from_hex("e0 07"));
  CHECK(pair.sent(pair.a.completion(pair.out, 1, FrameType::put_done, 5, 4096)) ==
        from_hex("e1 01 d5 00 00100000 0500000000000000"));
  const RemoteFragment sink[] = {{0x1000, 0x2000}};
  CHECK(
      pair.sent(pair.a.put_ack(pair.out, 0, 5, 6, {0xbeef, sink, true})) ==
      from_hex("e2 00 0100 efbe0000 0500000000000000 0600000000000000 0010000000000000 00200000"));
  CHECK(immediate(MessageType::put) ==
        from_hex("e4 02 3300 24232221" + match + "1817161514131211" + handle));
  CHECK(immediate(MessageType::ack) == from_hex("e5 02 0000 34333231" + handle + match));
  CHECK(immediate(MessageType::get) ==
        from_hex("e6 02 3300 24232221" + match + handle + "34333231"));
  CHECK(immediate(MessageType::reply) == from_hex("e7 02 0000 00000000" + handle));
}

TEST_CASE("a message that a compact frame cannot express goes plain") {
  CodecPair pair{all_features};
  wire::Header header = pair.header(MessageType::put);
  SECTION("routed") { header.destination.nid = Nid::from_nid4(0x00020000c0000263); }
  SECTION("forwarded") { header.source.nid = Nid::from_nid4(0x00020000c0000263); }
  SECTION("another PID") { header.destination.pid = 7; }
  SECTION("a wide portal") { header.portal = 1 << 16; }
  REQUIRE(pair.a.immediate(pair.out, 0, header) == immediate_header_bytes);
  REQUIRE(pair.fault(pair.sent(immediate_header_bytes)).empty());
  CHECK(pair.frame.header == header);
}

TEST_CASE("a compact frame is refused until it has been agreed") {
  CodecPair pair{feature_remote_invalidation};
  CHECK_THAT(pair.fault(from_hex("e0 00")), Contains("shorter"));
}

TEST_CASE("a batch gives its messages in order, and its last one has the credits") {
  const std::string put = "3300 24232221 0807060504030201 1817161514131211";
  const Buffer batch = from_hex("eb 02" + put + "aabb" + "e3 05" + put + "ccddee");
  CodecPair pair{feature_compact_frames | feature_batches};
  REQUIRE(pair.fault(batch).empty());
  CHECK(pair.frame.credits == 0);
  CHECK(Buffer(pair.frame.payload.begin(), pair.frame.payload.end()) == from_hex("aabb"));
  REQUIRE(pair.b.decode(pair.frame.rest, pair.frame) == nullptr);
  CHECK(pair.frame.credits == 5);
  CHECK(Buffer(pair.frame.payload.begin(), pair.frame.payload.end()) == from_hex("ccddee"));
  CHECK(pair.frame.rest.empty());

  CHECK_THAT(pair.fault(from_hex("eb 02" + put + "aabb")), Contains("ends too soon"));
  CHECK_THAT(pair.fault(from_hex("e8 00" + put)), Contains("unknown kind"));
  CHECK_THAT(CodecPair{feature_compact_frames}.fault(batch), Contains("unknown kind"));
}

TEST_CASE("a descriptor allows invalidation only between peers that agreed on it") {
  const std::uint32_t count = GENERATE(1, 2, 257);
  const bool allowed = GENERATE(false, true);
  const Features features = GENERATE(0U, 1U, 2U, 3U);
  const bool get = GENERATE(false, true);
  CodecPair pair{features};
  const auto fragments = numbered_fragments(count);
  const Descriptor sink{77, fragments, allowed};
  const std::uint32_t size =
      get ? pair.a.get_request(pair.out, 0, pair.header(MessageType::get), 6, sink)
          : pair.a.put_ack(pair.out, 0, 5, 6, sink);
  if (features == 0) CHECK(size == (get ? 136 : 72) + 12 * count);

  REQUIRE(pair.fault(pair.sent(size)).empty());
  CHECK(pair.frame.peer_cookie == 6);
  CHECK(pair.frame.sink.rkey == 77);
  CHECK(std::ranges::equal(pair.frame.sink.fragments, fragments));
  CHECK(pair.frame.sink.may_invalidate == (allowed && pair.a.has(feature_remote_invalidation)));
}

TEST_CASE("a descriptor's lengths are summed in 64 bits") {
  const RemoteFragment huge[] = {{0, 0xffffffff}, {0, 2}};
  CHECK(Descriptor{0, huge}.total_bytes() == 0x100000001);
}

TEST_CASE("surplus bytes are ignored, and are no confirmation beyond the declared length") {
  CodecPair pair;
  Buffer bytes = pair.sent(pair.a.confirmation(pair.out, 0, 3));
  REQUIRE(pair.fault(bytes).empty());
  CHECK(pair.frame.confirmation == 3U);
  store<le32>(bytes, 60, offsetof(RawCommon, size_bytes));
  REQUIRE(pair.fault(bytes).empty());
  CHECK_FALSE(pair.frame.confirmation);
}

TEST_CASE("each malformed field is named") {
  struct Case {
    std::size_t offset;
    std::uint32_t value;
    const char* fault;
  };
  const Case each =
      GENERATE(Case{0, 0x45726963, "magic"}, Case{4, 0x00d60011, "version"},
               Case{4, 0x00d80012, "type"}, Case{4, 0x00c00012, "type"}, Case{8, 149, "length"},
               Case{8, 47, "length"}, Case{8, 127, "too short"}, Case{8, 135, "too short"},
               Case{8, 147, "overruns"}, Case{12, 1, "checksum"}, Case{16, 9, "NIDs"},
               Case{24, 9, "incarnations"}, Case{32, 9, "NIDs"}, Case{40, 9, "incarnations"},
               Case{48, 9, "another node"}, Case{72, 4, "unknown type"}, Case{72, 1, "no GET"},
               Case{76, 1, "more payload"}, Case{4, 0x00d20012, "neither"},
               Case{132, 0, "no fragment"}, Case{132, 258, "257"}, Case{132, 2, "overruns"});
  CodecPair pair;
  const auto fragments = numbered_fragments(1);
  Buffer bytes =
      pair.sent(pair.a.get_request(pair.out, 0, pair.header(MessageType::get), 1, {1, fragments}));
  REQUIRE(pair.fault(bytes).empty());
  store<le32>(bytes, each.value, each.offset);
  CHECK_THAT(pair.fault(bytes), Contains(each.fault));
}

TEST_CASE("an IMMEDIATE must hold the payload that it declares") {
  CodecPair pair;
  Buffer bytes = pair.sent(pair.a.immediate(pair.out, 0, pair.header(MessageType::put, 8)) + 8);
  store<le32>(bytes, 9, 76);
  CHECK_THAT(pair.fault(bytes), Contains("less payload"));
}

TEST_CASE("whatever decodes from damaged bytes lies inside them") {
  const unsigned seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  std::mt19937 random{seed};
  const auto fragments = numbered_fragments(3);
  unsigned accepted = 0, refused = 0, strayed = 0;
  for (int round = 0; round < 4000; ++round) {
    CodecPair pair{round % 2 != 0 ? all_features : 0};
    Buffer bytes = pair.sent(
        random() % 2 != 0 ? pair.a.immediate(pair.out, 0, pair.header(MessageType::put, 20)) + 20
                          : pair.a.put_ack(pair.out, 0, 1, 2, {3, fragments, true}));
    bytes[random() % bytes.size()] = static_cast<std::byte>(random());
    if (random() % 4 == 0) bytes = Buffer(bytes.begin(), bytes.begin() + random() % bytes.size());
    if (!pair.fault(bytes).empty()) {
      ++refused;
      continue;
    }
    ++accepted;
    const Bytes payload = pair.frame.payload;
    if (pair.frame.type == FrameType::immediate && !payload.empty() &&
        (payload.size() != pair.frame.header.payload_bytes ||
         payload.data() + payload.size() > bytes.data() + bytes.size())) {
      ++strayed;
    }
  }
  CHECK(strayed == 0);
  CHECK(accepted > 500);
  CHECK(refused > 500);
}

}  // namespace ulnet::rdma::test
