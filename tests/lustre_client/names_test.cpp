// Directories on several MDTs, links, extended attributes and permissions.
#include "tests/lustre_client/site.hpp"

namespace ulnet::lustre::test {
namespace {

TEST_CASE("an address has failover nodes, their NIDs, a filesystem and a path") {
  const Address address =
      expect(Address::parse("10.0.0.1@tcp,10.1.0.1@o2ib:fd00::2@tcp1:10.0.0.3:/fs/a:/b"));
  std::string nodes;
  for (const auto& nids : address.mgs_nodes) nodes += fmt::format("({})", fmt::join(nids, " "));
  CHECK(nodes == "(10.0.0.1@tcp 10.1.0.1@o2ib)(fd00::2@tcp1)(10.0.0.3@tcp)");
  CHECK(address.filesystem + ' ' + address.path == "fs /a:/b");
  for (const char* bad : {"", "fs", ":/fs", "10.0.0.1@tcp:/", "10.0.0.1@tcp::/fs", "10.0.0.300:/fs",
                          "*:/fs", "10.0.0.1@tcp:/ninechars"}) {
    CHECK(Address::parse(bad).code() == Errc::invalid_argument);
  }
}

TEST_CASE_METHOD(Site, "a long directory on another MDT is listed whole, each name once") {
  const Fid directory = add("d", {.mode = 040755}, root_fid, mdt1_sequence);
  std::string names;
  for (int i = 10; i < 60; ++i) {
    add(std::to_string(i), {}, directory);
    names += fmt::format("{} ", i);
  }
  CHECK(expect(list("d")) == names);
  CHECK(count(Opcode::readpage) > 2);
  CHECK(expect(find("/d/../d/./17")).is_regular());
  CHECK(find("d/17/").code() == Errc{ENOTDIR});
  CHECK(find("d/9").code() == Errc::not_found);
  CHECK(find("d/" + std::string(256, 'x')).code() == Errc{ENAMETOOLONG});
  CHECK(find("..").code() == Errc{EXDEV});
}

TEST_CASE_METHOD(Site, "a striped directory is read from its stripes") {
  const std::vector<Fid> stripes{add("", {.mode = 040755}),
                                 add("", {.mode = 040755}, {}, mdt1_sequence)};
  // By the sum of bytes, "a" is odd and "b" even. By FNV-1a they are 0xaf63dc4c8601ec8c and
  // 0xaf63df4c8601f1a5.
  const auto [hash_type, stripe_of_a] =
      GENERATE(table<std::uint32_t, int>({{1, 1}, {2, 0}, {4, 1}, {0x80000002, 1}}));
  const Fid master = add("d", {.mode = 040755, .layout = striping_form(hash_type, stripes)});
  add("a stripe's own name", {}, master);
  const Fid a = add("a", {}, stripes[stripe_of_a]), b = add("b", {}, stripes[1 - stripe_of_a]);
  CHECK(expect(list("d")) == "a b ");
  CHECK(expect(find("d/a")).fid == a);
  CHECK(expect(find("d/b")).fid == b);
  CHECK(find("d/c").code() == Errc::not_found);
  CHECK(expect(stat("d")).nlink == 4);
  change([&] { disk.files[master].layout = striping_form(4, {stripes[0], Fid{}}); });
  check_error(list("d").error(), EIO, "stripe of the directory is lost");
}

TEST_CASE_METHOD(Site, "a directory that becomes striped meanwhile is read again") {
  const Fid directory = add("d", {.mode = 040755}), stripe = add("", {.mode = 040755});
  add("a", {}, stripe);
  const Inode before = expect(find("d"));
  change([&] { disk.files[directory].layout = striping_form(2, {stripe}); });
  CHECK(expect(list_directory(filesystem(), caller, before)).size() == 1);
  CHECK(look_up(filesystem(), caller, before, "a"));
}

TEST_CASE_METHOD(Site, "a directory that cannot be read rightly is refused") {
  add("encrypted", {.mode = 040755, .flags = 0x800000});
  add("foreign", {.mode = 040755, .layout = form(64, {{0, 4, 0x0cd50cd0}})});
  add("../escape", {}, add("hostile", {.mode = 040755}));
  check_error(list("encrypted").error(), ENOKEY, "encrypted");
  check_error(list("foreign").error(), EOPNOTSUPP, "foreign");
  check_error(list("hostile").error(), EPROTO, "directory entry");
  script([](Turn& turn) {
    if (turn.opcode == 37) set(*turn.bulk, {8, 8, 0});
  });
  check_error(list("").error(), EPROTO, "no progress");
}

TEST_CASE_METHOD(Site, "symbolic links are followed within the filesystem") {
  const Fid directory = add("d", {.mode = 040755}), file = add("f", {});
  add("up", {.mode = 0120777, .link = "../f"}, directory);
  add("to d", {.mode = 0120777, .link = "d/"});
  add("loop", {.mode = 0120777, .link = "loop"});
  add("absolute", {.mode = 0120777, .link = "/f"});
  CHECK(expect(find("to d/up")).fid == file);
  const Inode link = expect(resolve_path(filesystem(), caller, "to d/up", false));
  CHECK(expect(read_link(filesystem(), caller, link)) == "../f");
  CHECK(find("loop").code() == Errc{ELOOP});
  check_error(find("absolute").error(), EXDEV, "absolute target '/f'");
}

TEST_CASE_METHOD(Site, "extended attributes need the right to read, and trusted ones are hidden") {
  const std::string large = pattern(60'000);  // Its reply is cut at first.
  add("f", {.mode = 0100600, .uid = 1000, .xattrs = {{"user.a", large}, {"trusted.b", "x"}}});
  const Inode inode = expect(find("f"));
  CHECK(digest(expect(get_xattr(filesystem(), caller, inode, "user.a"))) == digest(large));
  CHECK(expect(list_xattrs(filesystem(), caller, inode)) == std::string{"user.a"} + '\0');
  CHECK(get_xattr(filesystem(), caller, inode, "user.c").code() == Errc{ENODATA});
  CHECK(get_xattr(filesystem(), {0, 0}, inode, "trusted.b").code() == Errc{ENODATA});
  CHECK(get_xattr(filesystem(), {7, 7}, inode, "user.a").code() == Errc::permission_denied);
}

TEST_CASE_METHOD(Site, "modes and ACLs decide for each caller") {
  const Bytes acl =
      acl_form({{1, 6, 0}, {2, 4, 11}, {2, 0, 12}, {4, 0, 0}, {8, 4, 21}, {16, 4, 0}, {32, 0, 0}});
  add("acl", {.mode = 0100640, .uid = 10, .gid = 20, .acl = acl});
  add("masked", {.mode = 0100614, .uid = 10, .gid = 20, .acl = acl});
  add("not the group", {.mode = 0100604, .uid = 10, .gid = 20});
  add("f", {}, add("private", {.mode = 040710, .uid = 10, .gid = 20}));
  const auto readable = [&](std::uint32_t uid, const std::vector<std::uint32_t>& groups) {
    caller = {uid, 99, [groups] { return groups; }};
    std::string names;
    for (const char* name : {"acl", "masked", "not the group", "private/f"}) {
      const Errc code = read(name).code();
      if (code != Errc::permission_denied)
        names += fmt::format("{}{},", name, code == Errc::ok ? "" : "?");
    }
    return names + (list("private") ? "private" : "");
  };
  CHECK(readable(10, {}) == "acl,masked,not the group,private/f,private");
  CHECK(readable(11, {}) == "acl,not the group,");
  CHECK(readable(12, {21}) == "not the group,");
  CHECK(readable(13, {20}) == "private/f,");
  CHECK(readable(13, {20, 21}) == "acl,private/f,");
  CHECK(readable(13, {}) == "masked,not the group,");
  CHECK(readable(0, {}) == "masked,not the group,");
  caller.groups = [] { return std::nullopt; };
  CHECK(read("not the group").code() == Errc::permission_denied);
}

TEST_CASE_METHOD(Site, "root reads its own files only if the site does not squash it") {
  add("own", {.mode = 0100600});
  add("public", {});
  caller = {0, 0};
  CHECK(read("own"));
  change([&] {
    CHECK(disk.open_files == 0);
    disk.squashes_root = true;
  });
  CHECK(read("own").code() == Errc::permission_denied);
  CHECK(read("public"));
  CHECK(count(Opcode::enqueue) == 2);
}

TEST_CASE_METHOD(Site, "the usage is added up where the MDT does not") {
  const Usage usage = expect(filesystem().usage(caller));
  CHECK(usage.bytes == 2 * 1000 * 4096);
  CHECK(usage.files == 2 * 70);
}

}  // namespace
}  // namespace ulnet::lustre::test
