#include "lnd_shm/system/socket.hpp"

#include <sys/random.h>
#include <sys/resource.h>
#include <sys/un.h>

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::shm {
namespace {

constexpr std::string_view name_prefix{"\0ulnet/shm/", 11};

UniqueFd new_socket() {
  return UniqueFd{::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
}

// Calls bind() or connect().
bool with_name(decltype(::connect) call, const UniqueFd& socket, std::string_view name) {
  sockaddr_un address{AF_UNIX, {}};
  std::size_t size = name_prefix.copy(address.sun_path, sizeof address.sun_path);
  size += name.copy(address.sun_path + size, sizeof address.sun_path - size);
  return call(socket.get(), reinterpret_cast<sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + size) == 0;
}

Error socket_error() {
  const int error = errno;
  return {error == EAGAIN ? Errc::busy : errc_from_errno(error),
          errno_text(error) + (error == EMFILE ? "; see ulimit -n" : "")};
}

}  // namespace

Result<UniqueFd> listen_as(std::string_view name) {
  UniqueFd socket = new_socket();
  if (socket && with_name(::bind, socket, name) && ::listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  return socket_error();
}

Result<UniqueFd> connect_as(std::string_view own_name, std::string_view name) {
  UniqueFd socket = new_socket();
  if (socket && with_name(::bind, socket, own_name) && with_name(::connect, socket, name)) {
    return socket;
  }
  return socket_error();
}

Result<Caller> accept_caller(int listener) {
  sockaddr_un from{};
  socklen_t size = sizeof from;
  UniqueFd socket{
      ::accept4(listener, reinterpret_cast<sockaddr*>(&from), &size, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (!socket) return socket_error();
  const std::string_view name{
      from.sun_path, std::min<std::size_t>(size, sizeof from) - offsetof(sockaddr_un, sun_path)};
  if (!name.starts_with(name_prefix)) return Caller{std::move(socket), {}};
  return Caller{std::move(socket), std::string{name.substr(name_prefix.size())}};
}

ucred credentials_of(int socket) {
  ucred credentials{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof credentials;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

// A new descriptor is the lowest that is free, so all below it are taken.
bool is_among_last_descriptors(int fd) {
  constexpr rlim_t reserved = 64;
  rlimit files{};
  return ::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
         static_cast<rlim_t>(fd) >= files.rlim_cur - std::min(reserved, files.rlim_cur / 8);
}

Result<std::uint64_t> draw_random() {
  std::uint64_t number = 0;
  if (::getrandom(&number, sizeof number, 0) < 0) return fail_errno(errno, "cannot draw a secret");
  return number;
}

}  // namespace ulnet::shm
