// The commands that copy files out: cat and cp.
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <ulnet/support/unique_fd.hpp>

#include "lustre_client/fs/names.hpp"
#include "lustre_client/ulustre/commands.hpp"
#include "lustre_client/ulustre/output.hpp"

namespace ulnet::lustre {
namespace {

using ByteCount = std::atomic<std::uint64_t>;

constexpr std::uint64_t least_stripe_bytes = 64 << 10;

std::string size_text(double bytes) {
  constexpr double kibibyte = 1 << 10, mebibyte = 1 << 20;
  return bytes < mebibyte ? fmt::format("{:.1f} KiB", bytes / kibibyte)
                          : fmt::format("{:.1f} MiB", bytes / mebibyte);
}

bool is_zero(ByteView bytes) {
  return bytes[0] == std::byte{0} &&
         std::memcmp(bytes.data(), &bytes[0] + 1, bytes.size() - 1) == 0;
}

// Leaves out the pages that are all zeros.
Result<void> write_sparsely(int fd, std::uint64_t offset, ByteView bytes) {
  const auto page_at = [&](std::size_t at) {
    return bytes.subspan(at, std::min(page_bytes, bytes.size() - at));
  };
  for (std::size_t at = 0; at < bytes.size(); at += page_bytes) {
    const std::size_t start = at;
    while (at < bytes.size() && !is_zero(page_at(at))) at += page_at(at).size();
    if (at == start) continue;
    if (::lseek(fd, static_cast<off_t>(offset + start), SEEK_SET) < 0) {
      return fail_errno(errno, "cannot seek");
    }
    if (auto written = write_all(fd, bytes.subspan(start, at - start)); !written) return written;
  }
  return {};
}

Result<void> pour(File& file, const Caller& caller, int fd, bool keeps_holes, ByteCount& count) {
  for (std::uint64_t offset = 0;;) {
    if (caller.gives_up()) return Error{interrupted, "interrupted"};
    if (keeps_holes) offset = std::max(offset, file.next_data(offset));
    const auto data = file.read(caller, offset, max_bulk_bytes);
    if (!data) return data.error();
    if (data->bytes.empty()) break;
    auto written =
        keeps_holes ? write_sparsely(fd, offset, data->bytes) : write_all(fd, data->bytes);
    if (!written) return written;
    offset += data->bytes.size();
    count += data->bytes.size();
  }
  if (keeps_holes && ::ftruncate(fd, static_cast<off_t>(file.size())) != 0) {
    return fail_errno(errno, "cannot set the size of the copy");
  }
  return {};
}

// A file that took several reads may be a mixture of old and new data if it was written meanwhile.
Result<void> check_unchanged(File& file, const Caller& caller, const Inode& at_open) {
  if (std::max(file.size(), at_open.extent.size) <= least_stripe_bytes) return {};
  if (auto measured = file.reopen(caller); !measured) return measured;
  const auto& now = file.inode().extent;
  if (now.size == at_open.extent.size && now.mtime == at_open.extent.mtime) return {};
  return fail(Errc::busy, "the file changed while it was being copied");
}

Result<void> set_times(const std::string& path, const Inode& inode) {
  const timespec times[] = {{inode.extent.atime, 0}, {inode.extent.mtime, 0}};
  if (::utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW) == 0) return {};
  return fail_errno(errno, "cannot set the times of the copy");
}

// The copy is the caller's, so it must not be set-user-ID.
Result<void> set_mode_and_times(const std::string& path, const Inode& inode) {
  mode_t mode = inode.mode & (ACCESSPERMS | S_ISVTX);
  // With an ACL the group's bits are its mask, which without it would give the group too much.
  if (!inode.acl.empty() && ::setxattr(path.c_str(), "system.posix_acl_access", inode.acl.data(),
                                       inode.acl.size(), 0) != 0) {
    mode &= S_IRWXU;
  }
  if (::chmod(path.c_str(), mode) != 0) return fail_errno(errno, "cannot set the mode of the copy");
  return set_times(path, inode);
}

// Copies a tree with several threads. An entry that fails is reported, and the rest goes on.
class Copy {
 public:
  explicit Copy(const Session& session)
      : filesystem_(session.filesystem), caller_(session.caller), line_(session.line) {}

  Result<void> run(const Inode& source, const std::string& destination) {
    destination_ = destination;
    if (auto copied = copy(source, destination); !copied) return copied;
    std::vector<std::thread> threads(source.is_directory() ? line_.jobs : 0);
    for (std::thread& thread : threads) thread = std::thread{[this] { work(); }};
    for (std::thread& thread : threads) thread.join();
    // Children first, since a mode can shut the caller out.
    for (auto each = directories_.rbegin(); each != directories_.rend(); ++each) {
      report(each->path, set_mode_and_times(each->path, each->inode));
    }
    if (caller_.gives_up()) return Error{interrupted, "interrupted"};
    if (failures_ == 0) return {};
    return fail(Errc::io_error, "{} {} not copied", failures_.load(),
                failures_ == 1 ? "entry was" : "entries were");
  }

  std::string progress(Duration elapsed) const {
    const double seconds = std::chrono::duration<double>{elapsed}.count();
    const auto files = static_cast<double>(copied_), bytes = static_cast<double>(bytes_);
    return fmt::format("copied {} of {} files, {}; {:.0f} files/s, {}/s", copied_.load(),
                       found_.load(), size_text(bytes), files / seconds,
                       size_text(bytes / seconds));
  }

 private:
  struct Directory {
    Inode inode;
    std::string path;
  };
  struct Task {
    const Directory* parent;
    std::string name;
  };

  void work() {
    std::unique_lock lock{mutex_};
    while (true) {
      changed_.wait(lock, [&] { return !tasks_.empty() || busy_ == 0; });
      if (caller_.gives_up()) tasks_.clear();
      if (tasks_.empty()) return changed_.notify_all();
      const Task task = std::move(tasks_.back());
      tasks_.pop_back();
      ++busy_;
      lock.unlock();
      const std::string path = task.parent->path + '/' + task.name;
      const auto inode = look_up(filesystem_, caller_, task.parent->inode, task.name);
      report(path, inode ? copy(*inode, path) : inode.error());
      lock.lock();
      --busy_;
    }
  }

  // Takes the path of the copy, and names the entry's source.
  void report(const std::string& path, const Result<void>& result) {
    if (result || result.code() == interrupted) return;
    const std::string_view source = line_.source;
    say(fmt::format("{}{}: {}", source.substr(0, source.find_last_not_of('/') + 1),
                    path.substr(destination_.size()), result.error().message()));
    ++failures_;
  }

  Result<void> copy(const Inode& inode, const std::string& path) {
    auto result = inode.is_directory() ? copy_directory(inode, path) : copy_leaf(inode, path);
    if (result) ++copied_;
    return result;
  }

  Result<void> copy_directory(const Inode& inode, const std::string& path) {
    auto entries = list_directory(filesystem_, caller_, inode);
    if (!entries) return entries.error();
    const auto whole = complete_attributes(filesystem_, caller_, inode);
    if (!whole) return whole.error();
    if (::mkdir(path.c_str(), S_IRWXU) != 0) {
      const int error = errno;
      struct stat existing {};
      if (::lstat(path.c_str(), &existing) != 0 || !S_ISDIR(existing.st_mode)) {
        return fail_errno(error, "cannot make the directory {}", path);
      }
      // An earlier copy may have left it read-only. If this fails, so will the entries.
      ::chmod(path.c_str(), existing.st_mode | S_IRWXU);
    }
    found_ += entries->size();
    const std::lock_guard lock{mutex_};
    const Directory& directory = directories_.emplace_back(Directory{*whole, path});
    for (auto each = entries->rbegin(); each != entries->rend(); ++each) {
      tasks_.push_back({&directory, std::move(each->name)});
    }
    changed_.notify_all();
    return {};
  }

  // Under another name until it is whole, so that a failure leaves no file that looks good.
  Result<void> copy_leaf(const Inode& inode, const std::string& path) {
    const std::string draft = fmt::format("{}.ulustre-{:016x}", path.substr(0, path.rfind('/') + 1),
                                          filesystem_.node().draw_secret());
    auto result = inode.is_regular() ? make_file(inode, draft) : make_special(inode, draft);
    if (result && ::rename(draft.c_str(), path.c_str()) != 0) {
      result = fail_errno(errno, "cannot create {}", path);
    }
    if (!result) ::unlink(draft.c_str());
    return result;
  }

  Result<void> make_file(const Inode& inode, const std::string& path) {
    auto file = File::open_fresh(filesystem_, caller_, inode);
    if (!file) return file.error();
    UniqueFd fd{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)};
    if (!fd)
      return fail_errno(errno, "cannot create a file in {}.", path.substr(0, path.rfind('/') + 1));
    const Inode at_open = file->inode();
    if (auto poured = pour(*file, caller_, fd.get(), true, bytes_); !poured) return poured;
    if (auto same = check_unchanged(*file, caller_, at_open); !same) return same;
    if (::close(fd.release()) != 0) return fail_errno(errno, "cannot write");
    return set_mode_and_times(path, file->inode());
  }

  Result<void> make_special(const Inode& inode, const std::string& path) {
    if (S_ISFIFO(inode.mode)) {
      if (::mkfifo(path.c_str(), S_IRUSR) != 0) return fail_errno(errno, "cannot make the fifo");
      return set_mode_and_times(path, inode);
    }
    if (!inode.is_link()) return fail(Errc::not_supported, "devices and sockets are not copied");
    const auto target = read_link(filesystem_, caller_, inode);
    if (!target) return target.error();
    if (::symlink(target->c_str(), path.c_str()) != 0)
      return fail_errno(errno, "cannot make the link");
    return set_times(path, inode);
  }

  Filesystem& filesystem_;
  const Caller& caller_;
  const CommandLine& line_;
  std::string destination_;
  ByteCount bytes_ = 0;
  std::atomic<std::uint64_t> found_ = 1, copied_ = 0, failures_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Directory> directories_;  // Each after its parent.
  std::vector<Task> tasks_;
  unsigned busy_ = 0;
};

Result<void> stream(const Session& session, const Inode& inode, int fd) {
  auto file = File::open_fresh(session.filesystem, session.caller, inode);
  if (!file) return file.error();
  ByteCount count = 0;
  return pour(*file, session.caller, fd, false, count);
}

// As cp(1) has it: a directory that exists gets the source under its own name, or the contents of a
// source that ends in "/.".
std::string path_within(const std::string& directory, const Address& source) {
  const std::string path = source.path.substr(0, source.path.find_last_not_of('/') + 1);
  const std::string name = path.empty() ? source.filesystem : path.substr(path.rfind('/') + 1);
  return directory + '/' + (name == ".." ? "." : name);
}

}  // namespace

Result<void> run_cat(const Session& session) {
  const auto inode =
      resolve_path(session.filesystem, session.caller, session.line.address.path, true);
  return inode ? stream(session, *inode, STDOUT_FILENO) : inode.error();
}

Result<void> run_cp(const Session& session) {
  const CommandLine& line = session.line;
  const auto source =
      resolve_path(session.filesystem, session.caller, line.address.path, !line.is_recursive);
  if (!source) return source.error();
  if (source->is_directory() && !line.is_recursive) {
    return fail(Errc{EISDIR}, "it is a directory; give -r to copy it");
  }
  std::string destination = line.local_path;
  struct stat existing {};
  if (::stat(destination.c_str(), &existing) == 0) {
    if (S_ISDIR(existing.st_mode)) {
      destination = path_within(destination, line.address);
    } else if (char path[PATH_MAX];
               S_ISREG(existing.st_mode) && ::realpath(destination.c_str(), path)) {
      destination = path;  // A link, such as /dev/stdout, stays.
    } else {
      const UniqueFd device{::open(destination.c_str(), O_WRONLY | O_CLOEXEC)};
      if (!device) return fail_errno(errno, "cannot open {}", destination);
      return stream(session, *source, device.get());
    }
  }

  Copy copy{session};
  const TimePoint start = std::chrono::steady_clock::now();
  const auto progress = [&] { return copy.progress(std::chrono::steady_clock::now() - start); };
  std::promise<void> ended;
  std::thread reporter{[&, has_ended = ended.get_future()] {
    const std::chrono::milliseconds interval{::isatty(STDERR_FILENO) != 0 ? 500 : 10'000};
    while (!line.is_quiet && has_ended.wait_for(interval) != std::future_status::ready) {
      show_progress(progress());
    }
  }};
  auto result = copy.run(*source, destination);
  ended.set_value();
  reporter.join();
  if (!line.is_quiet && line.is_recursive) say(progress());
  return result;
}

}  // namespace ulnet::lustre
