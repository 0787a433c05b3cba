#pragma once

#include <deque>

#include <ulnet/lnd/control_thread.hpp>
#include <ulnet/lnd/driver.hpp>

#include "lnd_shm/link/context.hpp"
#include "lnd_shm/settings.hpp"
#include "lnd_shm/system/socket.hpp"

namespace ulnet::shm {

// clang-format off
#define ULNET_SHM_NET_COUNTERS(X)                                                                  \
  X(dials) X(dials_failed) X(callers_refused) X(links_lost) X(protocol_errors)
// clang-format on
ULNET_DRIVER_COUNTERS(NetCounters, ULNET_SHM_NET_COUNTERS);

// Starts the socket name of a caller that only looks whether anybody listens.
inline constexpr std::string_view doctor_prefix = "doctor/";

// A caller that has been admitted, on its way to its home worker.
struct Admitted {
  ProcessId peer;
  UniqueFd socket;
  lnd::Admission::Permit permit;
};

// What the endpoints of one interface have in common. It outlives them.
//
// 7@shm listens on the socket name "7@shm". It dials from the name "7@shm/" and a random number, so
// a listener knows who calls as soon as it accepts, and never waits for a caller.
class Site {
 public:
  Site(const Nid& own, Settings checked, lnd::InterfaceHost& host, UniqueFd listening);
  ~Site();

  // Fails with `busy` if the peer has too many callers waiting.
  static Result<UniqueFd> dial(const Nid& from, const Nid& to, const Settings& settings);
  // On worker 0. Returns whether no caller is left waiting.
  bool accept_callers();
  void refuse(unsigned worker, int socket, std::string_view why);

  const Nid nid;
  const Settings settings;
  lnd::InterfaceHost& node;
  const UniqueFd listener;

  // One for each worker.
  std::deque<lnd::Mailbox<Admitted>> admitted{node.worker_count()};
  std::deque<LinkCounters> link_counters{node.worker_count()};
  std::deque<NetCounters> net_counters{node.worker_count()};

 private:
  Result<Admitted> admit(Caller& caller);

  lnd::Admission admission_;
};

}  // namespace ulnet::shm
