#include "selftest/lst/channel.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <ulnet/support/format.hpp>

namespace ulnet::selftest {
namespace {

// An end that is stopped must not stop the other.
void limit_waits(const UniqueFd& socket) {
  const timeval patience{channel_patience.count(), 0};
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, direction, &patience, sizeof patience);
  }
}

Result<UniqueFd> open_console_socket(const std::string& name, decltype(::connect) attach,
                                     int flags) {
  const std::string path = fmt::format("lnet-selftest/1/{}/{}", ::geteuid(), name);
  sockaddr_un address{AF_UNIX, {}};
  if (path.size() + 1 > sizeof address.sun_path)
    return fail(Errc::invalid_argument, "the console's name is too long");
  path.copy(address.sun_path + 1, path.size());
  UniqueFd socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0)};
  limit_waits(socket);
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + 1 + path.size()) != 0) {
    if (errno == EAGAIN) return Errc::timed_out;
    return fail_errno(errno, "cannot use the socket @{}", path);
  }
  return socket;
}

// An abstract socket has no permissions of its own.
bool is_own_user(const UniqueFd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace

Result<UniqueFd> listen_as_console(const std::string& name) {
  auto socket = open_console_socket(name, ::bind, SOCK_NONBLOCK);
  if (socket && ::listen(socket->get(), 128) != 0)
    return fail_errno(errno, "cannot listen for commands");
  return socket;
}

Result<UniqueFd> connect_to_console(const std::string& name) {
  auto socket = open_console_socket(name, ::connect, 0);
  if (socket && !is_own_user(*socket))
    return fail(Errc::permission_denied, "another user holds the console's socket");
  return socket;
}

UniqueFd accept_command(const UniqueFd& listener) {
  UniqueFd socket{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
  if (!socket || !is_own_user(socket)) return UniqueFd{};
  limit_waits(socket);
  return socket;
}

bool send_packet(const UniqueFd& socket, std::string_view bytes) {
  return ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0;
}

Result<std::string> receive_packet(const UniqueFd& socket) {
  std::string bytes(max_packet_bytes, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(::recv(socket.get(), bytes.data(), bytes.size(), 0));
  if (size <= 0) return size < 0 && errno == EAGAIN ? Errc::timed_out : Errc::connection_lost;
  bytes.resize(size);
  return bytes;
}

}  // namespace ulnet::selftest
