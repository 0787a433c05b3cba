// Administers a running node. Any thread may call; a call that fails changes nothing.
// Applications reach this through configuration files and the admin socket.
#pragma once

#include <ulnet/control/topology.hpp>

namespace ulnet::control {

class Control {
 public:
  static Control& of(Node& node);

  // Null if the node has none for this type.
  virtual std::shared_ptr<lnd::Driver> driver(NetType type) const = 0;
  virtual void log(LogLevel level, std::string_view text) = 0;

  virtual Settings settings() const = 0;
  virtual Result<void> set_settings(const Settings& settings) = 0;

  // 0@lo first, then net by net.
  virtual std::vector<LocalNiState> interfaces() const = 0;
  // Changes tunables that their driver declares live.
  virtual Result<void> retune(const Nid& nid, const std::map<std::string, std::string>& values) = 0;
  // Of a local or a peer's NI, 0 to 1000. The wildcard is all of them.
  virtual Result<void> set_local_health(const Nid& nid, int health) = 0;
  virtual Result<void> set_peer_health(const Nid& nid, int health) = 0;

  // The gateway must be on a local net, and the net must not be one. Removing the last interface
  // of a net removes the routes through it, and adding the first one removes the routes to it.
  virtual Result<void> add_route(const RouteConfig& route) = 0;
  virtual Result<void> remove_route(Net net, const Nid& gateway) = 0;
  virtual std::vector<RouteState> routes() const = 0;
  // Tiny, small, large.
  virtual std::array<RouterPoolState, 3> router_pools() const = 0;

  // Adds the peer, or more NIDs to it. Fails with `exists` if another configured peer has one.
  virtual Result<void> add_peer(const PeerConfig& peer) = 0;
  // With no NIDs, the whole peer. Fails with `busy` for a gateway, and for a locked primary NID
  // unless forced.
  virtual Result<void> remove_peer(const Nid& primary_nid, const std::vector<Nid>& nids,
                                   bool force) = 0;
  // Ordered by primary NID. Traffic goes on meanwhile.
  virtual std::vector<PeerState> peers() const = 0;
  // By any of its NIDs.
  virtual std::optional<PeerState> peer(const Nid& nid) const = 0;
  // One sentence for each NID that answers as another node than one that lists it.
  virtual std::vector<std::string> address_conflicts() const = 0;
  // Blocks, as Node::ping() does. Without `force`, a peer that is up to date is not asked again.
  virtual Result<PeerState> discover(const Nid& nid, bool force, Duration timeout) = 0;
  // Blocks, as Node::ping() does.
  virtual Result<ProbeAnswer> probe(const Probe& probe) = 0;
  // Blocks. Every path that is open to this destination.
  virtual Result<std::vector<PathState>> trace(const Nid& destination) = 0;

  // The lowest index wins a conflict.
  virtual Result<void> set_policies(std::vector<Policy> policies) = 0;
  virtual std::vector<Policy> policies() const = 0;

  virtual Result<void> add_fault_rule(FaultRule rule) = 0;
  // Returns how many. A delay rule that is removed releases its messages.
  virtual std::size_t remove_fault_rules(const std::function<bool(const FaultRule&)>& which) = 0;
  // Newest first, the order in which they are tried.
  virtual std::vector<FaultRuleState> fault_rules() const = 0;
  virtual void reset_fault_counts(FaultRule::Kind kind) = 0;

  // Zeroes the counters of Statistics::counters.
  virtual void reset_statistics() = 0;
  // Of operations that got their response, by the workers' clock: GETs, then PUTs.
  virtual std::array<LatencyHistogram, 2> latencies() const = 0;

 protected:
  ~Control() = default;
};

}  // namespace ulnet::control
