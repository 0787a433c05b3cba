#include "lnd_tcp/system/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <array>
#include <cerrno>

#include <ulnet/lnd/addresses.hpp>

namespace ulnet::tcp {
namespace {

constexpr Duration answer_lag = std::chrono::milliseconds{20};
constexpr std::uint16_t first_low_source_port = 512;

sockaddr_in6 scoped_address(const Nid& nid, std::uint16_t port, unsigned scope) {
  const sockaddr_storage storage = lnd::socket_address(nid, port);
  auto address = load<sockaddr_in6>(std::as_bytes(std::span{&storage, 1}));
  if (nid.is_large() && IN6_IS_ADDR_LINKLOCAL(&address.sin6_addr)) address.sin6_scope_id = scope;
  return address;
}

void enable_option(int fd, int level, int name) {
  const int on = 1;
  setsockopt(fd, level, name, &on, sizeof on);
}

Result<UniqueFd> connect_from(std::uint16_t port, const Route& route, const Settings& settings) {
  auto fd = open_socket(route.from, settings, route.device);
  if (!fd) return fd;
  // A source port is shared between destinations; there are only 512 low ones.
  enable_option(fd->get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);
  if (port > last_privileged_port) enable_option(fd->get(), SOL_SOCKET, SO_REUSEPORT);
  if (const int error = bind_socket(fd->get(), route.from, port, route.scope)) {
    return fail_errno(error, "cannot bind to port {} of {}", port, route.from);
  }
  const sockaddr_in6 target = scoped_address(route.to, route.port, route.scope);
  if (connect(fd->get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0 ||
      errno == EINPROGRESS) {
    return fd;
  }
  if (errno == EADDRNOTAVAIL) return fail(Errc::address_in_use, "no source port is free");
  return Error{errc_from_errno(errno), errno_text(errno)};
}

}  // namespace

Result<UniqueFd> open_socket(const Nid& nid, const Settings& settings, const std::string& device) {
  const bool ipv6 = nid.is_large();
  UniqueFd owner{socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!owner) return fail_errno(errno, "cannot make an IPv{} socket", ipv6 ? 6 : 4);
  const int fd = owner.get();
  const bool keepalive = settings.keepalive_idle_s > 0 && settings.keepalive_interval_s > 0 &&
                         settings.keepalive_count > 0;
  const struct {
    bool wanted;
    int level, name, value;
    const char* tunable;
  } options[] = {
      {!settings.nagle, IPPROTO_TCP, TCP_NODELAY, 1, "nagle"},
      {settings.tx_buffer_bytes > 0, SOL_SOCKET, SO_SNDBUF, settings.tx_buffer_bytes,
       "tx_buffer_size"},
      {settings.rx_buffer_bytes > 0, SOL_SOCKET, SO_RCVBUF, settings.rx_buffer_bytes,
       "rx_buffer_size"},
      {keepalive, SOL_SOCKET, SO_KEEPALIVE, 1, "keepalive_idle"},
      {keepalive, IPPROTO_TCP, TCP_KEEPIDLE, settings.keepalive_idle_s, "keepalive_idle"},
      {keepalive, IPPROTO_TCP, TCP_KEEPINTVL, settings.keepalive_interval_s, "keepalive_intvl"},
      {keepalive, IPPROTO_TCP, TCP_KEEPCNT, settings.keepalive_count, "keepalive_count"},
      {settings.tos >= 0 && !ipv6, IPPROTO_IP, IP_TOS, settings.tos, "tos"},
      {settings.tos >= 0 && ipv6, IPPROTO_IPV6, IPV6_TCLASS, settings.tos, "tos"},
  };
  for (const auto& option : options) {
    if (option.wanted &&
        setsockopt(fd, option.level, option.name, &option.value, sizeof option.value) != 0) {
      return fail_errno(errno, "cannot apply {} to a socket", option.tunable);
    }
  }
  const std::string& name = settings.congestion;
  if (!name.empty() && setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()) != 0) {
    if (errno == EPERM) {
      return fail(Errc::not_permitted,
                  "congestion control '{}' needs CAP_NET_ADMIN, or a place in the sysctl "
                  "net.ipv4.tcp_allowed_congestion_control",
                  name);
    }
    return fail(Errc::invalid_argument,
                "congestion control '{}' is not in net.ipv4.tcp_available_congestion_control",
                name);
  }
  if (!device.empty() &&
      setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device.data(), device.size()) != 0) {
    return fail_errno(errno, "cannot tie a socket to {} (before Linux 5.7 that needs CAP_NET_RAW)",
                      device);
  }
  return owner;
}

int bind_socket(int fd, const Nid& nid, std::uint16_t port, unsigned scope) {
  enable_option(fd, SOL_SOCKET, SO_REUSEADDR);
  const sockaddr_in6 address = scoped_address(nid, port, scope);
  return bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : errno;
}

Result<UniqueFd> hold_port() {
  for (const sa_family_t family : {AF_INET6, AF_INET}) {
    UniqueFd fd{socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    const int off = 0;
    if (fd && family == AF_INET6) setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    const sockaddr_in6 anywhere{family, 0, 0, {}, 0};
    if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&anywhere), sizeof anywhere) != 0)
      continue;
    // Set before the bind, this could choose a port that another process of the user holds.
    enable_option(fd.get(), SOL_SOCKET, SO_REUSEPORT);
    return fd;
  }
  return fail_errno(errno, "cannot reserve a source port");
}

Result<UniqueFd> connect_socket(const Route& route, const Settings& settings,
                                std::uint16_t high_port) {
  for (auto port = last_privileged_port; settings.wants_low_port(); --port) {
    if (port < first_low_source_port) {
      return fail(Errc::address_in_use, "every source port from {} to {} is in use",
                  first_low_source_port, last_privileged_port);
    }
    if (port == settings.accept_port || port == settings.accept_port_bulk) continue;
    auto fd = connect_from(port, route, settings);
    if (fd.code() == Errc::permission_denied) break;
    if (fd.code() != Errc::address_in_use) return fd;
  }
  auto fd = connect_from(high_port, route, settings);
  if (fd.code() == Errc::address_in_use && high_port != 0) return connect_from(0, route, settings);
  return fd;
}

std::uint16_t local_port(int fd) {
  sockaddr_in6 address{};  // IPv4 has its port in the same place.
  socklen_t size = sizeof address;
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

int socket_error(int fd) {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

std::string congestion_control(int fd) {
  std::array<char, 32> name{};
  socklen_t size = name.size() - 1;
  getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  return name.data();
}

void read_socket(Engine::Transfer& transfer) {
  const iovec& first = transfer.entries.front();
  if (transfer.entries.size() == 1) {
    transfer.result = recv(transfer.stream, first.iov_base, first.iov_len, MSG_DONTWAIT);
  } else {
    msghdr message = message_of(transfer);
    transfer.result = recvmsg(transfer.stream, &message, MSG_DONTWAIT);
  }
  if (transfer.result < 0) transfer.result = -errno;
}

void write_socket(Engine::Transfer& transfer) {
  const int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (transfer.more ? MSG_MORE : 0);
  const iovec& first = transfer.entries.front();
  if (transfer.entries.size() == 1) {
    transfer.result = send(transfer.stream, first.iov_base, first.iov_len, flags);
  } else {
    const msghdr message = message_of(transfer);
    transfer.result = sendmsg(transfer.stream, &message, flags);
  }
  if (transfer.result < 0) transfer.result = -errno;
}

Engine::Health socket_health(int fd) {
  tcp_info info{};
  info.tcpi_snd_wnd = 1;  // Kernels before 5.4 leave it alone.
  socklen_t size = sizeof info;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return {};
  using std::chrono::milliseconds;
  const Duration round_trip = std::chrono::microseconds{info.tcpi_rtt};
  const Duration silence = milliseconds{info.tcpi_last_ack_recv};
  const Duration since_sent = milliseconds{info.tcpi_last_data_sent};
  const Duration since_received = milliseconds{info.tcpi_last_data_recv};
  // A peer that is short of memory drops data without closing its window, but answers each retry.
  const bool turned_down = info.tcpi_retransmits != 0 && since_received > since_sent &&
                           silence <= since_sent && since_sent - silence <= round_trip + answer_lag;
  const bool closed = info.tcpi_snd_wnd == 0 || turned_down;
  // A live peer with a closed window answers probes, though it may skip one that comes too soon.
  const bool retrying =
      closed ? info.tcpi_probes >= 3 : info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2;
  return {.outstanding = info.tcpi_unacked != 0 || info.tcpi_notsent_bytes != 0,
          .retrying = retrying,
          .silence = silence,
          .acknowledged_bytes = info.tcpi_bytes_acked,
          .window_closed = closed,
          .since_sent = since_sent,
          .since_received = since_received,
          .round_trip = round_trip};
}

void close_socket(int fd, bool reset) {
  // Neither way relies on close(), which does nothing while a ring or a child holds the socket.
  if (reset) {
    const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
    if (connect(fd, &nowhere, sizeof nowhere) != 0) {
      // Kernel TLS forbids that, and leaves only the reset of the last close().
      const linger none{.l_onoff = 1, .l_linger = 0};
      setsockopt(fd, SOL_SOCKET, SO_LINGER, &none, sizeof none);
    }
  } else {
    shutdown(fd, SHUT_RDWR);
  }
  close(fd);
}

}  // namespace ulnet::tcp
