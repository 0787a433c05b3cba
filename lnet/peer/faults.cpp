#include "lnet/peer/faults.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::core {

Result<void> check_fault_rule(const control::FaultRule& rule) {
  constexpr std::chrono::hours longest{24 * 365};
  const bool delay = rule.kind == control::FaultRule::Kind::delay;
  const bool has_rate = rule.rate != 0, has_interval = rule.interval > Duration{};
  if ((has_rate && has_interval) || !(has_rate || has_interval || rule.drop_all || rule.random)) {
    return fail(Errc::invalid_argument, "a fault rule needs either a rate or an interval");
  }
  if (delay && rule.latency <= Duration{}) {
    return fail(Errc::invalid_argument, "a delay rule needs a latency");
  }
  if (rule.latency > longest || rule.interval > longest) {
    return fail(Errc::invalid_argument, "a fault rule's latency and interval are at most a year");
  }
  return {};
}

Fault::Fault(control::FaultRule rule, std::uint64_t seed, TimePoint now)
    : rule_(std::move(rule)), random_(seed) {
  if (rule_.interval > Duration{}) start_period(now);
}

void Fault::start_period(TimePoint start) {
  period_start_ = start;
  due_ = start + Duration{random_() % static_cast<std::uint64_t>(rule_.interval.count())};
}

bool Fault::matches(const wire::Header& header, const Nid& local_nid) const {
  const auto selects = [](const control::Selector& selector, const Nid& nid) {
    return !selector || selector.matches(nid);
  };
  const bool request =
      header.type == wire::MessageType::put || header.type == wire::MessageType::get;
  if (rule_.portal_mask != 0 && (!request || header.portal >= portal_count ||
                                 (rule_.portal_mask >> header.portal & 1) == 0)) {
    return false;
  }
  return (rule_.message_mask == 0 ||
          (rule_.message_mask >> static_cast<unsigned>(header.type) & 1) != 0) &&
         selects(rule_.source, header.source.nid) &&
         selects(rule_.destination, header.destination.nid) && selects(rule_.local_nid, local_nid);
}

bool Fault::hits(const wire::Header& header, const Nid& local_nid, TimePoint now) {
  if (!matches(header, local_nid)) return false;
  const std::lock_guard lock{mutex_};
  bool hit = true;
  if (rule_.drop_all) {
  } else if (rule_.random) {
    hit = random_() % 2 == 0;
  } else if (rule_.rate != 0) {
    if (seen_ == 0) chosen_ = static_cast<std::uint32_t>(random_() % rule_.rate);
    hit = seen_ == chosen_;
    seen_ = (seen_ + 1) % rule_.rate;
  } else {
    hit = now >= due_;
    if (hit) start_period(now + rule_.interval - (now - period_start_) % rule_.interval);
  }
  if (hit) ++hits_[static_cast<std::size_t>(header.type)];
  return hit;
}

lnd::Health Fault::pick_health_error() {
  if (rule_.health_errors.empty()) return lnd::Health::remote_dropped;
  const std::lock_guard lock{mutex_};
  return rule_.health_errors[random_() % rule_.health_errors.size()];
}

control::FaultRuleState Fault::state() const {
  const std::lock_guard lock{mutex_};
  return {rule_, hits_};
}

void Fault::reset_counts() {
  const std::lock_guard lock{mutex_};
  hits_ = {};
}

}  // namespace ulnet::core
