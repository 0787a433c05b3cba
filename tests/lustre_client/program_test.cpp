// The program ulustre, run from a shell against the scripted server.
#include <fcntl.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <ulnet/support/unique_fd.hpp>

#include "tests/lustre_client/site.hpp"

namespace ulnet::lustre::test {
namespace {

struct Shell : Site {
  Shell() {
    REQUIRE(::mkdtemp(folder.data()) != nullptr);
    const Fid tree = add("tree", {.mode = 040555}, root_fid, mdt1_sequence);
    add("text", {.layout = stripe("hello\n", mebibyte, {1})}, tree);
    add("link", {.mode = 0120777, .link = "text"}, tree);
    add("odd\nname", {.mode = 0104755, .xattrs = {{"user.a", "b"}}}, tree);
    std::string sparse(8 * mebibyte, '\0');
    sparse.back() = 'x';
    add("sparse", {.layout = stripe(sparse, mebibyte, {2, 3})}, tree);
    add("released", {.layout = plain_layout(mebibyte, {}, 0x80000001), .size = 9},
        add("bad", {.mode = 040755}));
    add("private", {.mode = 0100600, .uid = 4242});
  }
  ~Shell() { run("chmod -R u+w . && rm -r \"$PWD\""); }

  // In the script, `u` runs ulustre and $fs names the filesystem. Returns all output and the
  // status.
  std::string run(const std::string& script) const {
    const std::string command = fmt::format(
        "exec 2>&1; cd {} || exit; export TZ=UTC LC_ALL=C; fs={}\n"
        "echo 'net: [{{net type: tcp, local NI(s): [{{nid: {}, lnd tunables: {{accept_port: "
        "{}}}}}]}}]' >lnet.yaml\n"
        "u() {{ {} -q -t 20 -c lnet.yaml \"$@\"; }}\n{}",
        folder, address(), nid(8), test_port, ULUSTRE_PATH, script);
    FILE* pipe = ::popen(command.c_str(), "r");
    std::string output;
    for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
    const int status = ::pclose(pipe);
    return output + fmt::format("status {}", WEXITSTATUS(status));
  }

  std::string folder = "/tmp/ulustre-test-XXXXXX";
};

TEST_CASE_METHOD(Shell, "ulustre lists, describes and prints files") {
  CHECK(run("u ls -l $fs/tree") ==
        "lrwxrwxrwx    3     0     0            4 2001-09-09 01:46 link -> text\n"
        "-rwsr-xr-x    1     0     0            0 2001-09-09 01:46 odd\\x0aname\n"
        "-rw-r--r--    1     0     0      8388608 2004-11-09 11:33 sparse\n"
        "-rw-r--r--    1     0     0            6 2004-11-09 11:33 text\nstatus 0");
  CHECK(run("u cat $fs/tree/link") == "hello\nstatus 0");
  CHECK(run("u stat $fs/tree | grep -e type -e mdt") == "type: directory\nmdt: 1\nstatus 0");
  CHECK_THAT(run("u getstripe $fs/tree/text"),
             Catch::Contains("{ost: 1, id: \"[0x280000400:0x1:0x0]\"}"));
  CHECK(run("u df $fs | awk 'NR == 2 { print $1, $2, $3, $4 }'") == "fs 8000 3200 4000\nstatus 0");
  CHECK_THAT(run("u cat $fs/private"), Catch::EndsWith("/private: Permission denied\nstatus 1"));
  CHECK(run("u cat $fs/tree/sparse | head -c 1 | wc -c") == "1\nstatus 0");
  CHECK(server->client_count() == 0);
  for (const char* wrong : {"", "ls", "frob $fs", "ls -r $fs", "ls --frob $fs", "cp -j 0 $fs ."}) {
    CHECK_THAT(run(fmt::format("u {}", wrong)), Catch::EndsWith("see ulustre --help\nstatus 2"));
  }
}

TEST_CASE_METHOD(Shell,
                 "cp keeps holes, times and links, and leaves nothing of a file that fails") {
  CHECK(run("u cp -r $fs/tree . && u cp -r $fs/tree/. tree && cd tree && "
            "stat -c '%a %Y %s' link odd* sparse text && stat -c '%a %Y' . && cat link && "
            "test $(stat -c %b sparse) -lt 1000 && tr -d '\\0' <sparse") ==
        "777 1000000000 4\n755 1000000000 0\n644 1100000000 8388608\n644 1100000000 6\n"
        "555 1000000000\nhello\nxstatus 0");
  CHECK_THAT(
      run("u cp -r $fs/bad out"),
      Catch::Contains(":/fs/bad/released: the file is released") && Catch::EndsWith("status 1"));
  script([](Turn& turn) {
    if (turn.opcode == 3) turn.status = -EIO;
  });
  CHECK(run("echo old >out/kept; u cp $fs/tree/text out/kept 2>/dev/null || ls -A out; cat "
            "out/kept") == "kept\nold\nstatus 0");
}

TEST_CASE_METHOD(Shell, "cp refuses a file that is written while it is copied") {
  script([this](Turn& turn) {
    if (turn.opcode != 3) return;
    for (auto& [fid, data] : disk.objects) {
      if (data.size() == 4 * mebibyte) data += "more";
    }
  });
  CHECK_THAT(run("u cp $fs/tree/sparse copy || ls -A"),
             Catch::EndsWith("changed while it was being copied\nlnet.yaml\nstatus 0"));
}

TEST_CASE_METHOD(Shell, "a message that no request waits for is not reported") {
  script([](Turn& turn) {
    if (turn.opcode == 34) turn.bulk.emplace(8);
  });
  CHECK(run(ULUSTRE_PATH " -c lnet.yaml cat $fs/tree/text") == "hello\nstatus 0");
}

TEST_CASE_METHOD(Shell, "cp asks once for a file that has no objects") {
  const Fid many = add("many", {.mode = 040755});
  for (int i = 0; i < 50; ++i) add(std::to_string(i), {.size = 7}, many);
  CHECK(run("u cp -r $fs/many . && cat many/* | wc -c") == "350\nstatus 0");
  CHECK(count(Opcode::getattr_name) == 51);
  CHECK(count(Opcode::getattr) == 2);  // Of the root, and of the directory after its listing.
}

TEST_CASE_METHOD(Shell, "a mount shows files, their changes and their refusals", "[.mount]") {
  REQUIRE(run("mkdir m; (u mount $fs m; echo $? >ended) >log 2>&1 &\n"
              "until mountpoint -q m; do test -e ended && cat log && exit 1; sleep 0.02; done") ==
          "status 0");
  CHECK(run("ls -a m/tree | xargs; cat m/tree/link; stat -c '%s %Y' m/tree/sparse; tr -d '\\0' "
            "<m/tree/sparse") ==
        ". .. link odd name sparse text\nhello\n8388608 1100000000\nxstatus 0");
  CHECK(run("cat m/private m/bad/released; touch m/new") ==
        "cat: m/private: Permission denied\ncat: m/bad/released: No data available\n"
        "touch: cannot touch 'm/new': Read-only file system\nstatus 1");
  char value = 0;
  CHECK(::getxattr((folder + "/m/tree/odd\nname").c_str(), "user.a", &value, 1) == 1);
  CHECK(value == 'b');

  // A descriptor that has read ahead must not pass old data on to a later open.
  const std::string path = folder + "/m/long";
  add("long", {.layout = stripe(std::string(2 * mebibyte, 'a'), mebibyte, {4})});
  UniqueFd old{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::string bytes(mebibyte, '\0');
  CHECK(::read(old.get(), bytes.data(), bytes.size()) == mebibyte);
  stripe(std::string(3 * mebibyte, 'b'), mebibyte, {4});
  UniqueFd fresh{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  for (const int fd : {old.get(), fresh.get()}) {
    CHECK(::pread(fd, bytes.data(), bytes.size(), mebibyte) == mebibyte);
    CHECK(bytes.find_first_not_of('b') == std::string::npos);
  }
  CHECK(::lseek(fresh.get(), 0, SEEK_END) == 3 * mebibyte);
  old.reset();
  fresh.reset();

  CHECK_THAT(run("umount m && until test -s ended; do sleep 0.02; done; cat log ended"),
             Catch::Contains("the file is released") && Catch::EndsWith("\n0\nstatus 0"));
  CHECK(server->client_count() == 0);
}

}  // namespace
}  // namespace ulnet::lustre::test
