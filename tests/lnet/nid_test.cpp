#include <random>

#include "tests/support/events.hpp"

namespace ulnet::test {
namespace {

TEST_CASE("NIDs are read in every form, and printed in one") {
  const auto [text, canonical] = GENERATE(table<std::string, std::string>({
      {"192.0.2.1@tcp", "192.0.2.1@tcp"},
      {"192.0.2.1@tcp0", "192.0.2.1@tcp"},
      {"192.0.2.010@TCP01", "192.0.2.10@tcp1"},
      {"192.0.2.9", "192.0.2.9@tcp"},
      {"198.18.0.5@o2ib65535", "198.18.0.5@o2ib65535"},
      {"FD00:0::1@tcp1", "fd00::1@tcp1"},
      {"2001:db8::7", "2001:db8::7@tcp"},
      {"0@lo", "0@lo"},
      {"0x11@gni2", "17@gni2"},
      {"401@kfi", "401@kfi"},
      {"7@bxi3f1", "7@bxi3f1"},
      {"a0b@<17:2>", "a0b@<17:2>"},
      {"*", "<?>"},
      {"<?>", "<?>"},
  }));
  CHECK(to_string(nid(text)) == canonical);
}

TEST_CASE("text that is no NID is refused with its cause") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {"", "IPv4"},
      {"1@tcp", "IPv4"},
      {"192.0.2.256@tcp", "IPv4"},
      {"192.0.2.1.5@tcp", "IPv4"},
      {"192.0.2.-1@tcp", "IPv4"},
      {"fd00::1@o2ib", "IPv4"},
      {"[fd00::1]@tcp", "IPv6"},
      {"192.0.2.1@", "no such type"},
      {"192.0.2.1@udp", "no such type"},
      {"192.0.2.1@tcp65536", "65535"},
      {"1@lo", "only address"},
      {"0@lo1", "no number"},
      {"4294967296@gni", "32-bit"},
  }));
  const auto result = Nid::parse(text);
  REQUIRE(result.code() == Errc::invalid_argument);
  CHECK_THAT(result.error().message(), Catch::Contains("'" + text + "'") && Catch::Contains(cause));
}

TEST_CASE("a NID has the layouts of the wire") {
  CHECK(nid("192.168.1.2@tcp3").nid4() == 0x00020003c0a80102);
  CHECK(nid("192.168.1.2@tcp3").bytes() == Nid::Bytes{0, 2, 0, 3, 0xc0, 0xa8, 1, 2});
  CHECK(nid("fd00::1@tcp").bytes() ==
        Nid::Bytes{12, 2, 0, 0, 0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});
  CHECK(Nid::loopback().nid4() == 0x0009000000000000);
  CHECK(Nid::from_nid4(~std::uint64_t{0}).is_any());
  CHECK(nid("10.0.0.9@tcp") < nid("10.0.1.2@tcp"));
  CHECK(must(Nid::from_bytes({0, 2, 0, 0, 10, 0, 0, 1, 0xee})) == nid("10.0.0.1@tcp"));
  CHECK_FALSE(Nid::from_bytes({13, 2}));
}

TEST_CASE("process ids are read as they are printed") {
  for (const char* text : {"12345-10.0.0.1@tcp", "U4000-fd00::2@tcp1", "LNET_PID_ANY-<?>"}) {
    CHECK(to_string(must(ProcessId::parse(text))) == text);
  }
  CHECK(must(ProcessId::parse("U7-0@lo")).pid == (user_pid_flag | 7));
  CHECK(must(ProcessId::parse("10.0.0.1@tcp")).pid == lustre_pid);
  CHECK_FALSE(ProcessId::parse("x-10.0.0.1@tcp"));
}

TEST_CASE("any NID with a 4-byte address survives being printed and read") {
  std::mt19937_64 random{1};
  for (int i = 0; i < 3000; ++i) {
    const Net net{static_cast<NetType>(random() % 24), static_cast<std::uint16_t>(random())};
    if (net.type == NetType::lo) continue;
    const Nid original{net, static_cast<std::uint32_t>(random())};
    REQUIRE(nid(to_string(original)) == original);
  }
}

}  // namespace
}  // namespace ulnet::test
