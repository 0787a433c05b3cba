#include "lnd_ofi/control/line.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::ofi {
namespace {

void set_option(const UniqueFd& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

// Calls bind() or connect(), and returns its errno.
int at_address(decltype(::connect) call, const UniqueFd& socket, const Nid& nid,
               std::uint16_t port) {
  const sockaddr_storage address = lnd::socket_address(nid, port);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  return call(socket.get(), generic, sizeof(sockaddr_in)) == 0 ? 0 : errno;
}

Result<UniqueFd> bound_socket(const Nid& nid, std::uint16_t port) {
  UniqueFd socket{::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!socket) return fail_errno(errno, "cannot make a socket for {}", nid);
  port == 0 ? set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
            : set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  const int error = at_address(::bind, socket, nid, port);
  if (error == 0) return socket;
  if (error == EACCES) {
    return fail(Errc::permission_denied,
                "cannot use port {} of {}: ports below 1024 need CAP_NET_BIND_SERVICE; or give "
                "every node of the net a high accept_port",
                port, nid);
  }
  if (error == EADDRINUSE) {
    return fail(Errc::address_in_use,
                "another process holds port {} of {}: give this node an address of its own, or "
                "every node of the net another accept_port",
                port, nid);
  }
  return fail_errno(error, "cannot use port {} of {}", port, nid);
}

Error dial_error(int error, std::uint16_t port) {
  if (error != ECONNREFUSED) return fail_errno(error, "cannot connect to its port {}", port);
  return fail(Errc::connection_refused, "nothing listens on TCP port {} there", port);
}

}  // namespace

Line::Line(UniqueFd socket) : socket_(std::move(socket)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  // An idle connection to a host that has vanished ends after a minute.
  set_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(socket_, IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
}

Result<Line> Line::dial(const Settings& settings, const Nid& peer) {
  constexpr std::uint16_t lowest_port = 512;
  for (std::uint16_t port = settings.is_privileged() ? 1023 : 0;; --port) {
    auto socket = bound_socket(settings.nid, port);
    const int error = socket ? at_address(::connect, *socket, peer, settings.port) : 0;
    const bool is_taken = socket.code() == Errc::address_in_use || error == EADDRNOTAVAIL;
    if (is_taken && port > lowest_port) continue;
    if (!socket) return socket.error();
    if (error != 0 && error != EINPROGRESS) return dial_error(error, settings.port);
    return Line{*std::move(socket)};
  }
}

Result<void> Line::dial_result(std::uint16_t port) const {
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return dial_error(error, port);
  return {};
}

Result<void> Line::write(const Notice& notice) const {
  const RawNotice raw = encode_notice(notice);
  const ssize_t count = ::send(fd(), &raw, sizeof raw, MSG_NOSIGNAL);
  if (count == sizeof raw) return {};
  if (count < 0 && errno != EAGAIN) return fail_errno(errno, "its control socket failed");
  return Error{Errc::connection_lost, "it does not read its control socket"};
}

Result<std::optional<Notice>> Line::read() {
  const ssize_t count = ::recv(fd(), reinterpret_cast<char*>(&partial_) + read_bytes_,
                               sizeof partial_ - read_bytes_, 0);
  if (count == 0) return Error{Errc::connection_lost, "it closed the connection"};
  if (count < 0 && errno != EAGAIN) return fail_errno(errno, "its control socket failed");
  if (count > 0) read_bytes_ += count;
  if (read_bytes_ < sizeof partial_) return std::optional<Notice>{};
  read_bytes_ = 0;
  auto notice = decode_notice(partial_);
  if (!notice) return notice.error();
  return *std::move(notice);
}

bool Line::has_unacknowledged_bytes() const {
  int bytes = 0;
  return ::ioctl(fd(), SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

Result<UniqueFd> listen_for_callers(const Settings& settings) {
  auto socket = bound_socket(settings.nid, settings.port);
  if (socket && ::listen(socket->get(), SOMAXCONN) != 0) {
    return fail_errno(errno, "cannot listen on port {} of {}", settings.port, settings.nid);
  }
  return socket;
}

}  // namespace ulnet::ofi
