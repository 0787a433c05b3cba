#include <ulnet/support/save_file.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <chrono>
#include <filesystem>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet {
namespace {

bool write_whole(const UniqueFd& file, std::string_view text) {
  while (!text.empty()) {
    const auto count = ::write(file.get(), text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) text.remove_prefix(count);
  }
  return true;
}

// Follows symbolic links, the last of which may lead to no file yet. It stops in /proc, where a
// link stands for a descriptor that is open already.
std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int max_links = 40;
  std::error_code error;
  for (int links = 0; links < max_links; ++links) {
    const auto folder = std::filesystem::absolute(path, error).parent_path();
    path = std::filesystem::weakly_canonical(folder, error) / path.filename();
    const auto target = std::filesystem::read_symlink(path, error);
    if (error || path.native().starts_with("/proc/")) break;
    path = path.parent_path() / target;
  }
  return path;
}

}  // namespace

Result<void> save_file(const std::string& path, std::string_view text) {
  const auto failure = [&] { return fail_errno(errno, "cannot write {}", path); };
  const auto target = behind_links(path);
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists ? ::access(path.c_str(), W_OK) != 0 : errno != ENOENT) return failure();
  if (exists && (!S_ISREG(old.st_mode) || target.native().starts_with("/proc/"))) {
    const UniqueFd stream{::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)};
    if (!stream || !write_whole(stream, text)) return failure();
    return {};
  }
  const auto folder = target.parent_path();
  const auto draft =
      folder / fmt::format(".ulnet-{}-{}~", ::syscall(SYS_gettid),
                           std::chrono::system_clock::now().time_since_epoch().count());
  const UniqueFd file{
      ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666)};
  if (!file) return failure();
  // Only root may give a file away, and anyone else's draft stays their own.
  const bool ready =
      !exists ||
      ((::fchown(file.get(), old.st_uid, old.st_gid) == 0 || errno == EPERM || errno == EINVAL) &&
       ::fchmod(file.get(), old.st_mode & ACCESSPERMS) == 0);
  if (!ready || !write_whole(file, text) || ::fsync(file.get()) != 0 ||
      ::rename(draft.c_str(), target.c_str()) != 0) {
    auto error = failure();
    ::unlink(draft.c_str());
    return error;
  }
  const UniqueFd parent{::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (parent) ::fsync(parent.get());
  return {};
}

}  // namespace ulnet
