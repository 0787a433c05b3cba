// Servers that restart, move, take their time or answer badly.
#include "tests/lustre_client/site.hpp"

namespace ulnet::lustre::test {
namespace {

struct SiteWithFile : Site {
  SiteWithFile() { add("f", {.layout = stripe(data, mebibyte, {1, 2})}); }
  void check_file() { CHECK(digest(expect(read("f"))) == digest(data)); }

  // A request can leave just before the client sees the old server go, and is then lost.
  void allow_for_lost_requests() { options.request_timeout = options.connect_timeout = 2s; }

  const std::string data = pattern(2 * mebibyte);
};

TEST_CASE_METHOD(SiteWithFile,
                 "a client reconnects after an eviction, and disconnects at its end") {
  check_file();
  CHECK(server->client_count() == 3);
  unsigned reads = 0;
  script([&](Turn& turn) {
    if (turn.opcode == 3 && ++reads == 1) server->forget_clients();
  });
  check_file();
  CHECK(count(Opcode::ost_connect) > 2);
  disconnect();
  CHECK(server->client_count() == 0);
}

TEST_CASE_METHOD(SiteWithFile, "nothing is asked of a restarted target until it has recovered") {
  allow_for_lost_requests();
  check_file();
  server.emplace(disk, nid(1));
  int recovering = 3;
  script([&](Turn& turn) {
    if (turn.target != "fs-OST0000_UUID" || turn.opcode == 8 || recovering == 0) return;
    if (turn.opcode != 13) disk.offences.emplace_back("a request during recovery");
    turn.status = -EAGAIN;
    --recovering;
  });
  CHECK(expect(stat("f")).extent.size == data.size());
  script([](Turn&) {});
  CHECK(recovering == 0);
}

TEST_CASE_METHOD(SiteWithFile, "targets and the MGS are found on their failover node") {
  allow_for_lost_requests();
  const bool was_connected = GENERATE(false, true);
  if (was_connected) check_file();
  server.emplace(disk, nid(2));
  check_file();
}

TEST_CASE_METHOD(SiteWithFile, "the configuration is read again for a new or moved target") {
  check_file();
  const Server third{disk, nid(3)};
  change([&] { disk.log.add_target("OST", 5, {nid(3)}); });
  add("new", {.layout = stripe("new", mebibyte, {500})});
  CHECK(expect(read("new")) == "new");

  change([&] { disk.log.add_target("OST", 0, {nid(1), nid(4)}); });
  const Server fourth{disk, nid(4)};
  unsigned readings = count(Opcode::log_open), refusals = 0;
  script([&](Turn& turn) {
    if (turn.target != "fs-OST0000_UUID" || turn.server == nid(4)) return;
    turn.status = -ENODEV;
    ++refusals;
  });
  check_file();
  script([](Turn&) {});
  CHECK(refusals > 0);
  CHECK(count(Opcode::log_open) > readings);
}

TEST_CASE_METHOD(SiteWithFile, "the log can skip records, and take an OST out of service") {
  disk.log.add_marker(1 | 4);
  disk.log.add(0xcf00f, {"fs-OST0000", "osc.active=0"});
  disk.log.add_marker(2 | 4);
  check_file();
  disconnect();
  change([&] { disk.log.add(0xcf00f, {"fs-OST0001", "osc.active=0"}); });
  check_error(read("f").error(), EIO, "fs-OST0001_UUID is out of service");
}

TEST_CASE_METHOD(SiteWithFile,
                 "a wait for a server ends by the timeout, or when the caller gives up") {
  script([](Turn& turn) {
    if (turn.opcode == 8) turn.status = -ENODEV;
  });
  SECTION("timeout") {
    options.patience = 1s;
    check_error(read("f").error(), ETIMEDOUT, "fs-OST0001_UUID: unavailable");
  }
  SECTION("caller") {
    caller.gives_up = [&] { return count(Opcode::ost_connect) > 4; };
    CHECK(read("f").code() == interrupted);
  }
}

TEST_CASE_METHOD(SiteWithFile, "a refusal or a wrong address says so") {
  check_error(connect(fmt::format("{}:/other", nid(1))).error(), ENOENT, "no filesystem 'other'");
  check_error(connect("192.0.2.1@o2ib7:/fs").error(), ENETUNREACH, "192.0.2.1@o2ib7");
  script([](Turn& turn) {
    if (turn.opcode == 38) turn.status = -EACCES;
  });
  check_error(find("f").error(), EACCES, "refuses this client");
  script([](Turn& turn) {
    if (turn.opcode == 8) set(turn.reply[0], {0, 1, 0});
  });
  check_error(read("f").error(), EOPNOTSUPP, "server-side locks");
}

TEST_CASE_METHOD(SiteWithFile,
                 "a slow answer is awaited after an early reply, and a lost one repeated") {
  options.request_timeout = options.connect_timeout = 1s;
  options.slack = 200ms;
  const std::string small = pattern(128 * kibibyte);
  add("small", {.layout = stripe(small, 64 * kibibyte, {3, 4})});
  unsigned slow = 0, lost = 0;
  script([&](Turn& turn) {
    if (turn.opcode != 3) return;
    if (turn.target == "fs-OST0001_UUID" && ++slow == 1) turn.delay = 1600ms;
    if (turn.target == "fs-OST0000_UUID" && ++lost == 1) turn.is_dropped = true;
    turn.has_bulk_last = true;
  });
  CHECK(digest(expect(read("small"))) == digest(small));
  script([](Turn&) {});
  CHECK(slow == 1);
  CHECK(lost == 2);
}

TEST_CASE_METHOD(SiteWithFile, "a request that the server postpones is repeated") {
  int left = 3;
  script([&](Turn& turn) {
    if (turn.opcode == 34 && left-- > 0) turn.status = -EINPROGRESS;
  });
  check_file();
  CHECK(count(Opcode::getattr_name) == 4);
}

TEST_CASE_METHOD(SiteWithFile, "a bad reply fails its call and no other") {
  const auto fails = [&](const std::function<void(Bytes&)>& spoil, int code, const char* reason) {
    script([spoil](Turn& turn) {
      if (turn.opcode == 34) turn.spoil = spoil;
    });
    check_error(find("f").error(), code, reason);
  };
  constexpr std::size_t body = 48, inode = body + 184;
  fails([](Bytes& reply) { reply.resize(20); }, EPROTO, "header");
  fails([](Bytes& reply) { reply.resize(300); }, EPROTO, "list of buffers");
  fails([](Bytes& reply) { set(reply, {0, 4, UINT32_MAX}); }, EPROTO, "list of buffers");
  fails([](Bytes& reply) { set(reply, {8, 4, 0xd30bd00b}); }, EOPNOTSUPP, "big-endian");
  fails([](Bytes& reply) { set(reply, {body + 16, 4, 33}); }, EPROTO, "another request");
  fails([](Bytes& reply) { set(reply, {body + 20, 4, 0x80000000}); }, EIO, "error");
  fails([](Bytes& reply) { set(reply, {inode, 8, 0}); }, EPROTO, "FID");
  fails([](Bytes& reply) { set(reply, {inode + 148, 4, 5000}); }, EPROTO, "layout");
  fails(
      [](Bytes& reply) {
        set(reply, {inode + 42, 1, 0});
      },
      EPROTO, "neither a layout nor a size");
  script([](Turn&) {});
  check_file();
}

TEST_CASE_METHOD(SiteWithFile, "an idle client pings, and answers callbacks") {
  disk.log.add(0xcf009, {});
  set(disk.log.records.back(), {16 + 8, 4, 1});
  check_file();
  server->call_back(nid(9));
  await([&] { return count(Opcode::ping) >= 3 && disk.callback_answers == std::vector{-EINVAL}; });
}

}  // namespace
}  // namespace ulnet::lustre::test
