// ulnet's own protocol beside lst's: raw PUT and GET tests, latency and CPU figures.
//
// A request is a PUT to the request portal. Its match bits hold the verb and the id of a job or
// target, and its header data is the reply id. The reply goes to lst's reply portal, with an errno
// as its header data and, on failure, a message as its payload. Other payloads are JSON. Those sent
// while a meter runs are empty where they can be, so that they add nothing to its byte counts.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "selftest/measure/histogram.hpp"
#include "selftest/measure/meter.hpp"
#include "selftest/wire/workload.hpp"

namespace ulnet::selftest::control {

inline constexpr std::uint32_t request_portal = 53;
inline constexpr std::uint32_t data_portal = 54;
inline constexpr std::uint32_t router_portal = 55;
inline constexpr std::size_t max_request_bytes = 256 << 10;
inline constexpr std::size_t max_reply_bytes = 1 << 20;

enum class Verb : std::uint8_t {
  describe = 1,     // -> NodeInfo
  prepare = 2,      // JobPlan ->. Makes the job; its load connects and warms up.
  start_meter = 3,  //
  start_load = 4,   //
  status = 5,       // -> JobStatus
  stop_load = 6,    // What is in flight finishes.
  finish = 7,       // -> JobReport. Ends the job.
  open_target = 8,  // TargetPlan ->. Makes the buffers that a client's PUTs and GETs use.
  tally = 9,        // -> Tally
  close_target = 10,
  admit = 11,         // NIDs, with spaces between ->. A launched agent then serves those nodes too.
  routes = 12,        // -> Routes
  router_usage = 13,  // -> RouterUsage
};

inline std::uint32_t portal_of(Verb verb) {
  return verb == Verb::router_usage ? router_portal : request_portal;
}

// To an agent that it has launched, a console starts the argument of these with the agent's key.
inline bool takes_key(Verb verb) { return verb == Verb::prepare || verb == Verb::admit; }

struct Request {
  Verb verb{};
  std::uint64_t id = 0;  // 48 bits.
  std::string argument{};

  std::uint64_t match_bits() const { return id << 8 | static_cast<std::uint8_t>(verb); }
};

// Of a PUT or GET on the data portal. The header data of a PUT is the seed of its pattern.
inline std::uint64_t data_match_bits(std::uint64_t target_id, std::size_t buffer) {
  return target_id << 16 | buffer;
}

struct InterfaceInfo {
  std::string nid;
  std::string device;  // Of RDMA; says so if it is emulated.
  std::map<std::string, std::string> properties;
  bool link_down = false;
};

struct NodeInfo {
  std::string host;
  std::string machine;
  std::vector<InterfaceInfo> interfaces;
};

struct RouteInfo {
  std::string net, gateway;
  std::string router;  // The gateway's primary NID.
  bool up = true;
  std::string why_down{};
  std::vector<std::string>
      far_nids{};  // The router's NIDs on `net`, as far as the node knows them.
};

struct Routes {
  std::vector<RouteInfo> routes{};
};

// Totals since the router started.
struct RouterUsage {
  std::uint64_t forwarded_bytes = 0, cpu_ns = 0, idle_poll_ns = 0;
};

struct JobPlan {
  double lease_seconds = 0;  // The job ends after this long without a request about it.
  Workload workload{};
  std::vector<std::string> servers{};  // None: the job only measures.
  // While the job lasts, the node moves the bulk of this client's brw through this gateway alone.
  std::string client{}, gateway{};
};

enum class LoadState : std::uint8_t { preparing, ready, running, done };
constexpr std::array<std::string_view, 4> names_of(LoadState /*unused*/) {
  return {"preparing", "ready", "running", "done"};
}

struct JobStatus {
  LoadState state = LoadState::ready;
  std::uint64_t ops = 0;
  std::uint64_t errors = 0;
};

struct FlowReport {
  std::uint64_t ops = 0;
  std::uint64_t errors = 0;
  std::string error{};  // The first.
};

// Totals at the end of one of the equal parts of a run. They tell how steady it was.
struct Checkpoint {
  std::uint64_t elapsed_ns = 0, ops = 0, cpu_ns = 0, latency_ns = 0;
};

struct LoadReport {
  std::uint64_t elapsed_ns = 0;
  std::vector<FlowReport> flows{};  // In the order of the plan's servers.
  Buckets latency{};
  std::vector<Checkpoint> checkpoints{};
};

struct JobReport {
  Usage usage{};
  std::optional<LoadReport> load{};
};

struct TargetPlan {
  double lease_seconds = 0;  // The target closes after this long without traffic.
  Workload workload{};
};

struct Tally {
  std::uint64_t received = 0;
  std::uint64_t corrupt = 0;
  std::string first_corruption{};
};

// For each record that the verbs name, and for those of a relay.
template <class Record>
std::string encode(const Record& record);
template <class Record>
Result<Record> decode(std::string_view text);

}  // namespace ulnet::selftest::control
