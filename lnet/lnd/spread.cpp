#include <ulnet/lnd/spread.hpp>

#include <algorithm>
#include <boost/range/iterator_range_core.hpp>

namespace ulnet::lnd {
namespace {

auto placements_of(auto& all, const ProcessId& peer) {
  return boost::make_iterator_range(all.equal_range(peer));
}

}  // namespace

Placement::~Placement() {
  if (spread_ != nullptr) spread_->remove(*this);
}

std::shared_ptr<Placement> Spread::place(const ProcessId& peer, unsigned kind, bool at_home) {
  auto placement = std::make_shared<Placement>(peer, kind);
  const unsigned home = node_.worker_of(peer), workers = news_.size();
  std::vector<unsigned> counts(at_home ? 1 : workers);  // By the distance from home.
  const std::lock_guard lock{mutex_};
  for (const auto& [id, each] : placements_of(placements_, peer)) {
    if (each->kind == kind && !each->closing_ && !each->retiring_ && !at_home) {
      ++counts[(each->worker_ + workers - home) % workers];
    }
  }
  placement->worker_ = (home + (std::ranges::min_element(counts) - counts.begin())) % workers;
  placements_.emplace(peer, placement.get());
  placement->spread_ = this;
  return placement;
}

void Spread::remove(const Placement& placement) {
  const unsigned home = node_.worker_of(placement.peer);
  {
    const std::lock_guard lock{mutex_};
    const auto all = placements_of(placements_, placement.peer);
    placements_.erase(
        std::ranges::find_if(all, [&](const auto& each) { return each.second == &placement; }));
  }
  if (placement.worker_ == home) return;
  tell(home, {placement.closing_ ? News::closed : News::left, placement.peer, placement.kind});
}

bool Spread::is_spread(const ProcessId& peer) const {
  const unsigned home = node_.worker_of(peer);
  const std::lock_guard lock{mutex_};
  return std::ranges::any_of(placements_of(placements_, peer),
                             [&](const auto& each) { return each.second->worker_ != home; });
}

template <class Wanted>
void Spread::tell_workers(const ProcessId& peer, News::Kind kind, Wanted wanted) {
  auto chosen = with_reserve([&] { return std::vector<bool>(news_.size()); });
  {
    const std::lock_guard lock{mutex_};
    for (const auto& [id, each] : placements_of(placements_, peer)) {
      if (wanted(*each)) chosen[each->worker_] = true;
    }
  }
  for (unsigned worker = 0; worker < chosen.size(); ++worker) {
    if (chosen[worker]) tell(worker, {kind, peer});
  }
}

void Spread::close(const ProcessId& peer, const Failure& failure) {
  const auto shared = with_reserve([&] { return std::make_shared<const Failure>(failure); });
  tell_workers(peer, News::close, [&](Placement& each) {
    if (each.closing_) return false;
    each.failure_ = shared;
    each.closing_ = true;
    return true;
  });
}

void Spread::probe(const ProcessId& peer) {
  const unsigned home = node_.worker_of(peer);
  tell_workers(peer, News::probe, [&](const Placement& each) { return each.worker_ != home; });
}

void Spread::report_stall(const ProcessId& peer) {
  tell(node_.worker_of(peer), {News::stalled, peer});
}

void Spread::tell(unsigned worker, const News& news) {
  news_[worker].post(news);
  node_.wake(worker);
}

}  // namespace ulnet::lnd
