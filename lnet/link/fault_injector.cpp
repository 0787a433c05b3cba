#include "lnet/link/fault_injector.hpp"

#include <algorithm>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {

using FaultKind = control::FaultRule::Kind;

void FaultInjector::set_rules(Faults faults) {
  faults_ = std::move(faults);
  for (Delayed& delayed : delayed_) {
    if (std::find(faults_.begin(), faults_.end(), delayed.fault) == faults_.end()) {
      loop_.timers.arm(*this, delayed.due = loop_.now());
    }
  }
}

bool FaultInjector::drops_arrival(const wire::Header& header, const Nid& local_nid) {
  return std::any_of(faults_.begin(), faults_.end(), [&](const auto& fault) {
    return fault->rule().kind == FaultKind::drop && fault->rule().health_errors.empty() &&
           fault->hits(header, local_nid, loop_.now());
  });
}

std::optional<lnd::Health> FaultInjector::fails_send(const wire::Header& header,
                                                     const Nid& local_nid) {
  for (const auto& fault : faults_) {
    const auto& rule = fault->rule();
    if (rule.kind == FaultKind::drop && (rule.drop_all || !rule.health_errors.empty()) &&
        fault->hits(header, local_nid, loop_.now())) {
      return fault->pick_health_error();
    }
  }
  return std::nullopt;
}

bool FaultInjector::delays(Message& message, const Nid& local_nid) {
  for (const auto& fault : faults_) {
    if (fault->rule().kind != FaultKind::delay ||
        !fault->hits(message.header, local_nid, loop_.now())) {
      continue;
    }
    with_reserve([&] {
      delayed_.push_back({&message, loop_.now() + fault->rule().latency, fault});
    });
    if (!is_armed() || delayed_.back().due < due) loop_.timers.arm(*this, delayed_.back().due);
    return true;
  }
  return false;
}

void FaultInjector::expire() {
  TimePoint next = TimePoint::max();
  std::erase_if(delayed_, [&](const Delayed& delayed) {
    const bool is_due = delayed.due <= loop_.now();
    is_due ? loop_.ready.push_back(*delayed.message) : void(next = std::min(next, delayed.due));
    return is_due;
  });
  if (!delayed_.empty()) loop_.timers.arm(*this, next);
}

}  // namespace ulnet::core
