#include "selftest/load/checker.hpp"

#include <catch2/catch.hpp>

namespace ulnet::selftest {
namespace {

struct CheckerFixture {
  std::unique_ptr<Node> node = *Node::create({});
  Checker checker;
  std::vector<std::byte> scratch;

  Buffer buffer(std::uint32_t size, std::uint32_t fragments,
                MemoryKind memory = MemoryKind::pool) const {
    return *Buffer::make(*node, {.size = size, .fragments = fragments, .memory = memory});
  }
  std::vector<std::byte> copy_of(const Buffer& data) {
    const auto bytes = data.read(scratch);
    return {bytes.begin(), bytes.end()};
  }
};

TEST_CASE_METHOD(CheckerFixture, "fragments hold the whole size, and none touches the next") {
  const auto memory = GENERATE(MemoryKind::pool, MemoryKind::registered, MemoryKind::unregistered);
  const std::uint32_t size = GENERATE(0, 1, 3976, 1 << 20);
  const std::uint32_t count = GENERATE(1, 7, 256);
  const Buffer data = buffer(size, count, memory);
  REQUIRE(data.fragments().size() == count);
  std::size_t total = 0, touching = 0;
  const std::byte* end = nullptr;
  for (const Fragment& fragment : data.fragments()) {
    touching += static_cast<const std::byte*>(fragment.data) <= end ? 1 : 0;
    end = static_cast<const std::byte*>(fragment.data) + fragment.size;
    total += fragment.size;
  }
  CHECK(total == size);
  CHECK(touching == 0);
  checker.fill(data, 5);
  CHECK(checker.verify(data, 5).empty());
}

TEST_CASE_METHOD(CheckerFixture, "each flipped bit is found and placed") {
  const Buffer data = buffer(77, 3);
  checker.fill(data, 1);
  const auto good = copy_of(data);
  for (std::size_t bit = 0; bit < good.size() * 8; ++bit) {
    auto bad = good;
    bad[bit / 8] ^= std::byte{1} << bit % 8;
    data.write(bad);
    REQUIRE_THAT(checker.verify(data, 1),
                 Catch::StartsWith("byte " + std::to_string(bit / 8) + " of 77"));
  }
}

TEST_CASE_METHOD(CheckerFixture, "stale, missing, shifted and overrunning data is found") {
  const Buffer data = buffer(16384, 4);
  checker.fill(data, 1);
  SECTION("stale") { checker.fill(data, 0); }
  SECTION("missing") { checker.spoil(data, 1); }
  SECTION("shifted") {
    auto bytes = copy_of(data);
    std::rotate(bytes.begin(), bytes.begin() + GENERATE(1, 8, 4096), bytes.end());
    data.write(bytes);
  }
  SECTION("overrunning") { static_cast<std::byte*>(data.fragments()[2].data)[4096] = {}; }
  CHECK_FALSE(checker.verify(data, 1).empty());
}

TEST_CASE_METHOD(CheckerFixture, "lst's simple check looks at the ends of each page alone") {
  std::vector<std::byte> data(4096 + 1024);
  Checker::fill_lst(data);
  CHECK(data[0] == std::byte{0xb3});
  CHECK_FALSE(checker.verify_lst(data, DataCheck::simple, true).empty());
  const std::size_t place = GENERATE(0, 8, 4087, 4088, 4096, 4104, 5111, 5119);
  data[place] ^= std::byte{1};
  const bool at_an_end = place == 0 || place == 4088 || place == 4096 || place == 5119;
  CHECK(checker.verify_lst(data, DataCheck::simple, false).empty() != at_an_end);
  CHECK_FALSE(checker.verify_lst(data, DataCheck::full, false).empty());
}

TEST_CASE_METHOD(CheckerFixture, "lst's simple check takes data from a kernel with larger pages") {
  const std::size_t page_bytes = GENERATE(4096, 16384, 65536);
  const std::size_t size = GENERATE(8, 8192, 65536, 65544, 1 << 20);
  // What a kernel leaves alone is stale: zeros, its own poison, or any other bytes.
  std::vector<std::uint64_t> words(size / 8,
                                   GENERATE(0UL, 0xbeefbeefbeefbeef, 0x0123456789abcdefUL));
  const auto data = std::as_writable_bytes(std::span{words});
  for (std::size_t begin = 0; begin < size; begin += page_bytes) {
    Checker::fill_lst(data.subspan(begin, 8));
    Checker::fill_lst(data.subspan(std::min(begin + page_bytes, size) - 8, 8));
  }
  CHECK(checker.verify_lst(data, DataCheck::simple, false).empty());

  SECTION("a piece that did not arrive is still found") {
    Checker::spoil_lst(data.subspan(size > 8192 ? 4096 : 0, std::min<std::size_t>(size, 4096)));
  }
  SECTION("so is a wrong word at the end of a page of any size") {
    words[std::min<std::size_t>(size, 65536) / 8 - 1] = 0;
  }
  CHECK_FALSE(checker.verify_lst(data, DataCheck::simple, false).empty());
}

}  // namespace
}  // namespace ulnet::selftest
