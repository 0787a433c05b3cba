// Only control_thread.cpp includes this, and the headers that include it: Asio is slow to compile.
#pragma once

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <utility>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

#include "lnd_tcp/system/site.hpp"
#include "lnd_tcp/system/socket.hpp"
#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {

namespace asio = boost::asio;
using Socket = asio::ip::tcp::socket;
using Address = asio::ip::tcp::endpoint;
using ErrorCode = boost::system::error_code;

inline Address address_of(const Nid& nid, std::uint16_t port, const Device& device) {
  if (!nid.is_large()) return {asio::ip::address_v4{static_cast<std::uint32_t>(nid.nid4())}, port};
  asio::ip::address_v6::bytes_type bytes{};
  std::ranges::copy(nid.address(), bytes.begin());
  asio::ip::address_v6 address{bytes};
  if (address.is_link_local()) address.scope_id(device.index);
  return {address, port};
}

inline Nid nid_of(const Address& address, Net net) {
  if (address.address().is_v4()) return {net, address.address().to_v4().to_uint()};
  return *Nid::from_address(net, address.address().to_v6().to_bytes());
}

inline std::string describe(const Address& address) {
  return fmt::format("{} port {}", address.address().to_string(), address.port());
}

// Asio would leave the descriptor open across exec.
inline Result<UniqueFd> open_socket(const Site& site, bool tie_to_device) {
  const bool ipv6 = site.local.nid.is_large();
  UniqueFd fd{::socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!fd) return fail_errno(errno, "cannot make a socket");
  auto ready = configure_socket(fd.get(), site.local.settings, ipv6);
  if (ready && tie_to_device) ready = bind_to_device(fd.get(), site.device.name);
  if (!ready) return ready.error();
  return fd;
}

inline void enable_option(int fd, int level, int name) {
  const int on = 1;
  ::setsockopt(fd, level, name, &on, sizeof on);
}

// Gives 0 if nothing has come yet. An end of the stream is `connection_lost`.
inline Result<std::size_t> receive_plain(int fd, std::span<std::byte> room, int flags = 0) {
  const auto size = ::recv(fd, room.data(), room.size(), MSG_DONTWAIT | flags);
  if (size == 0) return Errc::connection_lost;
  if (size < 0 && errno != EAGAIN) return Error{errc_from_errno(errno), errno_text(errno)};
  return static_cast<std::size_t>(std::max<ssize_t>(size, 0));
}

// Feeds a handshake what has come for it, and never a byte more, until it has enough.
template <class Handshake, class Enough>
Result<void> read_handshake(int fd, TlsSession* tls, Handshake& handshake, Enough enough) {
  std::array<std::byte, 64> buffer{};
  while (!enough()) {
    const auto room = std::span{buffer}.first(std::min(buffer.size(), handshake.wanted()));
    const auto size = tls != nullptr ? tls->receive(room) : receive_plain(fd, room);
    if (!size) return size.error();
    if (*size == 0) break;
    if (auto fed = handshake.feed(room.first(*size)); !fed) return fed;
  }
  return {};
}

// A new socket always has room for a handshake message.
inline bool write_handshake(int fd, TlsSession* tls, const Bytes& bytes) {
  if (tls != nullptr) return tls->send(bytes);
  return ::send(fd, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL) ==
         static_cast<ssize_t>(bytes.size());
}

inline Socket::wait_type wait_for(TlsSession::Need need) {
  return need == TlsSession::Need::room ? Socket::wait_write : Socket::wait_read;
}

}  // namespace ulnet::tcp
