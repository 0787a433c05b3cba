#pragma once

#include <ulnet/control/control.hpp>

namespace ulnet::core {

struct Peer;

// node_control.cpp changes the node; node_states.cpp describes it.
class NodeControl final : public control::Control {
 public:
  explicit NodeControl(Node& node) : node_(node) {}

  std::shared_ptr<lnd::Driver> driver(NetType type) const override;
  void log(LogLevel level, std::string_view text) override;
  control::Settings settings() const override;
  Result<void> set_settings(const control::Settings& settings) override;
  std::vector<control::LocalNiState> interfaces() const override;
  Result<void> retune(const Nid& nid, const std::map<std::string, std::string>& values) override;
  Result<void> set_local_health(const Nid& nid, int health) override;
  Result<void> set_peer_health(const Nid& nid, int health) override;
  Result<void> add_route(const control::RouteConfig& route) override;
  Result<void> remove_route(Net net, const Nid& gateway) override;
  std::vector<control::RouteState> routes() const override;
  std::array<control::RouterPoolState, 3> router_pools() const override;
  Result<void> add_peer(const control::PeerConfig& peer) override;
  Result<void> remove_peer(const Nid& primary_nid, const std::vector<Nid>& nids,
                           bool force) override;
  std::vector<control::PeerState> peers() const override;
  std::optional<control::PeerState> peer(const Nid& nid) const override;
  std::vector<std::string> address_conflicts() const override;
  Result<control::PeerState> discover(const Nid& nid, bool force, Duration timeout) override;
  Result<std::vector<control::PathState>> trace(const Nid& destination) override;
  Result<void> set_policies(std::vector<control::Policy> policies) override;
  std::vector<control::Policy> policies() const override;
  Result<void> add_fault_rule(control::FaultRule rule) override;
  std::size_t remove_fault_rules(
      const std::function<bool(const control::FaultRule&)>& which) override;
  std::vector<control::FaultRuleState> fault_rules() const override;
  void reset_fault_counts(control::FaultRule::Kind kind) override;
  void reset_statistics() override;
  std::array<control::LatencyHistogram, 2> latencies() const override;

 private:
  control::PeerState state_of(const Peer& peer) const;

  Node& node_;
};

}  // namespace ulnet::core
