#include "selftest/analysis/survey.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "selftest/analysis/routers.hpp"
#include "selftest/analysis/statistics.hpp"
#include "selftest/report/table.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

// The upper quartile: among three nodes, one slow node makes most pairs slow.
double typical_bandwidth(std::span<const FlowResult> pairs) {
  std::vector<double> rates;
  for (const FlowResult& pair : pairs) rates.push_back(pair.bytes_per_s);
  return upper_quartile(std::move(rates));
}

// The nets of a sender and of a receiver. Only pairs that have the same are compared.
using Crossing = std::pair<std::string, std::string>;

Crossing crossing_of(const FlowResult& pair) {
  const auto net = [](const std::string& nid) { return nid.substr(nid.find('@') + 1); };
  return {net(pair.from), net(pair.to)};
}

std::map<Crossing, std::vector<FlowResult>> by_crossing(std::span<const FlowResult> pairs) {
  std::map<Crossing, std::vector<FlowResult>> groups;
  for (const FlowResult& pair : pairs) groups[crossing_of(pair)].push_back(pair);
  return groups;
}

bool is_slow(const FlowResult& pair, double limit) {
  return pair.errors != 0 || pair.bytes_per_s < limit;
}

// Data in one direction between two nodes.
struct Transfer {
  ProcessId client, server;
  Test test;
};

class Surveyor {
 public:
  Surveyor(Cluster& cluster, const SurveyPlan& plan, const StepListener& on_step)
      : cluster_(cluster), plan_(plan), on_step_(on_step) {}

  Result<Survey> run() {
    survey_.pair_workload = plan_.workload;
    const auto rounds = rounds_of_pairs();
    steps_ = 2 * plan_.sizes.size() * plan_.concurrencies.size() + rounds.size();
    Result<void> outcome = sweep();
    for (const auto& round : rounds) {
      if (outcome) outcome = measure_pairs(round);
    }
    if (outcome) outcome = measure_routers();
    if (outcome) outcome = measure_suspects_alone();
    // A router may have failed since it was measured.
    if (outcome && blames_routed_pairs()) outcome = measure_routers();
    if (!outcome && outcome.code() != Errc::cancelled) return outcome.error();

    survey_.interrupted = !outcome;
    survey_.pairs = live_pairs();
    if (survey_.interrupted) return survey_;
    for (const auto& [crossing, pairs] : by_crossing(survey_.pairs)) {
      if (behind_bad_router_.contains(crossing)) continue;
      const auto found = find_slow(pairs, plan_.slow_share);
      survey_.findings.insert(survey_.findings.end(), found.begin(), found.end());
    }
    find_dead_rails();
    return survey_;
  }

 private:
  bool is_alive(const Transfer& transfer) const {
    return cluster_.member(transfer.client).failure.empty() &&
           cluster_.member(transfer.server).failure.empty();
  }

  std::vector<FlowResult> live_pairs() const {
    std::vector<FlowResult> pairs;
    for (const auto& [transfer, flow] : measured_) {
      if (is_alive(transfer)) pairs.push_back(flow);
    }
    return pairs;
  }

  Result<RunResult> step(const Workload& workload, std::span<const Assignment> assignments,
                         const std::string& label) {
    on_step_(label, static_cast<double>(steps_done_++) / static_cast<double>(steps_));
    auto run = cluster_.run(workload, assignments);
    if (!run) return run;
    if (run->interrupted) return Errc::cancelled;
    if (survey_.where.empty()) survey_.where = run->where;
    // The errors of a load that was sent through one router are that router's finding.
    const bool is_of_router = !assignments.empty() && !assignments[0].gateway.is_any();
    if (is_of_router && !has_failed_node(*run)) return run;
    for (const std::string& problem : run->problems) {
      if (problems_seen_.insert(problem).second) survey_.problems.push_back(problem);
    }
    return run;
  }

  Result<void> sweep() {
    // Each node of the larger side gets one partner. Where the sides are the same, that is a ring.
    std::map<ProcessId, std::vector<ProcessId>> partners;
    for (std::size_t index = 0; index < std::max(plan_.clients.size(), plan_.servers.size());
         ++index) {
      const ProcessId& client = plan_.clients[index % plan_.clients.size()];
      const bool itself = plan_.servers[index % plan_.servers.size()] == client;
      const ProcessId& server = plan_.servers[(index + (itself ? 1 : 0)) % plan_.servers.size()];
      if (server != client) partners[client].push_back(server);
    }
    std::vector<Assignment> assignments;
    assignments.reserve(partners.size());
    for (const auto& [client, servers] : partners) assignments.push_back({client, servers});

    Workload workload = plan_.workload;
    for (const Test test : {Test::brw_read, Test::brw_write}) {
      for (const std::uint32_t concurrency : plan_.concurrencies) {
        for (const std::uint32_t size : plan_.sizes) {
          std::tie(workload.test, workload.concurrency, workload.size) =
              std::tie(test, concurrency, size);
          auto run = step(workload, assignments, workload_text(workload));
          if (!run) return run.error();
          survey_.sweep.push_back(*std::move(run));
        }
      }
    }
    return {};
  }

  // Within a round no two transfers share a node, and all are of one test.
  std::vector<std::vector<Transfer>> rounds_of_pairs() const {
    const std::set<ProcessId> clients{plan_.clients.begin(), plan_.clients.end()};
    const std::set<ProcessId> servers{plan_.servers.begin(), plan_.servers.end()};
    std::vector<std::vector<Transfer>> rounds;
    for (const Test test : {Test::brw_write, Test::brw_read}) {
      std::size_t first_open = rounds.size();
      for (std::size_t shift = 0; shift < plan_.servers.size(); ++shift) {
        std::vector<std::set<ProcessId>> busy;
        for (std::size_t index = 0; index < plan_.clients.size(); ++index) {
          const Transfer transfer{plan_.clients[index],
                                  plan_.servers[(index + shift) % plan_.servers.size()], test};
          const bool written_back =
              clients.contains(transfer.server) && servers.contains(transfer.client);
          if (transfer.client == transfer.server || (test == Test::brw_read && written_back))
            continue;
          const auto has_room = [&](const std::set<ProcessId>& nodes) {
            return !nodes.contains(transfer.client) && !nodes.contains(transfer.server) &&
                   (plan_.parallel_pairs == 0 || nodes.size() < 2 * plan_.parallel_pairs);
          };
          const std::size_t place = std::find_if(busy.begin(), busy.end(), has_room) - busy.begin();
          busy.resize(std::max(busy.size(), place + 1));
          rounds.resize(first_open + busy.size());
          busy[place].insert({transfer.client, transfer.server});
          rounds[first_open + place].push_back(transfer);
        }
        first_open = rounds.size();
      }
    }
    return rounds;
  }

  Result<std::vector<FlowResult>> measure(std::span<const Transfer> transfers,
                                          const std::string& label) {
    std::vector<Assignment> assignments;
    for (const Transfer& transfer : transfers)
      assignments.push_back({transfer.client, {transfer.server}});
    Workload workload = plan_.workload;
    workload.test = transfers[0].test;
    const auto run = step(workload, assignments, label);
    if (!run) return run.error();

    std::vector<FlowResult> flows;
    for (const Transfer& transfer : transfers) {
      const std::string client = to_string(transfer.client.nid);
      const auto found = std::find_if(run->flows.begin(), run->flows.end(),
                                      [&](const FlowResult& flow) { return flow.from == client; });
      FlowResult& flow = flows.emplace_back(found != run->flows.end()
                                                ? *found
                                                : FlowResult{.from = client,
                                                             .to = to_string(transfer.server.nid),
                                                             .errors = 1,
                                                             .error = "a node failed"});
      if (workload.server_sends_data()) std::swap(flow.from, flow.to);
    }
    return flows;
  }

  Result<void> measure_pairs(std::vector<Transfer> round) {
    std::erase_if(round, [&](const Transfer& transfer) { return !is_alive(transfer); });
    if (round.empty()) return {};
    const auto flows = measure(round, "pairs");
    if (!flows) return flows.error();
    for (std::size_t index = 0; index < round.size(); ++index)
      measured_.emplace_back(round[index], (*flows)[index]);
    return {};
  }

  Result<void> measure_routers() {
    auto fastest_first = measured_;
    std::ranges::stable_sort(fastest_first, std::greater{},
                             [](const auto& entry) { return entry.second.bytes_per_s; });
    std::vector<RouterSurvey::NodePair> pairs;
    for (const auto& [transfer, flow] : fastest_first) {
      if (is_alive(transfer) && transfer.client.nid.net() != transfer.server.nid.net()) {
        pairs.emplace_back(transfer.client, transfer.server);
      }
    }
    const auto one_router = [&](const Workload& workload, std::span<const Assignment> assignments) {
      return step(workload, assignments, fmt::format("router {}", assignments[0].gateway));
    };
    RouterSurvey router_survey{cluster_, plan_.workload, plan_.slow_share, one_router};
    auto routers = router_survey.run(pairs);
    if (!routers) return routers.error();
    survey_.routers = *std::move(routers);
    survey_.findings = find_slow_routers(survey_.routers, plan_.slow_share);

    // A pair's rate then depends on how much of its load took that router, and not on its nodes.
    behind_bad_router_.clear();
    for (const RouterResult& router : survey_.routers) {
      if (std::ranges::count(survey_.findings, router.nid, &Finding::from) == 0) continue;
      behind_bad_router_.emplace(router.from_net, router.to_net);
      behind_bad_router_.emplace(router.to_net, router.from_net);
    }
    const auto missing = router_survey.find_missing_routes(pairs);
    survey_.findings.insert(survey_.findings.end(), missing.begin(), missing.end());
    return {};
  }

  Result<void> measure_suspects_alone() {
    std::map<Crossing, std::vector<std::size_t>> groups;
    for (std::size_t index = 0; index < measured_.size(); ++index) {
      const auto& [transfer, flow] = measured_[index];
      if (is_alive(transfer)) groups[crossing_of(flow)].push_back(index);
    }
    for (const auto& [crossing, places] : groups) {
      if (behind_bad_router_.contains(crossing)) continue;
      if (auto retried = retry_group(places); !retried) return retried;
    }
    return {};
  }

  Result<void> retry_group(std::span<const std::size_t> places) {
    std::vector<FlowResult> flows;
    for (const std::size_t place : places) flows.push_back(measured_[place].second);
    auto outcome =
        retry_slow_pairs(flows, plan_.slow_share, [&](std::size_t index) -> Result<FlowResult> {
          const Transfer& transfer = measured_[places[index]].first;
          if (!is_alive(transfer)) return FlowResult{};
          const auto again = measure({&transfer, 1}, "slow pairs again");
          return again ? Result<FlowResult>{again->front()} : again.error();
        });
    for (std::size_t index = 0; index < places.size(); ++index)
      measured_[places[index]].second = flows[index];
    return outcome;
  }

  bool blames_routed_pairs() const {
    return std::ranges::any_of(by_crossing(live_pairs()), [&](const auto& group) {
      const Crossing& crossing = group.first;
      return crossing.first != crossing.second && !behind_bad_router_.contains(crossing) &&
             !find_slow(group.second, plan_.slow_share).empty();
    });
  }

  // A node's other rails hide a dead one from the pairs, unless the node is their bottleneck.
  void find_dead_rails() {
    std::set<ProcessId> nodes{plan_.clients.begin(), plan_.clients.end()};
    nodes.insert(plan_.servers.begin(), plan_.servers.end());
    std::vector<ControlRequest> requests;
    for (const ProcessId& node : nodes) {
      const Member& member = cluster_.member(node);
      if (member.failure.empty() && member.info.interfaces.size() > 1)
        requests.push_back({node, {control::Verb::describe}});
    }
    const auto answers = ask_control(cluster_.console(), requests, cluster_.timeout());
    for (std::size_t index = 0; index < requests.size(); ++index) {
      const auto& answer = answers[index];
      const Nid& node = requests[index].node.nid;
      const auto info = answer ? control::decode<control::NodeInfo>(*answer) : answer.error();
      if (!info) {
        survey_.problems.push_back(fmt::format("{} failed: {}", node, info.error().message()));
        continue;
      }
      for (const control::InterfaceInfo& rail : info->interfaces) {
        if (!rail.link_down) continue;
        survey_.findings.push_back(
            {"rail", rail.nid, "", 0,
             fmt::format("Dead rail: the link of {} is down, on node {}.", rail.nid, node)});
      }
    }
  }

  Cluster& cluster_;
  const SurveyPlan& plan_;
  const StepListener& on_step_;
  Survey survey_;
  std::vector<std::pair<Transfer, FlowResult>> measured_;
  std::set<std::string> problems_seen_;
  std::set<Crossing> behind_bad_router_;
  std::size_t steps_ = 0, steps_done_ = 0;
};

}  // namespace

Result<Survey> run_survey(Cluster& cluster, const SurveyPlan& plan, const StepListener& on_step) {
  if (plan.clients.size() * plan.servers.size() > max_survey_pairs) {
    return fail(Errc::invalid_argument, "a survey takes at most {} pairs: divide the nodes",
                max_survey_pairs);
  }
  return Surveyor{cluster, plan, on_step}.run();
}

Result<void> retry_slow_pairs(std::span<FlowResult> pairs, double slow_share,
                              const std::function<Result<FlowResult>(std::size_t)>& measure_alone) {
  std::vector<int> tries_left(pairs.size(), 2);
  for (bool any = true; std::exchange(any, false);) {
    const double limit = typical_bandwidth(pairs) * slow_share;
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      FlowResult& pair = pairs[index];
      if (pair.errors != 0 || !is_slow(pair, limit) || tries_left[index] == 0) continue;
      --tries_left[index];
      any = true;
      auto again = measure_alone(index);
      if (!again) return again.error();
      if (again->bytes_per_s > pair.bytes_per_s) pair = *std::move(again);
    }
  }
  return {};
}

std::vector<Finding> find_slow(std::span<const FlowResult> pairs, double slow_share) {
  const double typical = typical_bandwidth(pairs);
  const auto share_of = [&](double rate) { return typical > 0 ? rate / typical : 0; };
  struct Side {
    std::size_t pairs = 0;
    std::vector<double> slow_rates;
    bool at_fault() const { return slow_rates.size() >= 2 && 2 * slow_rates.size() > pairs; }
  };
  std::map<std::string, Side> senders, receivers;
  for (const FlowResult& pair : pairs) {
    for (Side* const side : {&senders[pair.from], &receivers[pair.to]}) {
      ++side->pairs;
      if (is_slow(pair, typical * slow_share)) side->slow_rates.push_back(pair.bytes_per_s);
    }
  }

  std::vector<Finding> findings;
  for (const auto& [sides, verb] : {std::pair{&senders, "sends"}, {&receivers, "receives"}}) {
    for (const auto& [node, side] : *sides) {
      if (!side.at_fault()) continue;
      const double rate = median(side.slow_rates);
      findings.push_back(
          {"node", node, "", share_of(rate),
           fmt::format("Slow node: {} {} {}, {:.0f}% of the typical, with {} of its {} partners.",
                       node, verb, bandwidth_text(rate), 100 * share_of(rate),
                       side.slow_rates.size(), side.pairs)});
    }
  }
  for (const FlowResult& pair : pairs) {
    if (!is_slow(pair, typical * slow_share) || senders[pair.from].at_fault() ||
        receivers[pair.to].at_fault())
      continue;
    findings.push_back(
        {"link", pair.from, pair.to, share_of(pair.bytes_per_s),
         pair.errors != 0
             ? fmt::format("Failing link: {} to {}: {}.", pair.from, pair.to, pair.error)
             : fmt::format("Slow link: {} to {} carries {}, {:.0f}% of the typical.", pair.from,
                           pair.to, bandwidth_text(pair.bytes_per_s),
                           100 * share_of(pair.bytes_per_s))});
  }
  return findings;
}

}  // namespace ulnet::selftest
