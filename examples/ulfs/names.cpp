#include "names.hpp"

#include <dirent.h>
#include <sys/stat.h>

#include <cstdio>
#include <thread>

#include "protocol.hpp"

namespace ulfs {
namespace {

// Each function here returns 0 or an errno.
int error_of(long result) { return result < 0 ? errno : 0; }

// Where a path leads: a directory that is known to be inside, and one name in it. No call that
// takes the name follows a link.
struct Place {
  File parent;
  std::string name;
};

Place locate(const File& root, const std::string& path) {
  const std::size_t slash = path.rfind('/');
  const bool nested = slash != path.npos;
  std::string name = nested ? path.substr(slash + 1) : path;
  if (name.empty() || name == ".." || (nested && name == ".")) return {File{-EINVAL}, {}};
  const std::string parent = nested ? path.substr(0, slash + 1) : ".";
  return {open_beneath(root, parent.c_str(), O_PATH | O_DIRECTORY), std::move(name)};
}

File open_at(const Place& place, std::uint64_t flags) {
  return open_beneath(place.parent, place.name.c_str(), flags | O_NONBLOCK);
}

// A stub is this, and then a hole as long as the file. The mode is kept here so that it neither
// locks the server out nor makes a set-user-ID program on its disk.
struct StubHeader {
  static constexpr std::uint32_t version_1 = 0x31'66'6c'75;  // "ulf1"
  std::uint32_t format = version_1;
  std::uint32_t mode = 0;
  FileId file{};
};

struct Stub {
  explicit Stub(const Place& place, std::uint64_t flags = 0)
      : file(open_at(place, O_RDWR | flags)) {
    error = file.error() != 0 ? file.error() : error_of(::fstat(file.fd(), &status));
    if (error == 0 && (::pread(file.fd(), &header, sizeof header, 0) != sizeof header ||
                       header.format != StubHeader::version_1)) {
      error = EIO;
    }
  }
  int save() const { return error_of(::pwrite(file.fd(), &header, sizeof header, 0)); }
  std::uint64_t size() const { return status.st_size - sizeof header; }

  File file;
  struct stat status {};
  StubHeader header;
  int error;
};

FileId file_at(const Place& place) {
  const Stub stub{place};
  return stub.error == 0 ? stub.header.file : FileId{};
}

int look_up(const Place& place, std::string& answer) {
  struct stat status {};
  if (::fstatat(place.parent.fd(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return errno;
  }
  Attributes attributes{.size = static_cast<std::uint64_t>(status.st_size),
                        .mode = status.st_mode,
                        .links = static_cast<std::uint32_t>(status.st_nlink),
                        .accessed = {status.st_atim.tv_sec, status.st_atim.tv_nsec},
                        .modified = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                        .changed = {status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
  if (S_ISREG(status.st_mode)) {
    const Stub stub{place};
    if (stub.error != 0 && status.st_size != 0) return stub.error;
    // An empty stub is a creation that was cut short. It shows, so that it can be removed.
    attributes.file = stub.header.file;
    attributes.size = stub.error == 0 ? stub.size() : 0;
    attributes.mode = S_IFREG | stub.header.mode;
  }
  answer = encode(attributes);
  return 0;
}

int list(const Place& place, std::uint64_t offset, std::string& answer) {
  File directory = open_at(place, O_RDONLY | O_DIRECTORY);
  if (directory.error() != 0) return directory.error();
  const std::unique_ptr<DIR, int (*)(DIR*)> entries{::fdopendir(directory.fd()), ::closedir};
  if (!entries) return errno;
  directory.release();

  ::seekdir(entries.get(), static_cast<long>(offset));
  std::string names;
  while (sizeof offset + names.size() + NAME_MAX < listing_bytes) {
    errno = 0;
    const dirent* entry = ::readdir(entries.get());
    if (entry == nullptr && errno != 0) return errno;
    if (entry == nullptr) break;
    names.append(entry->d_name).push_back('\0');
    offset = entry->d_off;
  }
  answer = encode(offset) + names;
  return 0;
}

int read_link(const Place& place, std::string& answer) {
  char target[max_path_bytes];
  const ssize_t size = ::readlinkat(place.parent.fd(), place.name.c_str(), target, sizeof target);
  if (size >= 0) answer.assign(target, size);
  return error_of(size);
}

// The client chose the id, so a request that has run before finds its own file.
int create(const Place& place, const Arguments& arguments) {
  if (arguments.file.stripe_count() == 0) return EINVAL;
  Stub stub{place, O_CREAT};
  if (stub.file.error() != 0) return stub.file.error();
  if (stub.status.st_size != 0) return stub.header.file == arguments.file ? 0 : EEXIST;
  stub.header = {.mode = arguments.mode & 07777, .file = arguments.file};
  return stub.save();
}

// The server must be able to enter each of its directories.
mode_t directory_mode(std::uint32_t mode) { return (mode & 01777) | 0700; }

int set_mode(const Place& place, std::uint32_t mode) {
  Stub stub{place};
  if (stub.error == EISDIR) {
    const File directory = open_at(place, O_RDONLY | O_DIRECTORY);
    if (directory.error() != 0) return directory.error();
    return error_of(::fchmod(directory.fd(), directory_mode(mode)));
  }
  if (stub.error != 0) return stub.error;
  stub.header.mode = mode & 07777;
  if (const int error = stub.save()) return error;
  const timespec as_before[] = {stub.status.st_atim, stub.status.st_mtim};
  return error_of(::futimens(stub.file.fd(), as_before));
}

int resize(const Place& place, const Arguments& arguments, bool may_shrink) {
  const Stub stub{place};
  if (stub.error != 0) return stub.error;
  if (stub.header.file != arguments.file) return ESTALE;  // Another client has replaced it.
  if (arguments.size > max_file_bytes) return EFBIG;
  const std::uint64_t size = may_shrink ? arguments.size : std::max(arguments.size, stub.size());
  if (::ftruncate(stub.file.fd(), static_cast<off_t>(sizeof stub.header + size)) != 0) return errno;
  // A mount's kernel drops its pages when this time changes, and the filesystem's clock is coarse.
  timespec times[] = {{0, UTIME_OMIT}, {}};
  ::clock_gettime(CLOCK_REALTIME, &times[1]);
  return error_of(::futimens(stub.file.fd(), times));
}

// Makes both the thing and its name durable.
int sync(const Place& place) {
  for (const char* name : {place.name.c_str(), "."}) {
    const File file = open_beneath(place.parent, name, O_RDONLY | O_NONBLOCK);
    if (file.error() != 0) return file.error();
    if (::fsync(file.fd()) != 0) return errno;
  }
  return 0;
}

int rename(const Place& from, const Place& to, std::uint32_t flags, std::string& answer) {
  if (to.parent.error() != 0) return to.parent.error();
  if ((flags & ~RENAME_NOREPLACE) != 0) return EINVAL;
  if (const FileId replaced = file_at(to); replaced != file_at(from)) answer = encode(replaced);
  return error_of(
      ::renameat2(from.parent.fd(), from.name.c_str(), to.parent.fd(), to.name.c_str(), flags));
}

int perform(const File& root, const Change& change, std::string_view body, std::string& answer) {
  const auto arguments = decode<Arguments>(body);
  if (!arguments || std::count(body.begin() + sizeof(Arguments), body.end(), '\0') != 1)
    return EINVAL;
  const auto& [op, path, other] = change;

  const Place place = locate(root, path);
  if (place.parent.error() != 0) return place.parent.error();
  const int parent = place.parent.fd();
  const char* name = place.name.c_str();
  switch (op) {
    case NameOp::look_up:
      return look_up(place, answer);
    case NameOp::list:
      return list(place, arguments->offset, answer);
    case NameOp::read_link:
      return read_link(place, answer);
    case NameOp::create:
      return create(place, *arguments);
    case NameOp::make_dir:
      return error_of(::mkdirat(parent, name, directory_mode(arguments->mode)));
    case NameOp::make_link:
      return error_of(::symlinkat(other.c_str(), parent, name));
    case NameOp::remove:
      answer = encode(file_at(place));
      return error_of(::unlinkat(parent, name, 0));
    case NameOp::remove_dir:
      return error_of(::unlinkat(parent, name, AT_REMOVEDIR));
    case NameOp::rename:
      return rename(place, locate(root, other), arguments->flags, answer);
    case NameOp::set_mode:
      return set_mode(place, arguments->mode);
    case NameOp::set_times: {
      const timespec times[] = {{arguments->accessed.seconds, arguments->accessed.nanoseconds},
                                {arguments->modified.seconds, arguments->modified.nanoseconds}};
      return error_of(::utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW));
    }
    case NameOp::set_size:
    case NameOp::note_written:
      return resize(place, *arguments, op == NameOp::set_size);
    case NameOp::sync:
      return sync(place);
  }
  return EINVAL;
}

// The library answers a resent request from its history, which a restart loses. Then these errors
// most likely mean that the first copy did the work.
bool shows_earlier_success(NameOp op, int error) {
  if (op == NameOp::make_dir || op == NameOp::make_link) return error == EEXIST;
  return (op == NameOp::remove || op == NameOp::remove_dir || op == NameOp::rename) &&
         error == ENOENT;
}

}  // namespace

FileId file_of_stub(const std::string& path) {
  const File file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  StubHeader header;
  const bool whole = ::pread(file.fd(), &header, sizeof header, 0) == sizeof header;
  return whole && header.format == StubHeader::version_1 ? header.file : FileId{};
}

void Names::serve(ulnet::rpc::Request request) {
  const Change change{static_cast<NameOp>(request.opcode()), request.text()};
  if (change.op >= NameOp::create) std::this_thread::sleep_until(grace_end_);
  std::string answer;
  int error = perform(root_, change, request.text(), answer);
  if (error != 0) answer.clear();
  if (request.may_be_duplicate() && shows_earlier_success(change.op, error)) error = 0;
  if (error != 0) return request.reply({}, error);
  if (change.op == NameOp::look_up && decode<Arguments>(request.text())->flags != 0 &&
      leases_.grant(change.path, request.session())) {
    answer.push_back(1);
  }
  leases_.revoke_and_reply(std::move(request), std::move(answer));
}

}  // namespace ulfs
