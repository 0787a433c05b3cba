#include "selftest/analysis/routers.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "selftest/analysis/statistics.hpp"
#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

double share_of_typical(const RouterResult& router, std::span<const RouterResult> all) {
  std::vector<double> rates;
  for (const RouterResult& other : all) {
    if (other.from_net == router.from_net && other.to_net == router.to_net) {
      rates.push_back(other.bytes_per_s);
    }
  }
  const double typical = upper_quartile(std::move(rates));
  return typical > 0 ? router.bytes_per_s / typical : 0;
}

void add_cpu(RouterResult& result, const control::RouterUsage& before,
             const control::RouterUsage& after) {
  // The totals fall if the router restarts, or if its counters are reset.
  if (after.forwarded_bytes <= before.forwarded_bytes || after.cpu_ns < before.cpu_ns ||
      after.idle_poll_ns < before.idle_poll_ns) {
    return;
  }
  result.forwarded_bytes = after.forwarded_bytes - before.forwarded_bytes;
  const auto per_gib = [&](std::uint64_t ns) {
    return static_cast<double>(ns) / 1e9 * (1 << 30) / static_cast<double>(*result.forwarded_bytes);
  };
  const std::uint64_t cpu_ns = after.cpu_ns - before.cpu_ns;
  result.seconds_per_gib = per_gib(cpu_ns);
  result.working_seconds_per_gib =
      per_gib(cpu_ns - std::min(cpu_ns, after.idle_poll_ns - before.idle_poll_ns));
}

}  // namespace

Result<std::vector<RouterResult>> RouterSurvey::run(std::span<const NodePair> pairs) {
  plan(pairs);
  if (probes_.empty()) plan_from_console(pairs);
  find_meters();
  // A router may have been slowed by chance, so a slow one gets two more tries.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto so_far = results();
    for (Probe& probe : probes_) {
      const bool is_settled = attempt != 0 && share_of_typical(probe.result, so_far) >= slow_share_;
      if (is_settled || !probe.result.error.empty()) continue;
      auto result = measure(probe);
      if (!result) return result.error();
      if (attempt == 0 || result->bytes_per_s > probe.result.bytes_per_s) {
        probe.result = *std::move(result);
      }
    }
  }
  auto routers = results();
  std::ranges::sort(routers, {}, [](const RouterResult& router) {
    return std::tie(router.from_net, router.to_net, router.nid);
  });
  return routers;
}

std::vector<Finding> RouterSurvey::find_missing_routes(std::span<const NodePair> pairs) const {
  std::vector<Finding> findings;
  std::set<std::pair<ProcessId, std::string>> named;
  const auto check = [&](const ProcessId& near, const ProcessId& far) {
    const auto out = routes_.find(near), back = routes_.find(far);
    if (out == routes_.end() || back == routes_.end()) return;
    const std::string near_net = to_string(near.nid.net()), far_net = to_string(far.nid.net());
    // A node that answers without any route is on its partner's net too.
    if (std::ranges::count(back->second, near_net, &control::RouteInfo::net) == 0) return;
    for (const control::RouteInfo& route : out->second) {
      const auto leads_back = [&](const control::RouteInfo& other) {
        return other.net == near_net && (other.router == route.router ||
                                         std::ranges::count(route.far_nids, other.gateway) != 0);
      };
      if (route.net != far_net || route.far_nids.empty() ||
          std::ranges::any_of(back->second, leads_back) || !named.emplace(far, route.router).second)
        continue;
      findings.push_back(
          {"route", to_string(far.nid), route.far_nids[0], 0,
           fmt::format("Missing route: {} has no route to {} through {}, the router that {} uses.",
                       far.nid, near_net, route.far_nids[0], near.nid)});
    }
  };
  for (const auto& [one, other] : pairs) {
    check(one, other);
    check(other, one);
  }
  return findings;
}

void RouterSurvey::plan(std::span<const NodePair> pairs) {
  fetch_routes(pairs);
  for (const auto& [one, other] : pairs) {
    add_probes(one, other);
    add_probes(other, one);
  }
}

// Between kernel nodes, the console's own node takes the place of one of them.
void RouterSurvey::plan_from_console(std::span<const NodePair> pairs) {
  const ProcessId console = cluster_.console().id();
  std::vector<NodePair> with_console;
  for (const auto& [one, other] : pairs) {
    if (!cluster_.member(one).is_kernel || !cluster_.member(other).is_kernel) continue;
    if (one.nid.net() == console.nid.net()) with_console.emplace_back(console, other);
    if (other.nid.net() == console.nid.net()) with_console.emplace_back(console, one);
  }
  if (with_console.empty()) return;
  cluster_.enrol({&console, 1});
  plan(with_console);
}

void RouterSurvey::fetch_routes(std::span<const NodePair> pairs) {
  std::vector<ControlRequest> requests;
  for (const auto& [one, other] : pairs) {
    for (const ProcessId& node : {one, other}) {
      if (cluster_.member(node).is_kernel || !routes_.try_emplace(node).second) continue;
      requests.push_back({node, {control::Verb::routes}});
    }
  }
  const auto answers = ask_control(cluster_.console(), requests, cluster_.timeout());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    // A release that does not know this request cannot be told a gateway either.
    if (!answers[index]) continue;
    const auto known = control::decode<control::Routes>(*answers[index]);
    if (!known) continue;
    routes_[requests[index].node] = known->routes;
    for (const auto& route : known->routes) gateways_of_router_[route.router].insert(route.gateway);
  }
}

void RouterSurvey::add_probes(const ProcessId& near, const ProcessId& far) {
  const Net near_net = near.nid.net(), far_net = far.nid.net();
  const std::string far_name = to_string(far_net);
  for (const control::RouteInfo& route : routes_[near]) {
    if (route.net != far_name) continue;
    const auto gateway = Nid::parse(route.gateway);
    const std::tuple key{route.router, std::min(near_net, far_net), std::max(near_net, far_net)};
    if (!gateway || !planned_.insert(key).second) continue;
    for (const Test test : {Test::brw_read, Test::brw_write}) {
      const auto [from, to] = test == Test::brw_read ? std::pair{near, far} : std::pair{far, near};
      RouterResult result{.nid = route.router,
                          .from_net = to_string(from.nid.net()),
                          .to_net = to_string(to.nid.net()),
                          .from = to_string(from.nid),
                          .to = to_string(to.nid)};
      if (!route.up)
        result.error = fmt::format("{} has its route down: {}", near.nid, route.why_down);
      probes_.push_back({near, far, route, *gateway, test, std::move(result)});
    }
  }
}

// A kernel router does not answer, and is then not asked again.
void RouterSurvey::find_meters() {
  std::vector<ControlRequest> requests;
  for (const Probe& probe : probes_) {
    if (probe.route.up && metered_.insert(probe.gateway).second) {
      requests.push_back({{probe.gateway}, {control::Verb::router_usage}});
    }
  }
  const auto answers = ask_control(cluster_.console(), requests, cluster_.timeout());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    if (!answers[index]) metered_.erase(requests[index].node.nid);
  }
}

std::optional<control::RouterUsage> RouterSurvey::usage_of(const Nid& gateway) {
  if (!metered_.contains(gateway)) return std::nullopt;
  const ControlRequest request{{gateway}, {control::Verb::router_usage}};
  const auto answer = ask_control(cluster_.console(), {&request, 1}, cluster_.timeout())[0];
  const auto usage = answer ? control::decode<control::RouterUsage>(*answer) : answer.error();
  return usage ? std::optional{*usage} : std::nullopt;
}

Result<RouterResult> RouterSurvey::measure(const Probe& probe) {
  if (cluster_.console().is_own(probe.near)) {
    if (auto serving = cluster_.serve_members(); !serving) return serving.error();
  }
  Workload workload = workload_;
  workload.test = probe.test;
  const Assignment assignment{probe.far, {probe.near}, probe.gateway};
  const auto before = usage_of(probe.gateway);
  const auto run = step_(workload, {&assignment, 1});
  if (!run) return run.error();
  const auto after = usage_of(probe.gateway);

  RouterResult result{probe.result.nid,      {},
                      probe.result.from_net, probe.result.to_net,
                      probe.result.from,     probe.result.to,
                      run->bytes_per_s};
  if (!run->problems.empty()) {
    // A problem names the client first, which need not be the sender.
    result.error = has_failed_node(*run) ? run->problems[0] : run->flows.at(0).error;
  }
  if (before && after) add_cpu(result, *before, *after);
  return result;
}

std::vector<RouterResult> RouterSurvey::results() const {
  std::vector<RouterResult> routers;
  for (const Probe& probe : probes_) {
    RouterResult& router = routers.emplace_back(probe.result);
    for (const std::string& nid : gateways_of_router_.at(router.nid)) {
      if (nid != router.nid) router.other_nids.push_back(nid);
    }
  }
  return routers;
}

std::vector<Finding> find_slow_routers(std::span<const RouterResult> routers, double slow_share) {
  std::map<std::string, Finding> worst;
  for (const RouterResult& router : routers) {
    const double share = router.error.empty() ? share_of_typical(router, routers) : 0;
    if (router.error.empty() && share >= slow_share) continue;
    const auto known = worst.find(router.nid);
    if (known != worst.end() && known->second.share_of_typical <= share) continue;
    const std::string name =
        router.other_nids.empty()
            ? router.nid
            : fmt::format("{} (also {})", router.nid, fmt::join(router.other_nids, ", "));
    const bool fails_both_ways = std::ranges::any_of(routers, [&](const RouterResult& back) {
      return back.nid == router.nid && back.from_net == router.to_net &&
             back.to_net == router.from_net && !back.error.empty();
    });
    worst[router.nid] = {
        "router", router.nid, "", share,
        router.error.empty()
            ? fmt::format("Slow router: {} carries {} from {} to {}, {:.0f}% of the typical.", name,
                          bandwidth_text(router.bytes_per_s), router.from_net, router.to_net,
                          100 * share)
            : fmt::format("Failing router: {}, from {} to {}{}: {}.", name, router.from_net,
                          router.to_net, fails_both_ways ? " and back" : "", router.error)};
  }
  std::vector<Finding> findings;
  findings.reserve(worst.size());
  for (const auto& [nid, finding] : worst) findings.push_back(finding);
  return findings;
}

}  // namespace ulnet::selftest
