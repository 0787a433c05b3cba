#pragma once

#include "lnd_tcp/endpoint/pump.hpp"

namespace ulnet::tcp {

// One look at whether a peer's connections on this worker move. It finds stalls, which the core is
// told of, and timeouts, which end the connections.
struct ProgressCheck {
  // Returns whether to report a stall. The peer is visited again while anything is on its way.
  bool run();
  bool check_departure(Connection& connection, const Engine::Health& health);
  bool check_arrival(Connection& connection, const Engine::Health& health);
  void tell_of_stall(const Connection& stuck);

  const Settings& settings;
  Engine& engine;
  PeerTable& peers;
  Pump& pump;
  Peer& peer;
  TimePoint now;
  Duration round_trip{};  // Of the peer's slowest busy connection.
};

}  // namespace ulnet::tcp
