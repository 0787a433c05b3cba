// The part of a survey that is about routers: each one by itself, with its bandwidth and its CPU.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "selftest/console/cluster.hpp"

namespace ulnet::selftest {

// Only a ulnet node can be told which gateway to use, and the server of a brw moves its bulk. So a
// router is measured from a ulnet node that has a route through it, as the server of a node of any
// kind on the far side.
class RouterSurvey {
 public:
  using Step = std::function<Result<RunResult>(const Workload&, std::span<const Assignment>)>;
  using NodePair = std::pair<ProcessId, ProcessId>;

  RouterSurvey(Cluster& cluster, const Workload& workload, double slow_share, Step step)
      : cluster_(cluster), workload_(workload), slow_share_(slow_share), step_(std::move(step)) {}

  // The routers between the pairs, which come fastest first so that a slow node is avoided.
  Result<std::vector<RouterResult>> run(std::span<const NodePair> pairs);
  // After run(): the nodes that have no route back through a router that their partners use.
  std::vector<Finding> find_missing_routes(std::span<const NodePair> pairs) const;

 private:
  // One router in one direction.
  struct Probe {
    ProcessId near, far;  // `near` has the route.
    control::RouteInfo route;
    Nid gateway;
    Test test;
    RouterResult result{};
  };

  void plan(std::span<const NodePair> pairs);
  void fetch_routes(std::span<const NodePair> pairs);
  void add_probes(const ProcessId& near, const ProcessId& far);
  void plan_from_console(std::span<const NodePair> pairs);
  void find_meters();
  Result<RouterResult> measure(const Probe& probe);
  std::optional<control::RouterUsage> usage_of(const Nid& gateway);
  std::vector<RouterResult> results() const;

  Cluster& cluster_;
  Workload workload_;
  double slow_share_;
  Step step_;
  std::map<ProcessId, std::vector<control::RouteInfo>> routes_;
  std::map<std::string, std::set<std::string>> gateways_of_router_;
  std::set<std::tuple<std::string, Net, Net>> planned_;
  std::set<Nid> metered_;
  std::vector<Probe> probes_;
};

// A router is slow if it carries less than `slow_share` of what the typical router between the
// same nets carries in the same direction.
std::vector<Finding> find_slow_routers(std::span<const RouterResult> routers, double slow_share);

}  // namespace ulnet::selftest
