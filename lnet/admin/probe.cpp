#include "lnet/admin/probe.hpp"

#include <endian.h>
#include <poll.h>

#include <array>
#include <cstring>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

#include "lnet/config/host.hpp"

namespace ulnet::admin {
namespace {

constexpr std::uint32_t probe_acceptor_magic = 0xacce7100;

bool becomes_ready(int socket, short events, Duration timeout) {
  pollfd wait{socket, events, 0};
  return ::poll(&wait, 1, static_cast<int>(timeout / std::chrono::milliseconds{1})) > 0;
}

// From a low port if one is allowed and free, as the driver does.
bool bind_source(int socket, const Nid& source) {
  const auto bind_to = [&](std::uint16_t port) {
    const auto address = lnd::socket_address(source, port);
    return ::bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  };
  for (std::uint16_t port = 512; port < 1024; ++port) {
    if (port != 987 && port != 988 && bind_to(port)) return true;
  }
  return bind_to(0);
}

}  // namespace

std::string cause_of(const Error& error) {
  const std::string text = error.message();
  const auto colon = text.find(": ");
  return text.starts_with("failed to ") && colon != text.npos ? text.substr(colon + 2) : text;
}

Result<AcceptorProbe::Answer> AcceptorProbe::ask_version() const {
  return ask(0xffff, Nid{target_.net(), 0}, timeout_);
}

Result<AcceptorProbe::Answer> AcceptorProbe::ask_for(const Nid& nid) const {
  // An acceptor gives up on a silent caller after five seconds.
  return ask(nid.is_large() ? 2 : 1, nid,
             std::min<Duration>(timeout_ / 2, std::chrono::seconds{2}));
}

Result<AcceptorProbe::Answer> AcceptorProbe::ask(std::uint32_t version, const Nid& nid,
                                                 Duration patience) const {
  const auto address = lnd::socket_address(target_, port_);
  const UniqueFd socket{::socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!socket || !bind_source(socket.get(), source_)) {
    return fail_errno(errno, "cannot open a socket on {}", config::address_of(source_));
  }
  int error = 0;
  socklen_t size = sizeof error;
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
      errno != EINPROGRESS) {
    error = errno;
    // Linux takes three seconds to give up on ARP, and only then tells that from a filter.
  } else if (!becomes_ready(socket.get(), POLLOUT,
                            std::max<Duration>(timeout_, std::chrono::seconds{4}))) {
    error = ETIMEDOUT;
  } else {
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error == ECONNRESET || error == EPIPE) return Answer::closed;
  if (error != 0) return Error{errc_from_errno(error), errno_text(error)};

  std::array<std::uint32_t, 7> request{htole32(probe_acceptor_magic), htole32(version)};
  const std::uint64_t nid4 = nid.is_large() ? 0 : htole64(nid.nid4());
  std::memcpy(&request[2], &nid4, sizeof nid4);
  if (nid.is_large()) std::memcpy(&request[2], nid.bytes().data(), nid.bytes().size());
  // After an unknown version the acceptor reads no more, and unread bytes would turn its close
  // into a reset that overtakes the refusal.
  const std::size_t request_bytes = version > 2 ? 8 : nid.is_large() ? 28 : 16;
  ::send(socket.get(), request.data(), request_bytes, MSG_NOSIGNAL);
  if (!becomes_ready(socket.get(), POLLIN, patience)) return Answer::silence;
  std::uint32_t magic = 0;
  if (::recv(socket.get(), &magic, sizeof magic, 0) <= 0) return Answer::closed;
  const bool is_lnet =
      le32toh(magic) == probe_acceptor_magic || be32toh(magic) == probe_acceptor_magic;
  return is_lnet ? Answer::refusal : Answer::other_bytes;
}

}  // namespace ulnet::admin
