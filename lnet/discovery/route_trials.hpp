#pragma once

#include <map>

#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {

// A node sees only its first hop, so a route can lose all that it is given and still look alive.
// A trial pings a destination through one gateway and, if that is slow, through another. A route
// that fails where another succeeds ranks last for as long as that holds. Every call is under
// Network::mutex.
class RouteTrials {
 public:
  // A response that takes longer starts a trial, and so long a pause lies between two trials.
  static constexpr std::chrono::milliseconds overdue{500};
  static constexpr std::chrono::seconds ping_timeout{2};
  static constexpr std::size_t max_trials = 4096;

  struct Findings {
    TimePoint failing_since = TimePoint::min();  // Another route has worked instead since then.
    TimePoint lost_at = TimePoint::min();  // A router lost a connection to the destination then.
    TimePoint last_answer = TimePoint::min();  // The latest that any caller of examine() has had.
  };

  RouteTrials(Network& network, Pinger& pinger) : network_(network), pinger_(pinger) {}

  // Starts a trial unless one is running, and returns what earlier ones have found.
  Findings examine(const Nid& gateway, const ProcessId& destination,
                   TimePoint last_answer = TimePoint::min());
  // A router's report, which came by this gateway.
  void take_report(const PeerNi& gateway, const wire::Header& report);

 private:
  using Key = std::pair<ProcessId, Nid>;  // The destination, then the gateway.
  struct Trial {
    Findings findings;
    bool running = false;
    bool wanted = false;  // Since the latest one began.
    bool asked_elsewhere = false;
    bool other_route_failed = false;
    std::optional<bool> other_nid_passed{};
    std::uint64_t messages_before = 0;  // Inflow::messages at its start.
    std::optional<bool> only_queued{};  // What a router has last said of the ping, if anything.
    std::optional<bool> passed{}, passed_elsewhere{};
    std::uint64_t round = 0;
  };

  // What has come from a gateway, by all of its links.
  struct Inflow {
    bool is_from_ulnet = false;
    std::uint64_t messages = 0;
    TimePoint last_long_response;
  };

  Route* route_of(const Key& key) const;
  Inflow inflow_from(const Nid& gateway) const;
  bool was_only_queued(const Key& key, const Trial& trial) const;
  void start(const Key& key, Trial& trial);
  void ask_elsewhere(const Key& key, Trial& trial);
  void weigh_other_ways(const Key& key, Trial& trial);
  void judge(const Key& key, Trial& trial);
  void set_failing(const Key& key, Trial& trial, bool failing);
  // A step that runs only if the trial is still in the same round.
  template <class Step>
  auto in_round(const Key& key, Step step);

  Network& network_;
  Pinger& pinger_;
  std::map<Key, Trial> trials_;
  std::uint64_t rounds_ = 0;
};

}  // namespace ulnet::core
