// The server's one way of opening things, which cannot leave the exported directory.
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <utility>

namespace ulfs {

// Owns a descriptor, or holds the negated errno of the call that should have made one.
class File {
 public:
  explicit File(int result) : fd_(result) {}
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -EBADF)) {}
  ~File() {
    if (fd_ >= 0) ::close(fd_);
  }

  int fd() const { return fd_; }
  int error() const { return fd_ < 0 ? -fd_ : 0; }
  void release() { fd_ = -EBADF; }

 private:
  int fd_;
};

// The kernel refuses absolute paths, a ".." that leads out, mount points and every symbolic link,
// also while someone renames things. Links are for the client's kernel to follow.
inline open_how confined(std::uint64_t flags) {
  return {.flags = flags | O_CLOEXEC,
          .mode = (flags & O_CREAT) != 0 ? 0600U : 0U,
          .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
}

inline File open_beneath(const File& directory, const char* path, std::uint64_t flags) {
  const open_how how = confined(flags);
  const auto fd = static_cast<int>(::syscall(SYS_openat2, directory.fd(), path, &how, sizeof how));
  return File{fd < 0 ? -errno : fd};
}

}  // namespace ulfs
