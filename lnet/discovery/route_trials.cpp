#include "lnet/discovery/route_trials.hpp"

#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

constexpr std::chrono::milliseconds same_loss{100};

}  // namespace

template <class Step>
auto RouteTrials::in_round(const Key& key, Step step) {
  return [this, key, step, round = trials_.at(key).round](const auto&... arguments) {
    const auto found = trials_.find(key);
    if (found != trials_.end() && found->second.round == round) step(found->second, arguments...);
  };
}

Route* RouteTrials::route_of(const Key& key) const {
  for (const auto& route : network_.routes.to(key.first.nid.net())) {
    if (route->config.gateway == key.second) return route.get();
  }
  return nullptr;
}

RouteTrials::Findings RouteTrials::examine(const Nid& gateway, const ProcessId& destination,
                                           TimePoint last_answer) {
  const Key key{destination, gateway};
  if (trials_.size() >= max_trials && !trials_.contains(key)) return {};
  const auto [entry, is_new] = with_reserve([&] { return trials_.try_emplace(key); });
  Trial& trial = entry->second;
  trial.wanted = true;
  trial.findings.last_answer = std::max(trial.findings.last_answer, last_answer);
  if (is_new) start(key, trial);
  return trial.findings;
}

void RouteTrials::take_report(const PeerNi& gateway, const wire::Header& report) {
  const ProcessId& destination = report.source;
  const auto kind = wire::refusal_in(report);
  const bool is_for_all = kind >= wire::Refusal::holding;
  for (auto& [key, trial] : trials_) {
    if (key.first != destination && !is_for_all) continue;
    const PeerNi* own = network_.peers.find(key.second);
    if (own == nullptr || own->peer != gateway.peer) continue;
    if (kind != wire::Refusal::recent_loss) {
      trial.only_queued = kind == wire::Refusal::passed_on || kind == wire::Refusal::holding;
      continue;
    }
    // Each report of one loss gives a slightly different time, and must not count as another.
    const TimePoint lost_at = network_.runtime.now() - wire::time_in_refusal(report);
    if (lost_at - same_loss > trial.findings.lost_at) trial.findings.lost_at = lost_at;
  }
}

RouteTrials::Inflow RouteTrials::inflow_from(const Nid& gateway) const {
  Inflow inflow;
  const PeerNi* named = network_.peers.find(gateway);
  if (named == nullptr) return inflow;
  inflow.is_from_ulnet = named->peer->answer.instance != 0;
  for (const PeerNi* ni : named->peer->nis) {
    for (const auto& link : ni->links) {
      link->for_each_part([&](unsigned, const WorkerLink& part) {
        for (const Counter& count : part.traffic.received) inflow.messages += count.get();
      });
      inflow.last_long_response =
          std::max(inflow.last_long_response, link->last_long_response.get());
    }
  }
  return inflow;
}

// A ulnet router reports on every trial. If it has not, and has been sending, the report is queued.
bool RouteTrials::was_only_queued(const Key& key, const Trial& trial) const {
  if (trial.only_queued) return *trial.only_queued;
  const Inflow inflow = inflow_from(key.second);
  return inflow.last_long_response > network_.runtime.now() - ping_timeout ||
         (inflow.is_from_ulnet && inflow.messages != trial.messages_before);
}

void RouteTrials::start(const Key& key, Trial& trial) {
  trial = {.findings = trial.findings,
           .running = true,
           .messages_before = inflow_from(key.second).messages,
           .round = ++rounds_};
  pinger_.ask({.target = key.first,
               .reach = Reach::same_nid,
               .timeout = ping_timeout,
               .steering = {.through = key.second}},
              in_round(key, [this, key](Trial& trial, const auto& answer, const Event& /*event*/) {
                trial.passed = static_cast<bool>(answer);
                trial.only_queued = answer.code() == Errc::timed_out && was_only_queued(key, trial);
                if (!answer) ask_elsewhere(key, trial);
                judge(key, trial);
              }));
  network_.schedule(overdue, in_round(key, [this, key](Trial& trial) {
                      if (!trial.passed) ask_elsewhere(key, trial);
                    }));
}

void RouteTrials::ask_elsewhere(const Key& key, Trial& trial) {
  if (std::exchange(trial.asked_elsewhere, true)) return;
  pinger_.ask({.target = key.first, .timeout = ping_timeout, .steering = {.avoid = key.second}},
              in_round(key, [this, key](Trial& trial, const auto& answer, const Event& /*event*/) {
                if (answer && answer->lists(key.first.nid)) {
                  trial.passed_elsewhere = true;
                } else {
                  trial.other_route_failed = true;
                }
                weigh_other_ways(key, trial);
              }));
  pinger_.ask({.target = key.first, .timeout = ping_timeout, .steering = {.other_nid = true}},
              in_round(key, [this, key](Trial& trial, const auto& answer, const Event& /*event*/) {
                trial.other_nid_passed = answer && answer->lists(key.first.nid);
                weigh_other_ways(key, trial);
              }));
}

void RouteTrials::weigh_other_ways(const Key& key, Trial& trial) {
  if (trial.other_route_failed && trial.other_nid_passed)
    trial.passed_elsewhere = *trial.other_nid_passed;
  judge(key, trial);
}

void RouteTrials::judge(const Key& key, Trial& trial) {
  if (!trial.running || !trial.passed || (!*trial.passed && !trial.passed_elsewhere)) return;
  trial.running = false;
  // A destination that answers by no route is down or frozen, which is no route's fault.
  const bool was_failing = trial.findings.failing_since != TimePoint::min();
  const bool failing =
      !*trial.passed && *trial.passed_elsewhere && (was_failing || !*trial.only_queued);
  set_failing(key, trial, failing);
  // The NID itself seems dead. Any route that does reach it will pass its own trial at once.
  if (failing && !was_failing && trial.other_route_failed) {
    for (const auto& route : network_.routes.to(key.first.nid.net())) {
      const Key other{key.first, route->config.gateway};
      examine(other.second, other.first);
      if (const auto found = trials_.find(other); found != trials_.end()) {
        set_failing(other, found->second, true);
      }
    }
  }
  const bool is_avoided = failing && key.first.pid == lustre_pid;
  network_.schedule(overdue, in_round(key, [this, key, is_avoided](Trial& trial) {
                      if (route_of(key) != nullptr && (is_avoided || trial.wanted)) {
                        start(key, trial);
                      } else {
                        trials_.erase(key);
                      }
                    }));
}

void RouteTrials::set_failing(const Key& key, Trial& trial, bool failing) {
  const auto& [destination, gateway] = key;
  // A client that does not listen may have left a sound router, so its trial blames no route. The
  // routers through which it is heard decide where its operations go next.
  if (destination.pid != lustre_pid) {
    trial.findings.failing_since = failing ? network_.runtime.now() : TimePoint::min();
    return;
  }
  Route* route = route_of(key);
  if (route == nullptr) return;
  if (failing == (std::ranges::count(route->unreached, destination.nid) != 0)) return;
  trial.findings.failing_since = failing ? network_.runtime.now() : TimePoint::min();
  if (failing) {
    with_reserve([&] { route->unreached.push_back(key.first.nid); });
    network_.runtime.log(LogLevel::warning,
                         "{} does not answer through {}, but does by another way", destination.nid,
                         gateway);
  } else {
    std::erase(route->unreached, destination.nid);
    network_.runtime.log(LogLevel::info, "the route to {} through {} is no longer avoided",
                         destination.nid, gateway);
  }
  network_.publish_routes();
}

}  // namespace ulnet::core
