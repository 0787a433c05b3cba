#include "lnd_shm/site.hpp"

#include <ulnet/support/format.hpp>

#include "lnd_shm/system/segment.hpp"

namespace ulnet::shm {

Site::Site(const Nid& own, Settings checked, lnd::InterfaceHost& host, UniqueFd listening)
    : nid(own),
      settings(std::move(checked)),
      node(host),
      listener(std::move(listening)),
      admission_({settings.allowed_nids, 0, settings.max_connections, settings.max_connections}) {}

// A forked child may hold the socket too.
Site::~Site() { ::shutdown(listener.get(), SHUT_RDWR); }

Result<UniqueFd> Site::dial(const Nid& from, const Nid& to, const Settings& settings) {
  if (!settings.allowed_nids.contains(to)) {
    return fail(Errc::permission_denied, "it is not in allow_nids of {}", from);
  }
  const auto random = draw_random();
  if (!random) return random.error();
  auto socket = connect_as(fmt::format("{}/{:016x}", from, *random), to_string(to));
  if (socket.code() == Errc::connection_refused) {
    return fail(socket.code(), "no process in this network namespace has that NID");
  }
  if (!socket) return socket;
  const auto allowed = settings.check_peer(to, credentials_of(socket->get()).uid);
  if (!allowed) return fail(allowed.code(), "{} of {}", allowed.error().message(), from);
  return socket;
}

Result<Admitted> Site::admit(Caller& caller) {
  const auto claimed = Nid::parse(caller.name.substr(0, caller.name.find('/')));
  if (!claimed || claimed->net() != nid.net() || *claimed == nid) {
    return fail(Errc::permission_denied, "the caller is not another node of {}", nid.net());
  }
  const auto allowed = settings.check_peer(*claimed, credentials_of(caller.socket.get()).uid);
  if (!allowed) return allowed.error();
  if (is_among_last_descriptors(caller.socket.get())) {
    return fail(Errc::limit_reached, "descriptors are running out; see ulimit -n");
  }
  auto permit = admission_.admit(nid, *claimed);
  if (!permit) return permit.error();
  return Admitted{{*claimed}, std::move(caller.socket), *std::move(permit)};
}

bool Site::accept_callers() {
  constexpr int most_per_turn = 32;
  for (int i = 0; i < most_per_turn; ++i) {
    auto caller = accept_caller(listener.get());
    if (caller.code() == Errc::busy) return true;
    if (!caller) {
      node.log(LogLevel::error, fmt::format("{} cannot accept: {}", nid, caller.error().message()));
      return false;
    }
    if (caller->name.starts_with(doctor_prefix)) continue;
    auto admission = admit(*caller);
    if (!admission) {
      refuse(0, caller->socket.get(), admission.error().message());
      continue;
    }
    const unsigned home = node.worker_of(admission->peer);
    admitted[home].post(*std::move(admission));
    node.wake(home);
  }
  return false;
}

void Site::refuse(unsigned worker, int socket, std::string_view why) {
  ++net_counters[worker].callers_refused;
  Segment::refuse(socket, why);
  node.log(LogLevel::warning, fmt::format("{} refused a connection: {}", nid, why));
}

}  // namespace ulnet::shm
