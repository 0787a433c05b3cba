// Finds out for `doctor` why a peer does not answer, by talking to its acceptor. It stops short of
// the HELLO, so that the peer never takes it for a restart of this node.
#pragma once

#include <poll.h>

#include <ulnet/lnd/addresses.hpp>

#include "lnd_tcp/system/socket.hpp"

namespace ulnet::tcp {

struct AcceptorProbe {
  // Linux takes three seconds to give up on ARP, and only then tells that from a filter.
  static constexpr std::chrono::seconds arp_time{4}, hello_time{2};
  enum Answer : std::uint8_t { refusal, other_bytes, closed, silence };

  // Fails if there is no connection.
  Result<Answer> ask(const Bytes& request, Duration patience) {
    const auto fd = connect_socket(route, settings, 0);
    if (!fd) return fd.error();
    low_port = local_port(fd->get()) <= last_privileged_port;
    const auto ready = [&](short events, Duration time) {
      pollfd wait{fd->get(), events, 0};
      return ::poll(&wait, 1, static_cast<int>(time / std::chrono::milliseconds{1})) > 0;
    };
    const int error =
        ready(POLLOUT, std::max<Duration>(timeout, arp_time)) ? socket_error(fd->get()) : ETIMEDOUT;
    if (error == ECONNRESET || error == EPIPE) return closed;
    if (error != 0) return Error{errc_from_errno(error), errno_text(error)};
    ::send(fd->get(), request.data(), request.size(), MSG_NOSIGNAL);
    if (!ready(POLLIN, patience)) return silence;
    le32 magic = 0;
    if (::recv(fd->get(), &magic, sizeof magic, 0) <= 0) return closed;
    return magic == acceptor_magic || magic.get(true) == acceptor_magic ? refusal : other_bytes;
  }

  // LNet refuses a version that nobody speaks. It reads no more then, and unread bytes would turn
  // its close into a reset that overtakes the refusal.
  Result<Answer> ask_version() {
    const Bytes request = encode(AcceptorRequest{0xffff, Nid::from_nid4(0)});
    return ask({request.begin(), request.begin() + preamble_bytes}, timeout);
  }

  // LNet closes unless it has the NID. If it has, it waits five seconds for a HELLO.
  bool has(const Nid& nid) {
    const auto answer =
        ask(encode(AcceptorRequest::to(nid)), std::min<Duration>(timeout / 2, hello_time));
    return answer && *answer == silence;
  }

  Route route;
  const Settings& settings;
  Duration timeout;
  bool low_port = false;
};

inline std::string explain_connect(const Error& error) {
  return error.code == Errc::connection_refused
             ? "refuses connections: no LNet runs there, or it uses another accept_port"
         : error.code == Errc::timed_out
             ? "never answers a connect: a firewall drops the packets, or the way back is missing"
         : error.code == Errc::unreachable
             ? "cannot be reached: no host has that address, it is off, or a firewall rejects us"
             : "cannot be connected to: " + error.message();
}

inline const char* explain_answer(AcceptorProbe::Answer answer, bool low_port) {
  if (answer == AcceptorProbe::other_bytes) return "belongs to another service, not to LNet";
  if (answer == AcceptorProbe::silence)
    return "says nothing: the node there is stuck, or is not LNet";
  return low_port ? "hangs up at once: it is not LNet, or a NAT on the way raises our source port "
                    "above 1023"
                  : "hangs up on us: with accept=secure it wants a source port below 1024, for "
                    "which this process needs CAP_NET_BIND_SERVICE; or set accept=all there";
}

inline std::vector<lnd::Finding> examine_acceptor(const Nid& local, const Settings& settings,
                                                  const lnd::SilentPeer& peer) {
  // A refusal by allow_nids or TLS has its reason, and a probe would only find some other fault.
  if (peer.ping_status == Errc::permission_denied) return {};
  const std::string nid = to_string(peer.nid);
  const std::string place =
      fmt::format("{}{} port {} ", peer.role, lnd::address_text(peer.nid), settings.accept_port);
  AcceptorProbe probe{{local, peer.nid, settings.accept_port}, settings, peer.timeout};
  const auto answer = probe.ask_version();
  if (!answer) return {{"connect", answer.code(), place + explain_connect(answer.error())}};
  const lnd::Finding connects{"connect", Errc::ok, place + "takes connections"};
  if (*answer != AcceptorProbe::refusal) {
    return {connects,
            {"handshake", Errc::protocol_error, place + explain_answer(*answer, probe.low_port)}};
  }
  if (probe.has(peer.nid))
    return {connects, {"net number", Errc::ok, "LNet there has the NID " + nid}};
  std::string found = fmt::format("has no NID {}; compare its net number with ours", nid);
  constexpr std::uint16_t net_numbers_tried = 16;
  for (std::uint16_t number = 0; number < net_numbers_tried; ++number) {
    const Nid other = *Nid::from_address({NetType::tcp, number}, peer.nid.address());
    if (other == peer.nid || !probe.has(other)) continue;
    found = fmt::format("is {}, not {}; both sides must use the same net number", other, nid);
    break;
  }
  return {connects, {"net number", Errc::no_route, "the node at " + place + found}};
}

}  // namespace ulnet::tcp
