// Fault rules, which drop, fail or delay messages on purpose.
#pragma once

#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include <ulnet/control/topology.hpp>

namespace ulnet::core {

Result<void> check_fault_rule(const control::FaultRule& rule);

// A rule in force. Any thread may call it.
class Fault {
 public:
  Fault(control::FaultRule rule, std::uint64_t seed, TimePoint now);

  const control::FaultRule& rule() const { return rule_; }
  // Counts a message that the rule matches, and says whether this is one that it hits.
  bool hits(const wire::Header& header, const Nid& local_nid, TimePoint now);
  lnd::Health pick_health_error();
  control::FaultRuleState state() const;
  void reset_counts();

 private:
  bool matches(const wire::Header& header, const Nid& local_nid) const;
  void start_period(TimePoint start);

  const control::FaultRule rule_;
  mutable std::mutex mutex_;
  std::mt19937_64 random_;
  std::uint32_t seen_ = 0, chosen_ = 0;  // Within the current run of `rate` messages.
  TimePoint period_start_, due_;
  control::MessageCounts hits_{};
};

using Faults = std::vector<std::shared_ptr<Fault>>;  // Newest first.

}  // namespace ulnet::core
