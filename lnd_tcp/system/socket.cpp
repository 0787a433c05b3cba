#include "lnd_tcp/system/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::tcp {
namespace {

constexpr Duration answer_lag = std::chrono::milliseconds{20};

// The C library's tcp_info stops short of the kernel's, whose header cannot be included beside it.
struct FullTcpInfo {
  std::uint8_t state, ca_state, retransmits, probes;
  std::byte unused1[20];
  std::uint32_t unacked;
  std::byte unused2[16];
  std::uint32_t last_data_sent_ms, last_ack_sent_ms, last_data_received_ms, last_ack_received_ms;
  std::uint32_t path_mtu, receive_threshold, round_trip_us;
  std::byte unused3[48];
  std::uint64_t bytes_acked;
  std::byte unused4[16];
  std::uint32_t unsent_bytes;
  std::byte unused5[80];
  std::uint32_t peer_window;
};
static_assert(offsetof(FullTcpInfo, unacked) == offsetof(tcp_info, tcpi_unacked));
static_assert(offsetof(FullTcpInfo, round_trip_us) == offsetof(tcp_info, tcpi_rtt));
static_assert(offsetof(FullTcpInfo, last_ack_received_ms) ==
              offsetof(tcp_info, tcpi_last_ack_recv));
static_assert(offsetof(FullTcpInfo, bytes_acked) == 120 &&
              offsetof(FullTcpInfo, unsent_bytes) == 144 &&
              offsetof(FullTcpInfo, peer_window) == 228);

msghdr message_of(const Engine::Transfer& transfer) {
  msghdr message{};
  message.msg_iov = transfer.entries.data();
  message.msg_iovlen = transfer.entries.size();
  return message;
}

}  // namespace

Result<void> configure_socket(int fd, const Settings& settings, bool ipv6) {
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
  return {};
}

Result<void> bind_to_device(int fd, const std::string& device) {
  if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device.data(), device.size()) == 0) return {};
  return fail_errno(errno, "cannot tie a socket to {} (bind_device=0 does without)", device);
}

Result<std::string> try_settings(const Settings& settings, bool ipv6) {
  const UniqueFd fd{socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!fd) return fail_errno(errno, "cannot make an IPv{} socket", ipv6 ? 6 : 4);
  if (auto configured = configure_socket(fd.get(), settings, ipv6); !configured) {
    return configured.error();
  }
  std::array<char, 32> name{};
  socklen_t size = name.size() - 1;
  getsockopt(fd.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  return std::string{name.data()};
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
  FullTcpInfo info{};
  info.peer_window = 1;  // Kernels before 5.4 leave it alone.
  socklen_t size = sizeof info;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return {};
  using std::chrono::milliseconds;
  const Duration round_trip = std::chrono::microseconds{info.round_trip_us};
  const Duration silence = milliseconds{info.last_ack_received_ms};
  const Duration since_sent = milliseconds{info.last_data_sent_ms};
  const Duration since_received = milliseconds{info.last_data_received_ms};
  // A peer that is short of memory drops data without closing its window, but answers each retry.
  const bool turned_down = info.retransmits != 0 && since_received > since_sent &&
                           silence <= since_sent && since_sent - silence <= round_trip + answer_lag;
  const bool closed = info.peer_window == 0 || turned_down;
  // A live peer with a closed window answers probes, though it may skip one that comes too soon.
  const bool retrying = closed ? info.probes >= 3 : info.retransmits >= 2 || info.probes >= 2;
  return {.outstanding = info.unacked != 0 || info.unsent_bytes != 0,
          .retrying = retrying,
          .silence = silence,
          .acknowledged_bytes = info.bytes_acked,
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
