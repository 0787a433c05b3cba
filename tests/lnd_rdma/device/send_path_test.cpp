// The paths of a payload: inline, chain, copy and RDMA write, from any memory.
#include <sys/mman.h>

#include <ulnet/support/unique_fd.hpp>

#include "rig.hpp"

namespace verbs_test {
namespace {

constexpr size_t page = 4096;
constexpr size_t largest_immediate = 3976;
constexpr size_t mebibyte = 1 << 20;

TEST_CASE("a chained send copies nothing, at any offset and across pages") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  Duo duo(profile, {{"send_path", "chain"}});
  const size_t most_fragments = duo.a.number("send_sge") - 1;
  const auto room = duo.b.unregistered_memory(largest_immediate);
  uint64_t sent = 0;
  for (const auto memory : {duo.a.pool_memory(4 * page), duo.a.application_memory(4 * page)}) {
    const size_t to_boundary = page - reinterpret_cast<uintptr_t>(memory.data()) % page;
    for (const size_t offset : {size_t{0}, size_t{3}, to_boundary - 1, to_boundary}) {
      for (const size_t size : {size_t{33}, size_t{1001}, largest_immediate}) {
        for (const size_t count : {size_t{1}, std::min<size_t>(most_fragments, 31)}) {
          for (const Verb verb : {Verb::put, Verb::get}) {
            CAPTURE(profile, offset, size, count, verb);
            duo.move(verb, duo.a, scatter(memory.subspan(offset), size, count), duo.b,
                     whole(room.first(size)));
            ++sent;
          }
        }
      }
    }
  }
  CHECK(duo.a.counted("sends_chain") == sent);
  CHECK(duo.a.counted("sends_copy") == 0);
  CHECK(duo.a.counted("payload_bytes_copied") == 0);
}

TEST_CASE("a chain joins regions, merges adjacent fragments and skips empty ones") {
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"send_path", "chain"}});
  Fragments data = scatter(duo.a.pool_memory(2000), 2000, 100, 0);
  data.insert(data.begin() + 50, {nullptr, 0});
  data.push_back(whole(duo.a.application_memory(1000)).front());
  duo.move(Verb::put, duo.a, data, duo.b, whole(duo.b.pool_memory(3000)));
  CHECK(duo.a.counted("sends_chain") == 1);
}

TEST_CASE("what cannot be chained is copied, and counted by its reason") {
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"send_path", "chain"}});
  const Verb verb = GENERATE(Verb::put, Verb::get);
  Station& a = duo.a;
  const auto copies_for = [&](const std::string& reason, const Fragments& data) {
    CAPTURE(reason);
    a.mark();
    duo.move(verb, a, data, duo.b, whole(duo.b.pool_memory(3000)));
    CHECK(a.counted(reason) == 1);
    CHECK(a.counted("sends_copy") == 1);
    CHECK(a.counted("sends_chain") == 0);
    CHECK(a.counted("payload_bytes_copied") == 3000);
  };
  copies_for("copies_too_many_fragments", scatter(a.pool_memory(page), 3000, a.number("send_sge")));
  copies_for("copies_unregistered", whole(a.unregistered_memory(3000)));
  copies_for("copies_unregistered",
             {whole(a.pool_memory(2999)).front(), whole(a.unregistered_memory(1)).front()});

  const auto memory = a.unregistered_memory(3000);
  const auto all_but_one_byte = a.node().register_memory(memory.data(), 2999);
  REQUIRE(all_but_one_byte.code() == Errc::ok);
  copies_for("copies_unregistered", whole(memory));
}

TEST_CASE("the automatic path follows its thresholds") {
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"inline_threshold", "0"},
                                                      {"chain_threshold", "1000"},
                                                      {"chain_fragment_threshold", "600"}});
  const auto memory = duo.a.pool_memory(2 * page);
  const auto takes = [&](const std::string& path, size_t size, size_t count) {
    CAPTURE(path, size, count);
    duo.a.mark();
    duo.move(Verb::put, duo.a, scatter(memory, size, count), duo.b, whole(duo.b.pool_memory(size)));
    CHECK(duo.a.counted(path) == 1);
  };
  takes("copies_small", 999, 1);
  takes("sends_chain", 1000, 1);
  takes("copies_small", 1100, 2);
  takes("sends_chain", 1200, 2);
  takes("sends_chain", largest_immediate, 1);
  takes("sends_rdma", largest_immediate + 1, 1);
}

TEST_CASE("a message is inlined up to the granted size, and never above it") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const bool compact = GENERATE(false, true);
  Duo duo(profile, {{"send_path", "inline"}, {"compact_frames", compact ? "1" : "0"}});
  const size_t header = compact ? 40 : 120;
  const size_t grant = duo.a.number("max_inline");
  const size_t largest = grant > header ? grant - header : 0;
  const auto memory = duo.a.unregistered_memory(page);
  for (size_t size = std::max<size_t>(largest, 4) - 2; size <= largest + 2; ++size) {
    CAPTURE(profile, compact, grant, size);
    duo.a.mark();
    duo.move(Verb::put, duo.a, scatter(memory, size, 2), duo.b, whole(duo.b.pool_memory(size)));
    CHECK(duo.a.counted("sends_inline") == (size <= largest ? 1 : 0));
    CHECK(duo.a.counted("inline_too_large") == (size <= largest ? 0 : 1));
  }
}

TEST_CASE("an inline message with more fragments than gather entries is copied first") {
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"send_path", "inline"}});
  duo.move(Verb::put, duo.a, scatter(duo.a.unregistered_memory(page), 50, 50), duo.b,
           whole(duo.b.pool_memory(50)));
  CHECK(duo.a.counted("payload_bytes_copied") == 50);
  CHECK(duo.a.counted("inline_too_large") == (duo.a.number("max_inline") >= 90 ? 0 : 1));
}

TEST_CASE("a small message arrives whole, however the provider treats an inline list") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  for (const size_t size : {1, 8, 17, 40, 56}) {
    for (const size_t count : {size_t{1}, std::min<size_t>(size, 2)}) {
      for (const Verb verb : {Verb::put, Verb::get}) {
        CAPTURE(size, count, verb);
        duo.move(verb, duo.a, scatter(duo.a.unregistered_memory(100), size, count), duo.b,
                 whole(duo.b.pool_memory(size)));
      }
    }
  }
  CHECK((duo.a.counted("sends_inline") != 0) == (duo.a.number("max_inline") != 0));
  CHECK(duo.a.counted("connections_closed") == 0);
}

TEST_CASE("memory that can be neither pinned nor copied fails its own operation alone") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const size_t size = GENERATE(2 * page, mebibyte / 4);
  const Verb verb = GENERATE(Verb::put, Verb::get);
  CAPTURE(size, verb);
  const ulnet::UniqueFd empty_file{memfd_create("truncated", MFD_CLOEXEC)};
  void* const bad = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, empty_file.get(), 0);
  REQUIRE(bad != MAP_FAILED);
  const auto start = [&](uint64_t bits, const Fragments& memory) -> Tracker& {
    duo.attach(duo.b, bits, whole(duo.b.pool_memory(size)));
    return verb == Verb::put ? duo.put(duo.a, duo.b.nid(), bits, memory)
                             : duo.get(duo.a, duo.b.nid(), bits, memory);
  };
  Tracker& before = start(1, whole(duo.a.unregistered_memory(size)));
  Tracker& doomed = start(2, {{bad, size}});
  Tracker& after = start(3, whole(duo.a.unregistered_memory(size)));
  CHECK(duo.finish(doomed) == ulnet::errc_from_errno(EFAULT));
  CHECK(duo.finish(before) == Errc::ok);
  CHECK(duo.finish(after) == Errc::ok);
  CHECK(duo.a.counted("connections_closed") == 0);
  munmap(bad, size);
}

TEST_CASE("registered bulk moves without a copy, up to 1 MiB over 257 pages") {
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"expose_gaps", "1"}});
  const auto source = duo.a.application_memory(mebibyte + page);
  const auto sink = duo.b.application_memory(mebibyte + page);
  for (const Verb verb : {Verb::put, Verb::get}) {
    duo.move(verb, duo.a, scatter(source, mebibyte, 1), duo.b, scatter(sink, mebibyte, 1));
    duo.move(verb, duo.a, scatter(source, mebibyte, 256), duo.b, scatter(sink, mebibyte, 255));
  }
  CHECK(duo.a.counted("sends_rdma") == 4);
  CHECK(duo.a.counted("payload_bytes_copied") == 0);
  // A registration over the scattered sinks would expose their gaps.
  const bool has_windows = duo.b.property("memory_windows") == "on";
  CHECK(duo.b.counted("sink_bytes_copied") == (has_windows ? 0 : 2 * mebibyte));
}

TEST_CASE("unregistered bulk is bounced when small and registered when large") {
  Duo duo(GENERATE(from_range(Testbed::profiles())), {{"register_threshold", "100000"}});
  const Verb verb = GENERATE(Verb::put, Verb::get);
  for (const size_t size : {99999, 100000}) {
    duo.move(verb, duo.a, whole(duo.a.unregistered_memory(size)), duo.b,
             whole(duo.b.unregistered_memory(size)));
  }
  CHECK(duo.a.counted("source_bounces") == 1);
  CHECK(duo.a.counted("source_registrations") == 1);
  CHECK(duo.a.counted("payload_bytes_copied") == 99999);
  // Without windows a bounce buffer would need a registration of its own.
  const bool has_windows = duo.b.property("memory_windows") == "on";
  CHECK(duo.b.counted("sink_registrations") == (has_windows ? 1 : 2));
  CHECK(duo.b.counted("sink_bytes_copied") == (has_windows ? 99999 : 0));
}

TEST_CASE("a sink may span regions") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const Fragments room{whole(duo.b.pool_memory(30000)).front(),
                       whole(duo.b.application_memory(20000)).front()};
  for (const Verb verb : {Verb::put, Verb::get}) {
    duo.move(verb, duo.a, whole(duo.a.pool_memory(50000)), duo.b, room);
  }
  CHECK(duo.b.counted("sink_bounces_scattered") == 2);
}

TEST_CASE("read-only memory can be the source of any size of PUT") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  void* zeros = mmap(nullptr, mebibyte, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (const size_t size : {size_t{8}, page, mebibyte}) {
    const Fragments room = whole(duo.b.pool_memory(size));
    fill(room, 1);
    duo.attach(duo.b, size, room);
    CHECK(duo.finish(duo.put(duo.a, duo.b.nid(), size, {{zeros, size}})) == Errc::ok);
    CHECK((contents(room) == Bytes(size)));
  }
  munmap(zeros, mebibyte);
}

TEST_CASE("memory mapped anew at the same address carries its new bytes") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  const bool registers = GENERATE(false, true);
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  void* address = mmap(nullptr, mebibyte, PROT_NONE, flags, -1, 0);
  const auto other = duo.b.pool_memory(mebibyte);
  for (int round = 0; round < 3; ++round) {
    for (const size_t size : {size_t{3000}, size_t{20000}, mebibyte / 2}) {
      CAPTURE(registers, round, size);
      // Mapping over the old pages unmaps them, and lets no other thread take the address.
      REQUIRE(mmap(address, mebibyte, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0) == address);
      ulnet::RegisteredMemory registration;
      if (registers) {
        auto registered = duo.a.node().register_memory(address, size);
        REQUIRE(registered.code() == Errc::ok);
        registration = *std::move(registered);
      }
      duo.move(Verb::put, duo.a, {{address, size}}, duo.b, whole(other.first(size)));
      duo.move(Verb::get, duo.b, whole(other.first(size)), duo.a, {{address, size}});
    }
  }
  munmap(address, mebibyte);
}

}  // namespace
}  // namespace verbs_test
