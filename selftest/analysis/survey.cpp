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
    if (!outcome && outcome.code() != Errc::cancelled) return outcome.error();

    survey_.interrupted = !outcome;
    std::erase_if(measured_, [&](const auto& entry) { return !is_alive(entry.first); });
    for (const auto& [transfer, flow] : measured_) survey_.pairs.push_back(flow);
    if (survey_.interrupted) return survey_;
    for (const auto& [crossing, pairs] : by_crossing(survey_.pairs)) {
      const double slow_share = behind_slow_router_.contains(crossing) ? 0 : plan_.slow_share;
      const auto found = find_slow(pairs, slow_share);
      survey_.findings.insert(survey_.findings.end(), found.begin(), found.end());
    }
    return survey_;
  }

 private:
  bool is_alive(const Transfer& transfer) const {
    return cluster_.member(transfer.client).failure.empty() &&
           cluster_.member(transfer.server).failure.empty();
  }

  Result<RunResult> step(const Workload& workload, std::span<const Assignment> assignments,
                         const std::string& label) {
    on_step_(label, static_cast<double>(steps_done_++) / static_cast<double>(steps_));
    auto run = cluster_.run(workload, assignments);
    if (!run) return run;
    if (run->interrupted) return Errc::cancelled;
    if (survey_.where.empty()) survey_.where = run->where;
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
    auto routers = RouterSurvey{cluster_, plan_.workload, plan_.slow_share, one_router}.run(pairs);
    if (!routers) return routers.error();
    survey_.routers = *std::move(routers);
    survey_.findings = find_slow_routers(survey_.routers, plan_.slow_share);

    // A pair's rate then depends on how much of its load took that router, and not on its nodes.
    for (const RouterResult& router : survey_.routers) {
      if (router.bytes_per_s == 0 ||
          std::ranges::count(survey_.findings, router.nid, &Finding::from) == 0)
        continue;
      behind_slow_router_.emplace(router.from_net, router.to_net);
      behind_slow_router_.emplace(router.to_net, router.from_net);
    }
    return {};
  }

  // A pair may have been slowed by the others of its round, or by chance. It gets two more tries.
  Result<void> measure_suspects_alone() {
    std::vector<FlowResult> flows;
    flows.reserve(measured_.size());
    for (const auto& [transfer, flow] : measured_) flows.push_back(flow);
    std::map<Crossing, double> limits;
    for (const auto& [crossing, pairs] : by_crossing(flows)) {
      limits[crossing] =
          behind_slow_router_.contains(crossing) ? 0 : typical_bandwidth(pairs) * plan_.slow_share;
    }
    for (int attempt = 0; attempt < 2; ++attempt) {
      for (auto& [transfer, flow] : measured_) {
        if (flow.errors != 0 || !is_slow(flow, limits[crossing_of(flow)]) || !is_alive(transfer))
          continue;
        const auto again = measure({&transfer, 1}, "slow pairs again");
        if (!again) return again.error();
        if (again->front().bytes_per_s > flow.bytes_per_s) flow = again->front();
      }
    }
    return {};
  }

  Cluster& cluster_;
  const SurveyPlan& plan_;
  const StepListener& on_step_;
  Survey survey_;
  std::vector<std::pair<Transfer, FlowResult>> measured_;
  std::set<std::string> problems_seen_;
  std::set<Crossing> behind_slow_router_;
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
