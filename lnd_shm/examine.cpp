#include "lnd_shm/examine.hpp"

#include <ulnet/support/format.hpp>

#include "lnd_shm/site.hpp"
#include "lnd_shm/system/peer_memory.hpp"
#include "lnd_shm/system/socket.hpp"

namespace ulnet::shm {

std::string one_copy_state(bool wanted) {
  if (!wanted) return "off";
  const int obstacle = one_copy_obstacle();
  return obstacle == 0 ? "on" : "unavailable: " + errno_text(obstacle);
}

lnd::Finding examine_bulk(const std::string& one_copy_state, std::uint64_t refusals) {
  const auto finding = [](std::string text) {
    return lnd::Finding{"one copy", Errc::ok, std::move(text)};
  };
  if (one_copy_state == "off") return finding("bulk passes through shared buffers, as one_copy=0");
  if (one_copy_state != "on") {
    return finding(fmt::format(
        "bulk passes through shared buffers, as process_vm_readv is {}; a container's seccomp "
        "profile may forbid it",
        one_copy_state));
  }
  if (refusals == 0) {
    return finding("is possible on every connection so far, unless the peer has one_copy=0");
  }
  return finding(fmt::format(
      "was not possible on {} of its connections, whose bulk passes through shared buffers: the "
      "peer has another user or PID namespace, or the sysctl kernel.yama.ptrace_scope forbids it",
      refusals));
}

std::vector<lnd::Finding> examine_listener(const Settings& settings, const lnd::SilentPeer& peer) {
  // A refusal by allow_nids or allow_users has its reason.
  if (peer.ping_status == Errc::permission_denied) return {};
  const auto random = draw_random();
  if (!random) return {};
  const std::string place = fmt::format("{}{}", peer.role, peer.nid);
  const auto socket =
      connect_as(fmt::format("{}{:016x}", doctor_prefix, *random), to_string(peer.nid));
  if (socket.code() == Errc::connection_refused) {
    return {{"connect", socket.code(),
             fmt::format("no process in this network namespace has the NID {}; an shm net reaches "
                         "neither another host nor a container with a network of its own",
                         peer.nid)}};
  }
  if (socket.code() == Errc::busy) {
    return {{"connect", Errc::timed_out, place + " takes no more callers: its process is stuck"}};
  }
  if (!socket) {
    return {{"connect", socket.code(), place + " cannot be called: " + socket.error().message()}};
  }
  const ucred owner = credentials_of(socket->get());
  if (const auto allowed = settings.check_peer(peer.nid, owner.uid); !allowed) {
    return {{"connect", allowed.code(), allowed.error().message()}};
  }
  const std::string found = fmt::format("{} is process {} of user {}", place, owner.pid, owner.uid);
  if (peer.ping_status != Errc::timed_out) return {{"connect", Errc::ok, found}};
  return {{"connect", Errc::timed_out,
           found + ", and does not answer: it is stopped, or does not drive its workers"}};
}

}  // namespace ulnet::shm
