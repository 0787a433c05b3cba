#include <catch2/catch.hpp>
#include <random>

#include <ulnet/support/bytes.hpp>

#include "selftest/wire/lst.hpp"

namespace ulnet::selftest::lst {
namespace {

using Wire = std::array<std::byte, message_bytes>;

Wire encoded(const Message& message) {
  Wire bytes{};
  encode(message, bytes);
  return bytes;
}

const TestRequest client_test{.reply_id = 1,
                              .bulk_id = 2,
                              .session = {3, 4},
                              .batch_id = 5,
                              .service = ServiceId::brw,
                              .loops = -1,
                              .concurrency = 7,
                              .is_client = 1,
                              .destination_count = 9,
                              .direction = Direction::write,
                              .check = Check::full,
                              .length = 8192,
                              .offset = 16};

TEST_CASE("a TEST request has its unaligned fields where a kernel looks for them") {
  const Wire bytes = encoded({client_test});
  const auto at32 = [&](std::size_t offset) -> std::uint32_t { return load<le32>(bytes, offset); };
  const auto at64 = [&](std::size_t offset) -> std::uint64_t { return load<le64>(bytes, offset); };
  CHECK(std::vector{at32(0), at32(4), at32(8), at32(20)} == std::vector{0xeeb0f00dU, 1U, 8U, 1U});
  CHECK(std::vector{at64(24), at64(32), at64(40), at64(48), at64(56)} ==
        std::vector{1UL, 2UL, 3UL, 4UL, 5UL});
  CHECK(std::vector{at32(64), at32(68), at32(72), at32(78)} == std::vector{11U, ~0U, 7U, 9U});
  CHECK(load<le16>(bytes, 76) == 0x0101);
  CHECK(std::vector{at32(82), at32(86), at32(90)} == std::vector{0x00030002U, 8192U, 16U});
}

TEST_CASE("without the bulk feature a TEST request has the older parameters") {
  const Wire bytes = encoded({client_test, 0});
  CHECK(load<le32>(bytes, 82) == 2);
  CHECK(load<le32>(bytes, 90) == 3);
  CHECK(std::get<TestRequest>(decode(bytes)->body).check == Check::full);
}

TEST_CASE("a statistics reply fills the message") {
  Wire bytes{};
  const StatReply reply{.running_ms = 1,
                        .rpc = {.sent = 2, .bulk_put_bytes = 3},
                        .lnet = {.recv_count = 4, .drop_length = 5}};
  CHECK(encode({reply}, bytes) == message_bytes);
  CHECK(load<le64>(bytes, 28) == ~0UL);
  CHECK(load<le32>(bytes, 44) == 1);
  CHECK(load<le32>(bytes, 68) == 2);
  CHECK(load<le64>(bytes, 92) == 3);
  CHECK(load<le32>(bytes, 116) == 4);
  CHECK(load<le64>(bytes, 152) == 5);
}

TEST_CASE("a big-endian message is read by its magic") {
  const Wire bytes = encoded({.body = client_test, .big_endian = true});
  CHECK(bytes[0] == std::byte{0xee});
  CHECK(bytes[81] == std::byte{9});
  const auto message = decode(bytes);
  REQUIRE(message);
  CHECK(message->big_endian);
  CHECK(encoded({message->body}) == encoded({client_test}));
}

TEST_CASE("any body of any type encodes back to the bytes that it came from") {
  std::mt19937 random{7};
  for (std::uint32_t round = 0; round < 640; ++round) {
    Wire bytes = encoded({.features = round / 16 % 2});
    store(bytes, le32{round % 16}, 8);
    std::generate(bytes.begin() + 24, bytes.end(),
                  [&] { return static_cast<std::byte>(random()); });
    const auto message = decode(bytes);
    REQUIRE(message);
    Wire again{};
    std::fill(bytes.begin() + encode(*message, again), bytes.end(), std::byte{0});
    REQUIRE(again == bytes);
  }
}

TEST_CASE("a message of the wrong length, magic or type is refused") {
  Wire bytes = encoded({});
  CHECK(decode(std::span{bytes}.first(159)).code() == Errc::truncated);
  CHECK(decode(std::vector<std::byte>(161)).code() == Errc::too_large);
  store(bytes, le32{16}, 8);
  CHECK(decode(bytes).code() == Errc::protocol_error);
  CHECK(decode(Wire{}).code() == Errc::protocol_error);
}

TEST_CASE("a name ends within its field") {
  CHECK(Name::from(std::string(40, 'x')).text() == std::string(31, 'x'));
  Name unterminated;
  unterminated.letters.fill('y');
  CHECK(unterminated.text().size() == 31);
}

TEST_CASE("a destination is a nid4 and a PID") {
  const std::vector<ProcessId> list{{*Nid::parse("192.0.2.1@tcp")},
                                    {*Nid::parse("192.0.2.2@o2ib3"), 7}};
  const auto bytes = encode_destinations(list);
  CHECK(load<le64>(bytes, 12) == 0x00050003c0000202UL);
  CHECK(load<le32>(bytes, 20) == 7);
  CHECK(decode_destinations(bytes, false) == list);
}

TEST_CASE("transfers that crash a kernel are known") {
  CHECK(check_safe_for_kernel(8, 0));
  CHECK(check_safe_for_kernel(1 << 20, 0));
  for (const std::uint32_t size : {0, 1, 1001, (1 << 20) + 8})
    CHECK_FALSE(check_safe_for_kernel(size, 0));
  CHECK_FALSE(check_safe_for_kernel(4096, 8));
}

}  // namespace
}  // namespace ulnet::selftest::lst
