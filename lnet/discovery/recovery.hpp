#pragma once

#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {

class Announcer;
class Discovery;
class GatewayChecks;

// Whether the path is at fault, so that the same message may do better on another.
bool is_path_failure(const lnd::Outcome& outcome);

// Turns failures into health values, and pings what has failed until it works again. Every call
// is under Network::mutex.
class Recovery {
 public:
  Recovery(Network& network, Pinger& pinger, WorkerAccess& workers, Discovery& discovery,
           Announcer& announcer, GatewayChecks& gateway_checks)
      : network_(network),
        pinger_(pinger),
        workers_(workers),
        discovery_(discovery),
        announcer_(announcer),
        gateway_checks_(gateway_checks) {}

  void send_failed(Link& link, const lnd::Outcome& outcome);
  void connection_lost(Link& link, Errc status, std::string_view why);
  // A message came by a link that asked to hear of it.
  [[gnu::noinline]] void heard(Link& link);
  void link_changed(LocalNi& local, bool up);
  // A link that was sound is failing, so the peer's other links are pinged without their back-off.
  void retry_siblings(const Link& link);
  // Pings by the NI's failed links again, without the back-off.
  void retry_links(LocalNi& local);
  // What the peer's ping buffer, which came from `messenger`, says of one of its NIs.
  void reported(PeerNi& ni, bool up, const Nid& messenger);
  void mark_down(PeerNi& ni);

  void set_health(LocalNi& local, int health);
  void set_health(PeerNi& ni, int health);
  // Whether failures lower this NI's health, and mark it down.
  bool is_tracked(const PeerNi& ni) const;

 private:
  int step() const;
  void suspect(Link& link);
  void watch(Link& link);
  void schedule_ping(Link& link);
  void ping(Link& link);
  void prove(Link& link);
  void mend(LocalNi& local, const control::HealthCounts& failures_before);

  Network& network_;
  Pinger& pinger_;
  WorkerAccess& workers_;
  Discovery& discovery_;
  Announcer& announcer_;
  GatewayChecks& gateway_checks_;
};

}  // namespace ulnet::core
