#include "tests/lnet/lone_node.hpp"

namespace ulnet::test {
namespace {

TEST_CASE_METHOD(LoneNode, "entries with ignore bits come first, then each class in list order") {
  const MemoryDescriptor once{.accept_put = true, .threshold = 1};
  const auto attach_as = [&](std::uint64_t name, const MatchEntry& entry) {
    MemoryDescriptor descriptor = once;
    descriptor.user_data = name;
    attach(entry, descriptor);
  };
  attach_as(4, {.match_bits = 5});
  attach_as(5, {.match_bits = 5});
  attach_as(3, {.match_bits = 5, .insert_first = true});
  attach_as(2, {.match_bits = 4, .ignore_bits = 1});
  attach_as(1, {.ignore_bits = 7, .insert_first = true});
  for (std::uint64_t bits = 100; bits < 400; ++bits) attach_as(0, {.match_bits = bits});

  for (std::uint64_t name = 1; name <= 5; ++name) {
    REQUIRE(put(1, {.match_bits = 5}));
    CHECK(arrivals.all.back().user_data == name);
    CHECK(arrivals.all.back().released);
  }
  CHECK_FALSE(put(1, {.match_bits = 5}));
}

TEST_CASE_METHOD(LoneNode, "a buffer takes only its operation, from its process") {
  attach({.match_bits = 1}, {.accept_get = true});
  attach({.from = {Nid{}, 99}, .match_bits = 2}, {.accept_put = true});
  attach({.from = {nid("10.0.0.1@tcp"), any_pid}, .match_bits = 3}, {.accept_put = true});
  attach({.from = {Nid::loopback(), any_pid}, .match_bits = 4}, {.accept_put = true});
  for (std::uint64_t bits = 1; bits <= 4; ++bits)
    CHECK(put(1, {.match_bits = bits}) == (bits == 4));
  CHECK(node->statistics().counters.at("drop_count") == 3);
}

TEST_CASE_METHOD(LoneNode, "a portal's first entry fixes whether it is unique or wildcard") {
  attach({.from = {Nid::loopback()}}, {.accept_put = true});
  CHECK(worker.attach({.portal = portal}, {.accept_put = true, .handler = &arrivals}).code() ==
        Errc::not_permitted);
}

TEST_CASE_METHOD(LoneNode, "messages pack back to back until less than max_size is left") {
  attach({}, {.accept_put = true, .max_size_bytes = 40});
  CHECK_FALSE(put(41));
  REQUIRE(put(33));
  REQUIRE(put(27));
  CHECK_FALSE(arrivals[1].released);
  REQUIRE(put(1));
  CHECK(arrivals[1].offset == 33);
  CHECK(arrivals[2].offset == 60);
  CHECK(arrivals[2].released);
  CHECK(std::equal(data.begin(), data.begin() + 27, inbox.begin() + 33));
}

TEST_CASE_METHOD(LoneNode, "a message that is too long is dropped, and tries no later entry") {
  attach({}, {.accept_put = true}, 10);
  attach({}, {.accept_put = true}, 100);
  CHECK_FALSE(put(11));
  CHECK(put(10));
  CHECK(put(0));  // Being full is not being exhausted.
  CHECK_FALSE(arrivals[1].released);
}

TEST_CASE_METHOD(LoneNode, "a remote offset is honoured up to the end of the buffer") {
  attach({}, {.accept_put = true, .remote_offset = true, .truncate = true});
  REQUIRE(put(20, {.offset = 90}));
  CHECK(arrivals[0].offset == 90);
  CHECK(arrivals[0].size_bytes == 10);
  CHECK(inbox[100] == std::byte{0});
  CHECK(put(5, {.offset = 100}));
  CHECK_FALSE(put(5, {.offset = 101}));
  CHECK_FALSE(put(5, {.offset = 0xffffffff}));
}

TEST_CASE_METHOD(LoneNode, "a retained buffer stays until it is unlinked") {
  const BufferId id = attach({}, {.accept_put = true, .threshold = 1, .retain = true});
  REQUIRE(put(1));
  CHECK_FALSE(arrivals[0].released);
  CHECK_FALSE(put(1));

  must(worker.unlink(id));
  CHECK(arrivals.size() == 1);
  CHECK(worker.unlink(id).code() == Errc::not_found);
  attach({}, {.accept_put = true});
  settle();
  CHECK(arrivals[1].type == EventType::unlink);
  CHECK(arrivals[1].released);
  CHECK(worker.unlink(id).code() == Errc::not_found);
}

TEST_CASE_METHOD(LoneNode, "a buffer that is unlinked while busy is released by its last event") {
  settle();
  const BufferId id = attach({}, {.accept_put = true});
  start_put(1);
  start_put(1);
  worker.flush();
  must(worker.unlink(id));
  settle();
  REQUIRE(arrivals.size() == 2);
  CHECK_FALSE(arrivals[0].released);
  CHECK(arrivals[1].released);
  CHECK(arrivals[1].type == EventType::put);
}

TEST_CASE_METHOD(LoneNode, "a buffer that never acknowledges leaves the PUT to its deadline") {
  attach({}, {.accept_put = true, .never_ack = true});
  REQUIRE(put(1, {.ack = true, .timeout = 50ms}));
  drive_until({&worker}, [&] { return results.released() == 1; });
  CHECK(results[0].type == EventType::ack);
  CHECK(results[0].status == Errc::timed_out);
}

TEST_CASE_METHOD(LoneNode, "PUTs that wait on a lazy portal are served in the order they came") {
  must(node->set_lazy(portal, true));
  for (std::uint64_t i = 0; i < 3; ++i) CHECK_FALSE(put(10, {.header_data = i}));
  attach({}, {.accept_put = true, .threshold = 2});
  settle();
  REQUIRE(arrivals.size() == 2);
  attach({}, {.accept_put = true});
  settle();
  for (std::uint64_t i = 0; i < 3; ++i) CHECK(arrivals[i].header_data == i);
}

TEST_CASE_METHOD(LoneNode, "a call that is wrong fails at once, and has no event") {
  const ProcessId self{Nid::loopback()};
  const std::vector<Fragment> too_many(max_fragments + 1, part(0, 1));
  const Fragment too_long{inbox.data(), max_message_bytes + 1}, null{nullptr, 1};
  const auto put_code = [&](PutRequest request) {
    request.handler = &results;
    return worker.put(request).code();
  };
  CHECK(put_code({.target = self, .fragments = too_many}) == Errc::too_large);
  CHECK(put_code({.target = self, .fragments = {&too_long, 1}}) == Errc::too_large);
  CHECK(put_code({.target = self, .fragments = {&null, 1}}) == Errc::invalid_argument);
  CHECK(put_code({.target = self, .portal = portal_count}) == Errc::invalid_argument);
  CHECK(put_code({}) == Errc::invalid_argument);
  CHECK(worker.get({.target = self}).code() == Errc::invalid_argument);

  const auto attach_code = [&](std::uint32_t index, MemoryDescriptor descriptor) {
    descriptor.handler = &arrivals;
    return worker.attach({.portal = index}, descriptor).code();
  };
  CHECK(attach_code(0, {.accept_put = true}) == Errc::not_permitted);
  CHECK(attach_code(portal_count, {.accept_put = true}) == Errc::invalid_argument);
  CHECK(attach_code(portal, {}) == Errc::invalid_argument);
  CHECK(attach_code(portal, {.accept_put = true, .max_size_bytes = 1}) == Errc::invalid_argument);
  CHECK(attach_code(portal, {.accept_put = true, .threshold = 0}) == Errc::invalid_argument);
  node.reset();
  CHECK(results.size() + arrivals.size() == 0);
}

}  // namespace
}  // namespace ulnet::test
