#pragma once

#include <map>

#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {

class Discovery;
class Recovery;

// Pings each gateway at intervals. That tells this node whether the routes work, and tells the
// gateway that its side of this net does. Every call is under Network::mutex.
class GatewayChecks {
 public:
  GatewayChecks(Network& network, Pinger& pinger, Discovery& discovery, Recovery& recovery)
      : network_(network), pinger_(pinger), discovery_(discovery), recovery_(recovery) {}

  // Checks after the delay, and from then on for as long as it is a gateway.
  void start(PeerNi& gateway, Duration delay = {});
  void start_all(const Peer& peer);
  // Judges the peer's routes again, and logs what changed.
  void review(const Peer& peer);

 private:
  static constexpr std::chrono::seconds cut_off_check_period{1};

  void check(PeerNi& gateway, std::uint64_t round);

  Network& network_;
  Pinger& pinger_;
  Discovery& discovery_;
  Recovery& recovery_;
  std::map<Nid, std::uint64_t> rounds_;  // Timers and answers of an earlier round are ignored.
};

}  // namespace ulnet::core
