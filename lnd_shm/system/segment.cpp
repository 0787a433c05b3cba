#include "lnd_shm/system/segment.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::shm {
namespace {

// The only message on a link's socket. The segment's descriptor comes with it. Every release keeps
// this layout.
struct RawWelcome {
  le32 version = layout_version;
  le64 key = 0;
  std::array<char, 244> refusal{};  // Empty, or why there is no segment.
};

// Has room for one descriptor.
struct Envelope {
  explicit Envelope(RawWelcome& welcome) : body{&welcome, sizeof welcome} {
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec body;
  alignas(cmsghdr) std::byte control[CMSG_SPACE(sizeof(int))]{};
  msghdr message{};
};

// Touching a page that the file cannot supply raises SIGBUS. So the other process must not be able
// to shrink the file, and its pages must be ordinary ones, which never run out as huge pages do.
bool is_safe_to_map(int file) {
  const int seals = ::fcntl(file, F_GET_SEALS);
  struct statfs filesystem {};
  struct stat status {};
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && ::fstatfs(file, &filesystem) == 0 &&
         filesystem.f_type == TMPFS_MAGIC && ::fstat(file, &status) == 0 &&
         status.st_size == sizeof(Layout);
}

std::string printable(std::span<const char> text) {
  std::string line{text.begin(), std::ranges::find(text, '\0')};
  std::ranges::replace_if(
      line, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return line;
}

}  // namespace

void Segment::Unmap::operator()(Layout* layout) const { ::munmap(layout, sizeof(Layout)); }

Result<Segment> Segment::map(int file, std::uint64_t key, bool is_maker) {
  void* memory = ::mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return fail_errno(errno, "cannot map shared memory");
  ::madvise(memory, sizeof(Layout), MADV_DONTFORK);
  return Segment{static_cast<Layout*>(memory), key, is_maker};
}

Result<Segment> Segment::make_and_send(int socket) {
  // Growing a file beyond this limit would raise SIGXFSZ.
  if (rlimit size{}; ::getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur < sizeof(Layout)) {
    return fail(Errc::limit_reached, "cannot make {} bytes of shared memory; see ulimit -f",
                sizeof(Layout));
  }
  std::uint64_t key = 0;
  const UniqueFd file{::memfd_create("ulnet-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!file || ::ftruncate(file.get(), sizeof(Layout)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
      ::getrandom(&key, sizeof key, 0) < 0) {
    return fail_errno(errno, "cannot make shared memory");
  }
  auto segment = map(file.get(), key, true);
  if (!segment) return segment;

  RawWelcome welcome{.key = key};
  Envelope envelope{welcome};
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  store(envelope.control, file.get(), CMSG_LEN(0));
  if (::sendmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    return fail_errno(errno, "cannot pass the shared memory on");
  }
  return segment;
}

void Segment::refuse(int socket, std::string_view why) {
  RawWelcome welcome;
  why.copy(welcome.refusal.data(), welcome.refusal.size());
  ::send(socket, &welcome, sizeof welcome, MSG_DONTWAIT | MSG_NOSIGNAL);
}

Result<Segment> Segment::receive(int socket) {
  RawWelcome welcome;
  Envelope envelope{welcome};
  const auto size = ::recvmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return Errc::busy;
  if (size <= 0) return fail(Errc::connection_lost, "it hung up in the handshake");
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  const bool has_file = rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
                        rights->cmsg_len == CMSG_LEN(sizeof(int));
  const UniqueFd file{has_file ? load<int>(envelope.control, CMSG_LEN(0)) : -1};

  if (size != sizeof welcome) return fail(Errc::protocol_error, "it is not a ulnet node");
  if (welcome.refusal[0] != '\0') {
    return fail(Errc::permission_denied, "it refuses us: {}", printable(welcome.refusal));
  }
  if (welcome.version != layout_version) {
    return fail(Errc::protocol_error, "its shared memory has layout version {}, and ours has {}",
                welcome.version.get(false), layout_version);
  }
  if (!file && (envelope.message.msg_flags & MSG_CTRUNC) != 0) {
    return fail(Errc::limit_reached, "no descriptor is free for its shared memory; see ulimit -n");
  }
  if (!is_safe_to_map(file.get())) {
    return fail(Errc::protocol_error, "it sent no sealed shared memory of the right size");
  }
  return map(file.get(), welcome.key, false);
}

}  // namespace ulnet::shm
