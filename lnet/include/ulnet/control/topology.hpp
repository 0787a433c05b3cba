// The settings, routes, peers and rules of a node, as plain values.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/node.hpp>

namespace ulnet::control {

// Under lnetctl's names, or the lnet module's where lnetctl has none. Times are in seconds.
struct Settings {
  std::uint32_t numa_range = 0;
  std::uint32_t max_interfaces = 200;
  std::uint32_t discovery = 1;
  std::uint32_t drop_asym_route = 0;
  std::uint32_t retry_count = 2;
  std::uint32_t transaction_timeout = 150;
  std::uint32_t health_sensitivity = 100;
  std::uint32_t router_sensitivity = 100;  // Only stored and shown, as in the kernel.
  std::uint32_t response_tracking = 3;
  std::uint32_t recovery_limit = 0;
  std::uint32_t max_recovery_ping_interval = 900;
  std::uint32_t alive_router_check_interval = 60;
  std::uint32_t router_ping_timeout = 50;
  std::uint32_t avoid_asym_router_failure = 1;
  std::uint32_t check_routers_before_use = 0;
  std::uint32_t routing = 0;
  // Upper limits: buffers are made as they are needed.
  std::uint32_t tiny_buffers = 2048;
  std::uint32_t small_buffers = 16384;
  std::uint32_t large_buffers = 1024;

  friend bool operator==(const Settings&, const Settings&) = default;
};

// Checks each range, and the limits that tie two settings together.
Result<void> check(const Settings& settings);

struct RouteConfig {
  Net net;
  Nid gateway;
  int hops = -1;  // 1 to 255, or -1 for unset.
  std::uint32_t priority = 0;

  friend bool operator==(const RouteConfig&, const RouteConfig&) = default;
};

struct PeerConfig {
  Nid primary_nid;
  std::vector<Nid> nids{};  // The primary is a member whether it is listed or not.
  bool multi_rail = true;
  bool lock_primary = false;
};

// A set of NIDs or nets. Whoever parses the text supplies the tests.
struct Selector {
  std::string text;                           // Empty: not set.
  bool whole_nets = false;                    // "tcp1" names nets, "*@tcp1" their NIDs.
  std::function<bool(const Nid&)> matches{};  // For whole nets, only the NID's net counts.

  explicit operator bool() const { return !text.empty(); }
};

// A selection policy (UDSP). `source` or `destination` alone sets a priority; `destination` with
// one of the others makes those peers prefer these local NIDs, or these gateways.
struct Policy {
  Selector source{}, destination{}, gateway{};
  std::uint32_t priority = 0;  // Of no use to a policy that pairs NIDs.

  bool pairs_nids() const { return destination && (source || gateway); }
};

inline constexpr std::size_t max_policies = 1024;

inline constexpr std::uint32_t no_priority = ~std::uint32_t{0};

// Indexed by wire::MessageType.
using MessageCounts = std::array<std::uint64_t, 4>;
// Indexed by lnd::Health.
using HealthCounts = std::array<std::uint64_t, 11>;

struct FaultRule {
  enum class Kind : std::uint8_t { drop, delay };
  Kind kind = Kind::drop;
  Selector source{}, destination{}, local_nid{};  // Not set: any.
  std::uint32_t message_mask = 0;                 // Bit n is wire::MessageType n; 0 is all.
  std::uint64_t portal_mask = 0;                  // 0 is all, and responses too.
  std::uint32_t rate = 0;                         // One message in so many, or...
  Duration interval{};                            // ...one in each such period.
  Duration latency{};                             // Delay rules.
  bool drop_all = false;
  bool random = false;
  // Not empty: the rule fails sends, with one of these.
  std::vector<lnd::Health> health_errors{};
};

struct FaultRuleState {
  FaultRule rule;
  MessageCounts hits{};
};

// A count goes negative by the number of messages that wait on it.
struct CreditState {
  std::int64_t max = 0, available = 0, min = 0;
};

// What local and peer NIs have in common.
struct NiState {
  Nid nid;
  bool up = true;
  int health = 1000;
  std::uint32_t ping_count = 0;  // Recovery pings without an answer.
  Duration next_ping{};          // From now; 0 if not in recovery.
  std::uint32_t net_priority = no_priority, nid_priority = no_priority;
  MessageCounts sent{}, received{}, dropped{};
  HealthCounts failures{};
  CreditState credits{};
};

struct LocalNiState : NiState {
  InterfaceConfig config;                       // As given, with no defaults filled in.
  std::map<std::string, std::string> tunables;  // All, as in force.
  bool link_down = false;
  int numa_node = -1;
};

struct PeerNiState : NiState {
  bool liveness_tracked = false;  // It is a gateway's, or this node routes.
  CreditState router_credits{};
  std::uint64_t queued_bytes = 0;
  std::vector<Nid> preferred_sources{}, preferred_gateways{};
};

struct PeerState {
  Nid primary_nid;
  bool multi_rail = false;
  bool configured = false;  // By add_peer(), and not only discovered.
  bool lock_primary = false;
  std::uint32_t state_bits = 0;  // As lnetctl's `peer state`.
  std::vector<PeerNiState> nis{};
};

struct RouteState : RouteConfig {
  bool up = true;
  bool single_hop = false;
  std::string why_down{};
};

struct RouterPoolState {
  std::size_t buffer_bytes = 0;
  CreditState credits{};
};

// One way to a destination.
struct PathState {
  Nid local_nid, next_hop, destination;
  bool chosen = false;  // The next message would take it.
  std::string why{};    // Why it is chosen, or what ranks it lower.
};

// One message to another node's ping portal, to find out what a path carries.
struct Probe {
  // A push sends this node's NIDs, and a ping fetches the target's. Full size is 64 KiB, to which
  // only a ulnet node pads its answer to a ping.
  enum class Kind : std::uint8_t { ping, full_size_ping, push, full_size_push };

  ProcessId target;
  Duration timeout{};
  Kind kind = Kind::ping;
  Nid source{}, gateway{};  // The wildcard leaves the choice to the node.
  bool any_rail = false;    // It may go to any NID of the target's peer, as other messages do.
};

// What a ulnet node tells of itself in its answer to a full-size ping.
struct NodeReport {
  bool has_way_back = false;  // The asking NID is on a local net, or behind a live route.
  std::uint64_t dropped = 0;  // Messages, since it started.
  Nid asked_at{};             // Not the NID that was named if a router has found that rail down.
};

struct ProbeAnswer {
  PingReply reply{};  // Empty after a push.
  std::optional<NodeReport> report{};
};

// Bucket i counts results that took less than 2^i microseconds, and at least half of that.
struct LatencyHistogram {
  std::array<std::uint64_t, 28> buckets{};
  Duration sum{};
};

}  // namespace ulnet::control
