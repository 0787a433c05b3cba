// Only control_thread.cpp includes this, and the headers that include it: Asio is slow to compile.
#pragma once

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

#include "lnd_tcp/protocol/handshake.hpp"
#include "lnd_tcp/system/site.hpp"

namespace ulnet::tcp {

namespace asio = boost::asio;
using Socket = asio::ip::tcp::socket;
using ErrorCode = boost::system::error_code;

inline asio::ip::tcp protocol_of(const Nid& nid) {
  return nid.is_large() ? asio::ip::tcp::v6() : asio::ip::tcp::v4();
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
