#include <random>

#include <ulnet/lnd/header_codec.hpp>
#include "lnet/wire/ping_buffer.hpp"
#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::test {
namespace {

using wire::MessageType;

Bytes from_hex(std::string text) {
  std::erase(text, ' ');
  Bytes bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(text.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

Errc decode4(const Bytes& bytes, wire::Header& header) {
  return wire::decode_header4(std::span{bytes}.first<wire::header4_bytes>(), header);
}

const std::string header_ends = "0200000a00000200 0100000a00000200 39300000 07000000";

TEST_CASE("each type of header has its fields where the protocol puts them") {
  const wire::Header common{{nid("10.0.0.2@tcp")}, {nid("10.0.0.1@tcp"), 7}};
  const wire::Header put{
      common.destination, common.source, MessageType::put, 5, {1, 2}, 3, 4, 9, 6, 0};
  const wire::Header get{
      common.destination, common.source, MessageType::get, 0, {1, 2}, 3, 0, 9, 6, 8};
  const wire::Header ack{
      common.destination, common.source, MessageType::ack, 0, {1, 2}, 3, 0, 0, 0, 8};
  const wire::Header reply{common.destination, common.source, MessageType::reply, 5, {1, 2}};
  const std::string handle = "0100000000000000 0200000000000000";
  const std::pair<wire::Header, std::string> cases[] = {
      {put, "01000000 05000000" + handle + "0300000000000000 0400000000000000 09000000 06000000"},
      {get, "02000000 00000000" + handle + "0300000000000000 09000000 06000000 08000000 00000000"},
      {ack, "00000000 00000000" + handle + "0300000000000000 08000000 00000000 0000000000000000"},
      {reply, "03000000 05000000" + handle + std::string(48, '0')}};
  for (const auto& [header, body] : cases) {
    Bytes small(wire::header4_bytes);
    wire::encode_header4(header, std::span{small}.first<wire::header4_bytes>());
    CHECK(small == from_hex(header_ends + body));
    wire::Header decoded;
    REQUIRE(decode4(small, decoded) == Errc::ok);
    CHECK(decoded == header);

    wire::Header wide = header;
    wide.source.nid = nid("fd00::1@tcp");
    CHECK_FALSE(wire::fits_header4(wide));
    std::array<std::byte, wire::header16_bytes> large{};
    wire::encode_header16(wide, large);
    CHECK(std::equal(large.begin() + 40, large.end(), small.begin() + 16));
    REQUIRE(wire::decode_header16(large, decoded) == Errc::ok);
    CHECK(decoded == wide);
  }
}

TEST_CASE("a header of no known type, or with a payload that it may not have, is refused") {
  const auto [type_and_length, expected] = GENERATE(table<std::string, Errc>({
      {"04000000 00000000", Errc::protocol_error},
      {"00000000 01000000", Errc::too_large},
      {"02000000 01000000", Errc::too_large},
      {"01000000 01001000", Errc::too_large},
      {"03000000 00001000", Errc::ok},
  }));
  wire::Header header;
  CHECK(decode4(from_hex(header_ends + type_and_length + std::string(80, '0')), header) ==
        expected);
}

TEST_CASE("a ping buffer is written little-endian, and read in either order") {
  const wire::PingBuffer buffer{0x1e, lustre_pid, 2, {{nid("192.168.1.2@tcp")}}};
  const Bytes little = from_hex(
      "676e6970 1e000000 39300000 02000000  0000000000000900 02000000 00000000"
      "0201a8c000000200 dec0aa15 00000000");
  const Bytes big = from_hex(
      "70696e67 0000001e 00003039 00000002  0009000000000000 00000002 00000000"
      "00020000c0a80102 15aac0de 00000000");
  CHECK(wire::encode_ping_buffer(buffer) == little);
  CHECK(must(wire::decode_ping_buffer(little, 200)) == buffer);
  CHECK(must(wire::decode_ping_buffer(big, 200)) == buffer);

  const auto cut = std::span{little}.first(40);
  CHECK(wire::decode_ping_buffer(cut, 200).code() == Errc::truncated);
  CHECK(must(wire::ping_buffer_length(cut)) == 48);
  CHECK(wire::decode_ping_buffer(little, 0).code() == Errc::too_large);
}

TEST_CASE("a large primary NID stays first, and damage to the buffer is survived") {
  const wire::PingBuffer buffer{
      .entries = {{nid("fd00::1@tcp")}, {nid("10.0.0.1@o2ib"), wire::NiStatus::down}}};
  const Bytes bytes = wire::encode_ping_buffer(buffer);
  CHECK(bytes.size() == 32 + 16 + 24);
  CHECK(must(wire::decode_ping_buffer(bytes, 200)).entries == buffer.entries);

  std::mt19937 random{2};
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    Bytes damaged = bytes;
    damaged[random() % damaged.size()] = static_cast<std::byte>(random());
    const auto decoded = wire::decode_ping_buffer(damaged, 200);
    refused += decoded ? 0 : 1;
    if (decoded && decoded->entries.size() > 3) FAIL("more entries than bytes for them");
  }
  CHECK(refused > 0);
}

}  // namespace
}  // namespace ulnet::test
