#include "lnet/route/fault_injector.hpp"

#include <algorithm>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {

using FaultKind = control::FaultRule::Kind;

void FaultInjector::set_rules(Faults faults) {
  faults_ = std::move(faults);
  for (Delayed& delayed : delayed_) {
    if (std::find(faults_.begin(), faults_.end(), delayed.fault) == faults_.end()) {
      next_due_ = delayed.due = TimePoint::min();
    }
  }
}

bool FaultInjector::drops_arrival(const wire::Header& header, const Nid& local_nid, TimePoint now) {
  return std::any_of(faults_.begin(), faults_.end(), [&](const auto& fault) {
    return fault->rule().kind == FaultKind::drop && fault->rule().health_errors.empty() &&
           fault->hits(header, local_nid, now);
  });
}

std::optional<lnd::Health> FaultInjector::fails_send(const wire::Header& header,
                                                     const Nid& local_nid, TimePoint now) {
  for (const auto& fault : faults_) {
    const auto& rule = fault->rule();
    if (rule.kind == FaultKind::drop && (rule.drop_all || !rule.health_errors.empty()) &&
        fault->hits(header, local_nid, now)) {
      return fault->pick_health_error();
    }
  }
  return std::nullopt;
}

bool FaultInjector::delays(Message& message, const Nid& local_nid, TimePoint now) {
  for (const auto& fault : faults_) {
    if (fault->rule().kind != FaultKind::delay || !fault->hits(message.header, local_nid, now)) {
      continue;
    }
    with_reserve([&] { delayed_.push_back({&message, now + fault->rule().latency, fault}); });
    next_due_ = std::min(next_due_, delayed_.back().due);
    return true;
  }
  return false;
}

ReadyQueue FaultInjector::take_due(TimePoint now) {
  ReadyQueue due;
  next_due_ = TimePoint::max();
  std::erase_if(delayed_, [&](const Delayed& delayed) {
    if (delayed.due > now) {
      next_due_ = std::min(next_due_, delayed.due);
      return false;
    }
    due.push_back(*delayed.message);
    return true;
  });
  return due;
}

}  // namespace ulnet::core
