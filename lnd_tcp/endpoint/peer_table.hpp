#pragma once

#include <boost/intrusive/set.hpp>
#include <unordered_map>

#include "lnd_tcp/endpoint/peer.hpp"

namespace ulnet::tcp {

// A worker's peers, and when each must be visited. One that is idle and healthy has no timer.
class PeerTable {
 public:
  PeerTable(const Local& local, unsigned worker, WorkerCounters& counters)
      : local_(local), worker_(worker), counters_(counters) {}

  Peer* find(const ProcessId& id) {
    const auto found = peers_.find(id);
    return found == peers_.end() ? nullptr : &found->second;
  }
  Peer& find_or_add(const ProcessId& id) {
    return latest_ != nullptr && latest_->id == id ? *latest_ : look_up(id);
  }
  void erase(Peer& peer) {
    latest_ = nullptr;
    peers_.erase(ProcessId{peer.id});
  }
  // Empties the table.
  std::unordered_map<ProcessId, Peer> take_all() {
    latest_ = nullptr;
    return std::move(peers_);
  }

  [[gnu::noinline]] void visit_by(Peer& peer, TimePoint due) {
    if (due >= peer.due) return;
    peer.timer.unlink();
    peer.due = due;
    timers_.insert(peer);
    next_visit_ = std::min(next_visit_, due);
  }
  TimePoint next_visit() const { return next_visit_; }
  // Null if no visit is due. The peer keeps its timer until cancel_visit().
  Peer* first_due(TimePoint now) {
    next_visit_ = timers_.empty() ? TimePoint::max() : timers_.begin()->due;
    return next_visit_ <= now ? &*timers_.begin() : nullptr;
  }
  static void cancel_visit(Peer& peer) {
    peer.timer.unlink();
    peer.due = TimePoint::max();
  }

  // Both have the peer's connections closed at its next visit. broke() blames the peer.
  [[gnu::cold, gnu::noinline]] void condemn(Peer& peer, Errc status, lnd::Health health,
                                            std::string_view why) {
    peer.fail({status, health, fmt::format("lost the connection to {}: {}", peer.id.nid, why)});
    visit_by(peer, TimePoint::min());
  }
  [[gnu::cold, gnu::noinline]] void broke(Peer& peer, Errc status, std::string_view why) {
    if (status == Errc::protocol_error && !peer.failure) {
      ++counters_.protocol_errors;
      local_.log(LogLevel::error, "closes its connections to {}: {}", peer.id, why);
    }
    condemn(peer, status,
            status == Errc::timed_out ? lnd::Health::remote_timeout : lnd::Health::remote_error,
            why);
  }

 private:
  struct DueEarlier {
    bool operator()(const Peer& a, const Peer& b) const { return a.due < b.due; }
  };

  [[gnu::noinline]] Peer& look_up(const ProcessId& id) {
    latest_ = find(id);
    if (latest_ != nullptr) return *latest_;
    latest_ =
        &peers_.try_emplace(id, local_, id, local_.node.worker_of(id) == worker_).first->second;
    return *latest_;
  }

  const Local& local_;
  unsigned worker_;
  WorkerCounters& counters_;
  boost::intrusive::multiset<
      Peer, boost::intrusive::member_hook<Peer, decltype(Peer::timer), &Peer::timer>,
      boost::intrusive::compare<DueEarlier>, boost::intrusive::constant_time_size<false>>
      timers_;
  TimePoint next_visit_ = TimePoint::max();  // It may be early, until first_due() finds nobody.
  std::unordered_map<ProcessId, Peer> peers_;
  Peer* latest_ = nullptr;
};

}  // namespace ulnet::tcp
