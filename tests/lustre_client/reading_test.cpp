// A file's bytes are right, or the read fails with the reason.
#include "tests/lustre_client/site.hpp"

namespace ulnet::lustre::test {
namespace {

constexpr std::uint64_t unit = 64 * kibibyte;

TEST_CASE_METHOD(Site, "each kind of layout gives the file's bytes and size") {
  std::string data = pattern(3 * mebibyte + 17);
  add("striped", {.layout = stripe(data, unit, {1, 2, 3})});
  add("odd stripes", {.layout = stripe(data, 3 * unit, {4, 5})});
  const Fid on_mdt = add("progressive",
                         {.layout = composite_layout(
                              {{plain_layout(2 * unit, {}, 0x100), 0, 2 * unit},
                               {stripe(data, unit, {6}, 2 * unit, mebibyte), 2 * unit, mebibyte},
                               {stripe(data, mebibyte, {7, 8}, mebibyte), mebibyte}})},
                         root_fid, mdt1_sequence);
  disk.objects[on_mdt] = data.substr(0, 2 * unit);
  for (const char* name : {"striped", "odd stripes", "progressive"}) {
    INFO(name);
    CHECK(digest(expect(read(name))) == digest(data));
    const Extent extent = expect(stat(name)).extent;
    CHECK(extent.size == data.size());
    CHECK(extent.mtime == object_time);
    File file = expect(open(name));
    CHECK(digest(expect(read(file, 2 * mebibyte + 5))) == digest(data.substr(2 * mebibyte + 5)));
  }
  await([&] { return disk.locks == 0; });
  CHECK(count(Opcode::cancel) >= 9);
}

TEST_CASE_METHOD(Site, "holes read as zeros, and can be skipped") {
  std::string data = pattern(3 * mebibyte);
  add("holes",
      {.layout = composite_layout({{stripe(data.substr(0, 100), unit, {1, 2}), 0, mebibyte},
                                   {plain_layout(unit, {}), mebibyte, 2 * mebibyte, 0, 0},
                                   {stripe(data, unit, {3}, 2 * mebibyte), 2 * mebibyte}})});
  add("no layout", {.size = 5000});
  std::fill(&data[100], &data[2 * mebibyte], '\0');
  CHECK(digest(expect(read("holes"))) == digest(data));
  CHECK(expect(open("holes")).next_data(99) == 99);
  CHECK(expect(open("holes")).next_data(100) == 2 * mebibyte);
  CHECK(expect(read("no layout")) == std::string(5000, '\0'));
}

TEST_CASE_METHOD(Site, "a sequential reader has both OSTs at work ahead of it") {
  add("f", {.layout = stripe(pattern(12 * mebibyte), mebibyte, {1, 2})});
  File file = expect(open("f"));
  expect(file.read(caller, 5 * mebibyte, 100));
  CHECK(count(Opcode::read) == 1);
  for (const std::uint64_t offset : {0 * mebibyte, mebibyte})
    expect(file.read(caller, offset, mebibyte));
  await([&] { return count(Opcode::read) == 4; });
}

TEST_CASE_METHOD(Site, "a long read uses the largest request that the OSTs allow") {
  disk.ost_read_bytes = GENERATE(1, 3, 4) * mebibyte;
  const std::string data = pattern(24 * mebibyte + 5000);
  add("f", {.layout = stripe(data, GENERATE(3 * unit, 6 * mebibyte), {1, 2})});
  std::uint64_t largest = 0;
  script([&](Turn& turn) {
    if (turn.opcode == 3) largest = std::max(largest, get(turn.request[3], 8, 4));
  });
  CHECK(digest(expect(read("f"))) == digest(data));
  script([](Turn&) {});
  CHECK(largest == disk.ost_read_bytes);
}

TEST_CASE_METHOD(Site, "a long read survives a short object, a gap in its bulk and a later fault") {
  std::string data = pattern(8 * mebibyte);
  add("f", {.layout = stripe(data, mebibyte, {1, 2})});
  unsigned faults = 0;
  SECTION("an object ends within the first piece") {
    disk.objects[object_id(1)].resize(mebibyte + 100);
    std::fill(&data[2 * mebibyte + 100], &data[3 * mebibyte], '\0');
    for (const std::size_t hole : {4 * mebibyte, 6 * mebibyte})
      std::fill_n(&data[hole], mebibyte, '\0');
    faults = 1;
  }
  SECTION("a piece is short, and the next is not") {
    script([&](Turn& turn) {
      if (turn.opcode != 3 || turn.bulk->size() <= mebibyte) return;
      turn.piece_bytes = page_bytes;
      turn.status = 2 * page_bytes;
      turn.bulk->resize(2 * page_bytes);
      ++faults;
    });
  }
  SECTION("only the last MiB cannot be read") {
    script([&](Turn& turn) {
      if (turn.opcode != 3 || fid_at(turn.request[1], 8) != object_id(2)) return;
      if (get(turn.request[3], 0, 8) + turn.status > 3 * mebibyte) turn.status = -EIO, ++faults;
    });
    data.resize(7 * mebibyte);
  }
  File file = expect(open("f"));
  std::string text;
  while (text.size() < data.size())
    text += as_text(expect(file.read(caller, text.size(), mebibyte)).bytes);
  script([](Turn&) {});
  CHECK(digest(text) == digest(data));
  CHECK(faults > 0);
}

TEST_CASE_METHOD(Site, "a small file comes in the reply, if the server offers that") {
  const std::string data = pattern(10'000);
  add("f", {.layout = stripe(data, unit, {1})});
  const bool is_offered = GENERATE(true, false);
  bool was_short = !is_offered;
  script([&](Turn& turn) {
    if (turn.opcode == 8 && !is_offered) set(turn.reply[0], {6, 1, 0x1});
    if (turn.opcode == 3) was_short = (get(turn.request[1], 96, 4) & 0x400000) != 0;
  });
  CHECK(digest(expect(read("f"))) == digest(data));
  script([](Turn& turn) {
    if (turn.opcode == 3) turn.bulk->resize(turn.bulk->size() + 8);
  });
  CHECK(was_short == is_offered);
  check_error(read("f").error(), EIO, "too long");
}

TEST_CASE_METHOD(Site, "a file that cannot be read rightly is refused with the reason") {
  const Bytes good = stripe(pattern(100), unit, {1});
  const auto refuses = [&](DiskFile file, int code, const std::string& reason) {
    add("f", std::move(file));
    check_error(read("f").error(), code, reason);
  };
  refuses({.flags = 0x800000, .layout = good}, ENOKEY, "encrypted");
  refuses({.layout = plain_layout(unit, {}, 0x80000001), .size = 9}, ENODATA, "released");
  CHECK(expect(stat("f")).extent.size == 9);
  refuses({.layout = composite_layout({{plain_layout(unit, {}, 0x80000001), 0, eof, 0, 0}})},
          ENODATA, "released");
  refuses({.layout = plain_layout(unit, {1}, 0x40000001)}, EIO, "lost");
  refuses({.layout = plain_layout(unit, {1, 0})}, EIO, "lost");
  refuses({.layout = plain_layout(unit, {1, 2})}, EIO, "object on OST 0");
  refuses({.layout = plain_layout(unit, {700})}, EIO, "knows no fs-OST0007");
  refuses({.layout = plain_layout(unit, {1}, 0x2)}, EOPNOTSUPP, "unknown pattern");
  refuses({.layout = plain_layout(0, {1})}, EPROTO, "malformed layout");
  refuses({.layout = form(64, {{0, 4, 0x0bd70bd0}})}, EOPNOTSUPP, "foreign");
  refuses({.layout = form(64, {{0, 4, 0x0bdf0bd0}})}, EOPNOTSUPP, "unknown layout");
  refuses({.layout = composite_layout({{good, 0, eof, 0, 0x110}})}, EOPNOTSUPP, "compressed");
  refuses({.layout = composite_layout({{good, 0, eof, 0, 0x8010}})}, EOPNOTSUPP, "unknown flags");
  refuses({.layout = composite_layout({{good, 0, eof, 1, 0x11}})}, EIO, "stale");
  refuses({.layout = composite_layout({{good}, {good}})}, EPROTO, "range of a component");
  refuses({.layout = composite_layout({{good}}), .size = 101}, EIO, "only 100 of the file's 101");
  CHECK(count(Opcode::read) == 0);
}

TEST_CASE_METHOD(Site, "a mirror that is stale, short, away or faulty is passed over") {
  const std::string data = pattern(200'000);
  ComponentForm first{stripe(pattern(200'000, 2), unit, {2}), 0, eof, 1, 0x12};
  std::optional<std::uint64_t> size;
  unsigned hits = 0;
  const auto on_first = [&](std::uint32_t opcode, const std::function<void(Turn&)>& act) {
    script([&hits, opcode, act](Turn& turn) {
      if (turn.target == "fs-OST0000_UUID" && turn.opcode == opcode) act(turn), ++hits;
    });
  };
  SECTION("stale") { first.flags |= hits = 1; }
  SECTION("ending early") { first.end = unit, hits = 1; }
  SECTION("shorter than the MDT says") {
    disk.objects[object_id(2)].clear(), size = 200'000, hits = 1;
  }
  SECTION("away") {
    on_first(8, [](Turn& turn) { turn.status = -ENODEV; });
  }
  SECTION("failing") {
    on_first(3, [](Turn& turn) { turn.status = -EIO; });
  }
  SECTION("corrupt") {
    on_first(3, [](Turn& turn) { turn.bulk->front() ^= std::byte{1}; });
  }
  add("f",
      {.layout = composite_layout({first, {stripe(data, unit, {1}), 0, eof, 2}}), .size = size});
  CHECK(digest(expect(read("f"))) == digest(data));
  script([](Turn&) {});
  CHECK(hits > 0);
}

TEST_CASE("checksums have their standard values, across fragments") {
  std::string text = "123456789";
  const Fragment bulk[] = {{text.data(), 4}, {text.data() + 4, 5}};
  for (const auto& [type, sum] : {std::pair{0x4000U, 0xe3069283U}, {0x2000U, 0x091e01deU}}) {
    const Bytes body = form(208, {{0, 8, 0x100000}, {96, 4, type}, {100, 4, sum}});
    CHECK(check_read(expect(Message::decode(reply_form(3, 9, {body}))), bulk, 9));
  }
}

TEST_CASE("the T10 checksum is the Adler-32 of each page's Internet checksum") {
  // The example of RFC 1071 sums to dd f2, and a page of ones to ff ff.
  std::string text(page_bytes, '\xff');
  text.append("\x00\x01\xf2\x03\xf4\xf5\xf6\xf7\x00", 9);
  const Fragment bulk{text.data(), text.size()};
  const Bytes body = form(208, {{0, 8, 0x100000}, {96, 4, 0x6000}, {100, 4, 0x00550030}});
  const Message reply = expect(Message::decode(reply_form(3, page_bytes + 9, {body})));
  CHECK(check_read(reply, {&bulk, 1}, text.size()));
  text.back() = 1;
  CHECK(check_read(reply, {&bulk, 1}, text.size()).code() == Errc::corrupt);
}

TEST_CASE_METHOD(Site, "bad data is read again, and in the end refused") {
  const std::string data = pattern(2 * unit);
  add("f", {.layout = stripe(data, unit, {GENERATE(1U, 2U)})});  // Each type of checksum.
  unsigned faults = 2;
  script([&](Turn& turn) {
    if (turn.opcode == 3 && faults > 0) turn.bulk->back() ^= std::byte{1}, --faults;
  });
  CHECK(digest(expect(read("f"))) == digest(data));
  change([&] { CHECK(std::exchange(faults, 100) == 0); });
  check_error(read("f").error(), EIO, "checksum");

  script([](Turn& turn) {
    if (turn.opcode == 3) turn.status = 0, turn.bulk.reset();
  });
  check_error(read("f").error(), EIO, "sends less than it has");
  script([](Turn& turn) {
    if (turn.opcode == 3) turn.bulk->resize(page_bytes);
  });
  check_error(read("f").error(), EIO, "sent 4096 bytes and reported 131072");
}

TEST_CASE_METHOD(Site, "a change under a reader never shows as zeros") {
  std::string data = pattern(unit + 5000);
  const Fid fid = add("f", {.layout = composite_layout({{plain_layout(unit, {}, 0x100), 0, unit},
                                                        {stripe(data, unit, {1}, unit), unit}})});
  disk.objects[fid] = data.substr(0, unit);
  File file = expect(open("f"));
  std::unique_lock lock{disk.mutex};
  std::uint64_t offset = 0;
  SECTION("migrated off the MDT") {
    disk.files[fid].layout = stripe(data, unit, {2});
    disk.objects[fid].clear();
  }
  SECTION("migrated, and the old object destroyed") {
    disk.files[fid].layout = stripe(data, unit, {2, 3});
    disk.objects.erase(object_id(1));
  }
  SECTION("truncated within the last page") {
    data.resize(unit + 4500);
    disk.objects[object_id(1)].resize(data.size());
    offset = unit;
  }
  SECTION("truncated to nothing") { disk.objects[fid] = disk.objects[object_id(1)] = data = ""; }
  SECTION("rewritten during the read") {
    disk.objects[object_id(1)].clear();
    disk.script = [&](Turn& turn) {
      if (turn.opcode == 3 && turn.status == 0) stripe(data, unit, {1}, unit);
    };
  }
  lock.unlock();
  CHECK(digest(expect(read(file, offset))) == digest(data.substr(offset)));
  script([](Turn&) {});
}

TEST_CASE_METHOD(Site, "a reader sees a component that was first written after the open") {
  const std::string data = pattern(3 * unit);
  std::vector<ComponentForm> components{{plain_layout(unit, {}), 0, unit, 0, 0},
                                        {stripe(data, unit, {1}, unit), unit}};
  const Fid fid = add("f", {.layout = composite_layout(components)});
  File file = expect(open("f"));
  components[0] = {stripe(data, unit, {2}, 0, unit), 0, unit};
  change([&] { disk.files[fid].layout = composite_layout(components); });
  CHECK(digest(expect(read(file))) == digest(data));
}

TEST_CASE_METHOD(Site, "a reader leaves a mirror that becomes stale") {
  options.layout_lifetime = {};
  std::vector<ComponentForm> mirrors{{stripe("old", unit, {1}), 0, eof, 1},
                                     {stripe("old", unit, {2}), 0, eof, 2}};
  const Fid fid = add("f", {.layout = composite_layout(mirrors)});
  File file = expect(open("f"));
  mirrors[0].flags |= 1;
  stripe("newer", unit, {2});
  change([&] { disk.files[fid].layout = composite_layout(mirrors); });
  CHECK(expect(read(file)) == "newer");
}

TEST_CASE_METHOD(Site, "a file that is removed or released while open fails") {
  const Fid fid = add("f", {.layout = stripe("data", unit, {1})});
  File file = expect(open("f"));
  change([&] {
    disk.objects.clear();
    disk.files[fid].layout = plain_layout(unit, {}, 0x80000001);
  });
  check_error(read(file).error(), ENODATA, "released");
  change([&] { disk.files.erase(fid); });
  check_error(read(file).error(), ESTALE, "removed");
}

}  // namespace
}  // namespace ulnet::lustre::test
