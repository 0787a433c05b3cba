// The command mount: FUSE's requests, each answered for the user who caused it.
//
// The kernel caches no name, so every path is looked up again, which checks the caller's right to
// search and renews the attributes. It drops a file's pages at each open.
#define FUSE_USE_VERSION 312
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "lustre_client/fs/names.hpp"
#include "lustre_client/ulustre/commands.hpp"
#include "lustre_client/ulustre/inode_table.hpp"
#include "lustre_client/ulustre/output.hpp"

namespace ulnet::lustre {
namespace {

using Known = InodeTable::Known;

// For a file that is reached without a lookup: through a descriptor, or as the working directory.
constexpr std::chrono::seconds attribute_lifetime{1};

struct OpenFile {
  OpenFile(File opened, const Caller& caller, std::uint64_t count)
      : file(std::move(opened)), opener(caller.identity()), opens(count) {}

  std::timed_mutex mutex;
  File file;
  const Identity opener;
  std::uint64_t opens;  // The inode's count when `file` was last opened.
};

// Shared with the requests in progress. What the kernel never releases goes with the mount.
template <class T>
class Handles {
 public:
  std::uint64_t add(std::shared_ptr<T> value) {
    const std::lock_guard lock{mutex_};
    values_[++count_] = std::move(value);
    return count_;
  }
  std::shared_ptr<T> at(std::uint64_t handle) {
    const std::lock_guard lock{mutex_};
    return values_.at(handle);
  }
  void remove(std::uint64_t handle) {
    const std::lock_guard lock{mutex_};
    values_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<T>> values_;
  std::uint64_t count_ = 0;
};

struct OpenDirectory {
  std::vector<Entry> entries;
  bool was_read = false;
};

struct Mount {
  Filesystem& filesystem;
  fuse_session* session = nullptr;
  InodeTable inodes{};
  Handles<OpenFile> files{};
  Handles<OpenDirectory> directories{};
};

struct stat to_stat(const Inode& inode) {
  struct stat result {};
  result.st_ino = inode_number(inode.fid);
  result.st_mode = inode.mode;
  result.st_nlink = inode.nlink;
  result.st_uid = inode.uid;
  result.st_gid = inode.gid;
  result.st_rdev = makedev(inode.rdev >> 8 & 0xff, inode.rdev & 0xff);
  result.st_size = static_cast<off_t>(inode.extent.size);
  result.st_blocks = static_cast<blkcnt_t>(inode.extent.blocks);
  result.st_blksize = inode.is_regular() ? max_bulk_bytes : page_bytes;
  result.st_atime = inode.extent.atime;
  result.st_mtime = inode.extent.mtime;
  result.st_ctime = inode.extent.ctime;
  return result;
}

// One request. Each operation either replies, or returns the error to reply with.
class Operation {
 public:
  Operation(fuse_req_t request, fuse_ino_t number)
      : request_(request),
        number_(number),
        mount_(*static_cast<Mount*>(fuse_req_userdata(request))),
        filesystem_(mount_.filesystem),
        caller_{fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid, [this] { return groups(); },
                [this] {
                  return fuse_req_interrupted(request_) != 0 ||
                         fuse_session_exited(mount_.session) != 0;
                }} {}

  template <auto method, class... Args>
  static void handle(fuse_req_t request, fuse_ino_t number, Args... args) {
    Operation operation{request, number};
    try {
      if (const auto done = (operation.*method)(args...); !done) operation.refuse(done.error());
    } catch (const std::bad_alloc&) {
      fuse_reply_err(request, ENOMEM);
    }
  }

  Result<void> lookup(const char* name) {
    const auto directory = inode_that_permits(X_OK);
    auto found = directory ? look_up(filesystem_, caller_, *directory, name) : directory;
    if (!found) return found.error();
    auto whole = complete_attributes(filesystem_, caller_, *found);
    if (whole.code() == interrupted) return whole.error();
    // A file without a size still has a name. The kernel will ask again, and learn the reason.
    fuse_entry_param entry{};
    entry.ino = mount_.inodes.remember(whole ? *whole : *found, directory->fid);
    entry.attr = to_stat(whole ? *whole : *found);
    entry.attr.st_size = mount_.inodes.with(entry.ino, [](Known& known) { return known.size; });
    entry.attr_timeout = whole ? attribute_lifetime.count() : 0;
    if (fuse_reply_entry(request_, &entry) != 0) mount_.inodes.forget(entry.ino, 1);
    return {};
  }

  Result<void> forget(std::uint64_t references) {
    if (number_ != FUSE_ROOT_ID) mount_.inodes.forget(number_, references);
    fuse_reply_none(request_);
    return {};
  }

  Result<void> getattr(fuse_file_info* /*info*/) {
    auto inode = fresh_inode();
    if (inode) inode = complete_attributes(filesystem_, caller_, *inode);
    if (!inode) return inode.error();
    mount_.inodes.with(number_, [&](Known& known) { known.size = inode->extent.size; });
    const struct stat attributes = to_stat(*inode);
    fuse_reply_attr(request_, &attributes, attribute_lifetime.count());
    return {};
  }

  Result<void> access(int wanted) {
    if ((wanted & W_OK) != 0) return Errc{EROFS};
    const auto inode = fresh_inode();
    auto may = inode ? check_access(filesystem_, caller_, *inode, wanted) : inode.error();
    if (may) fuse_reply_err(request_, 0);
    return may;
  }

  Result<void> readlink() {
    const auto inode = recent_inode();
    const auto target = inode ? read_link(filesystem_, caller_, *inode) : inode.error();
    if (!target) return target.error();
    fuse_reply_readlink(request_, target->c_str());
    return {};
  }

  Result<void> open(fuse_file_info* info) {
    constexpr int open_to_execute = 0x20;
    if ((info->flags & O_ACCMODE) != O_RDONLY) return Errc{EROFS};
    const unsigned wanted = (info->flags & open_to_execute) != 0 ? X_OK : R_OK;
    const auto inode = inode_that_permits(wanted);
    auto file = inode ? File::open(filesystem_, caller_, *inode, wanted) : inode.error();
    if (!file) return file.error();
    const auto opens = mount_.inodes.with(number_, [](Known& known) { return ++known.opens; });
    info->fh = mount_.files.add(std::make_shared<OpenFile>(std::move(*file), caller_, opens));
    info->noflush = 1;
    if (fuse_reply_open(request_, info) != 0) mount_.files.remove(info->fh);
    return {};
  }

  Result<void> read(std::size_t size, off_t offset, fuse_file_info* info) {
    const auto open = mount_.files.at(info->fh);
    caller_.uid = open->opener.uid;
    caller_.gid = open->opener.gid;
    std::unique_lock lock{open->mutex, std::defer_lock};
    while (!lock.try_lock_for(give_up_interval)) {
      if (caller_.gives_up()) return interrupted;
    }
    // All opens of a file share the kernel's pages, so an old one must not fill them with what it
    // read ahead before a newer one. And the kernel takes a short read for the end of the file.
    const auto [opens, told_size] = mount_.inodes.with(number_, [](Known& known) {
      return std::pair{known.opens, known.size};
    });
    File& file = open->file;
    if (opens != open->opens || (told_size > file.size() && offset + size > file.size())) {
      if (auto reopened = file.reopen(caller_); !reopened) return reopened;
      open->opens = opens;
    }

    std::vector<File::Data> held;
    std::vector<iovec> pieces;
    for (std::size_t done = 0; done < size;) {
      auto data = file.read(caller_, offset + done, size - done);
      if (!data) return data.error();
      if (data->bytes.empty()) break;
      pieces.push_back({const_cast<std::byte*>(data->bytes.data()), data->bytes.size()});
      done += data->bytes.size();
      held.push_back(std::move(*data));
    }
    lock.unlock();
    fuse_reply_iov(request_, pieces.data(), static_cast<int>(pieces.size()));
    return {};
  }

  Result<void> release(fuse_file_info* info) {
    mount_.files.remove(info->fh);
    fuse_reply_err(request_, 0);
    return {};
  }

  Result<void> opendir(fuse_file_info* info) {
    auto entries = list();
    if (!entries) return entries.error();
    info->fh =
        mount_.directories.add(std::make_shared<OpenDirectory>(OpenDirectory{std::move(*entries)}));
    if (fuse_reply_open(request_, info) != 0) mount_.directories.remove(info->fh);
    return {};
  }

  Result<void> readdir(std::size_t size, off_t offset, fuse_file_info* info) {
    const auto open = mount_.directories.at(info->fh);
    if (std::exchange(open->was_read, true) && offset == 0) {  // After rewinddir().
      auto entries = list();
      if (!entries) return entries.error();
      open->entries = std::move(*entries);
    }
    const auto [own_number, parent_number] = mount_.inodes.with(number_, [](Known& known) {
      return std::pair{inode_number(known.inode.fid), known.parent_inode_number};
    });
    std::string buffer(size, '\0');
    std::size_t used = 0;
    for (std::size_t i = offset; i < open->entries.size() + 2; ++i) {
      const Entry* entry = i < 2 ? nullptr : &open->entries[i - 2];
      struct stat attributes {};
      attributes.st_ino = entry ? inode_number(entry->fid) : i == 0 ? own_number : parent_number;
      attributes.st_mode = entry ? entry->type : S_IFDIR;
      const char* name = entry ? entry->name.c_str() : i == 0 ? "." : "..";
      const std::size_t needed = fuse_add_direntry(request_, buffer.data() + used, size - used,
                                                   name, &attributes, static_cast<off_t>(i + 1));
      if (needed > size - used) break;
      used += needed;
    }
    fuse_reply_buf(request_, buffer.data(), used);
    return {};
  }

  Result<void> releasedir(fuse_file_info* info) {
    mount_.directories.remove(info->fh);
    fuse_reply_err(request_, 0);
    return {};
  }

  Result<void> statfs() {
    const auto usage = filesystem_.usage(caller_);
    if (!usage) return usage.error();
    struct statvfs result {};
    result.f_bsize = result.f_frsize = page_bytes;
    result.f_blocks = usage->bytes / page_bytes;
    result.f_bfree = usage->free_bytes / page_bytes;
    result.f_bavail = usage->available_bytes / page_bytes;
    result.f_files = usage->files;
    result.f_ffree = usage->free_files;
    result.f_namemax = max_name_bytes;
    fuse_reply_statfs(request_, &result);
    return {};
  }

  Result<void> getxattr(const char* name, std::size_t size) {
    const auto inode = recent_inode();
    return reply_xattr(inode ? get_xattr(filesystem_, caller_, *inode, name) : inode.error(), size);
  }

  Result<void> listxattr(std::size_t size) {
    const auto inode = recent_inode();
    return reply_xattr(inode ? list_xattrs(filesystem_, caller_, *inode) : inode.error(), size);
  }

 private:
  std::optional<std::vector<std::uint32_t>> groups() const {
    for (std::vector<std::uint32_t> groups(32);;) {
      const int room = static_cast<int>(groups.size());
      const int count = fuse_req_getgroups(request_, room, groups.data());
      if (count < 0) return std::nullopt;
      groups.resize(count);
      if (count <= room) return groups;
    }
  }

  Fid fid() const {
    return mount_.inodes.with(number_, [](Known& known) { return known.inode.fid; });
  }

  Result<Inode> fresh_inode() {
    auto inode = fetch_inode(filesystem_, caller_, fid());
    if (!inode) return inode;
    mount_.inodes.with(number_, [&](Known& known) {
      known.inode = *inode;
      known.fetched_at = std::chrono::steady_clock::now();
    });
    return inode;
  }

  Result<Inode> recent_inode() {
    Known known = mount_.inodes.with(number_, [](Known& each) { return each; });
    const bool is_old = std::chrono::steady_clock::now() - known.fetched_at > attribute_lifetime;
    return is_old ? fresh_inode() : std::move(known.inode);
  }

  // A refusal is never based on old attributes.
  Result<Inode> inode_that_permits(unsigned wanted) {
    auto inode = recent_inode();
    return inode && !permits(*inode, caller_, wanted) ? fresh_inode() : inode;
  }

  Result<std::vector<Entry>> list() {
    const auto inode = fresh_inode();
    return inode ? list_directory(filesystem_, caller_, *inode) : inode.error();
  }

  Result<void> reply_xattr(const Result<std::string>& value, std::size_t room) {
    if (!value) {
      const Errc code = value.code();
      if (code != Errc{ENODATA} && code != Errc::not_supported) return value.error();
      fuse_reply_err(request_, static_cast<int>(code));
    } else if (room == 0) {
      fuse_reply_xattr(request_, value->size());
    } else if (room < value->size()) {
      fuse_reply_err(request_, ERANGE);
    } else {
      fuse_reply_buf(request_, value->data(), value->size());
    }
    return {};
  }

  // The caller gets only a number, so the reason goes to the log.
  void refuse(const Error& error) {
    int code = static_cast<int>(error.code);
    switch (code) {
      case ENOENT:
      case EACCES:
      case EPERM:
      case EROFS:
      case EINTR:
      case ESTALE:
      case ENOTDIR:
      case ENAMETOOLONG:
        break;
      default:
        say(fmt::format("{}: {}", to_string(fid()), error.message()));
        // Any other number could mislead. ENOSYS would even turn the operation off.
        if (code != ENOKEY && code != ENODATA && code != EOPNOTSUPP && code != ENOMEM) code = EIO;
    }
    fuse_reply_err(request_, code);
  }

  fuse_req_t request_;
  const fuse_ino_t number_;
  Mount& mount_;
  Filesystem& filesystem_;
  Caller caller_;
};

fuse_lowlevel_ops operations() {
  fuse_lowlevel_ops table{};
  table.init = [](void*, fuse_conn_info* info) {
    // Otherwise the kernel asks for the attributes, and may drop the pages, in the middle of a
    // read.
    info->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
    info->max_readahead = Block::chunk_bytes;
  };
  table.lookup = Operation::handle<&Operation::lookup>;
  table.forget = Operation::handle<&Operation::forget>;
  table.getattr = Operation::handle<&Operation::getattr>;
  table.access = Operation::handle<&Operation::access>;
  table.readlink = Operation::handle<&Operation::readlink>;
  table.open = Operation::handle<&Operation::open>;
  table.read = Operation::handle<&Operation::read>;
  table.release = Operation::handle<&Operation::release>;
  table.opendir = Operation::handle<&Operation::opendir>;
  table.readdir = Operation::handle<&Operation::readdir>;
  table.releasedir = Operation::handle<&Operation::releasedir>;
  table.statfs = Operation::handle<&Operation::statfs>;
  table.getxattr = Operation::handle<&Operation::getxattr>;
  table.listxattr = Operation::handle<&Operation::listxattr>;
  return table;
}

// The kernel asks for 128 KiB at a time, and a FUSE server can only lower that. Root can raise it
// in sysfs; for other users, and in most containers, the write fails and the mount is a little
// slower.
void lengthen_kernel_reads(const std::string& mount_point) {
  struct statx mounted {};
  if (::statx(AT_FDCWD, mount_point.c_str(), AT_STATX_DONT_SYNC, 0, &mounted) != 0) return;
  std::ofstream{fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", mounted.stx_dev_major,
                            mounted.stx_dev_minor)}
      << Block::chunk_bytes / 1024;
}

// Without default_permissions, under which the kernel would let root read everything.
std::string mount_options(const CommandLine& line) {
  std::string options = "-oro,nosuid,nodev,subtype=ulustre,fsname=";
  for (const char letter : line.source) {
    if (letter == ',' || letter == '\\') options += '\\';
    options += letter;
  }
  return options + (line.allows_others || ::geteuid() == 0 ? ",allow_other" : "");
}

}  // namespace

Result<void> run_mount(const Session& session) {
  const CommandLine& line = session.line;
  const auto root = resolve_path(session.filesystem, session.caller, line.address.path, true);
  if (!root) return root.error();
  if (!root->is_directory()) return fail(Errc{ENOTDIR}, "only a directory can be mounted");
  // Absolute, since a relative path could still name the directory that the mount covers.
  std::error_code error;
  const std::string mount_point = std::filesystem::canonical(line.local_path, error);
  if (error) return fail_errno(error.value(), "cannot mount on {}", line.local_path);
  Mount mount{session.filesystem};
  mount.inodes.remember(*root, root->fid);

  std::string program = "ulustre", options = mount_options(line);
  char* words[] = {program.data(), options.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(2, words);
  const fuse_lowlevel_ops table = operations();
  const std::unique_ptr<fuse_session, decltype(&fuse_session_destroy)> fuse{
      fuse_session_new(&arguments, &table, sizeof table, &mount), fuse_session_destroy};
  fuse_opt_free_args(&arguments);
  mount.session = fuse.get();
  // libfuse installs its handlers only where the default action is set.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_DFL);
  if (!fuse || fuse_set_signal_handlers(fuse.get()) != 0) {
    return fail(Errc::io_error, "cannot start FUSE");
  }
  int status = fuse_session_mount(fuse.get(), mount_point.c_str());
  const bool was_mounted = status == 0;
  if (was_mounted) {
    lengthen_kernel_reads(mount_point);
    if (!line.is_quiet) say(fmt::format("mounted on {}", line.local_path));
    // A thread is taken for as long as its request waits for a server.
    fuse_loop_config* threads = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(threads, 256);
    status = fuse_session_loop_mt(fuse.get(), threads);
    fuse_loop_cfg_destroy(threads);
    fuse_session_unmount(fuse.get());
  }
  fuse_remove_signal_handlers(fuse.get());
  if (!was_mounted) return fail(Errc::io_error, "cannot mount on {}", line.local_path);
  return status < 0 ? fail_errno(-status, "the mount has failed") : Result<void>{};
}

}  // namespace ulnet::lustre
