#include "lnet/peer/forgetting.hpp"

#include <ulnet/support/no_memory.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// The table has one reference to each record.
bool is_held(const PeerNi& ni) {
  return ni.was_gateway || !ni.waiters.empty() || ni.weak_from_this().use_count() > 1 ||
         std::any_of(ni.links.begin(), ni.links.end(),
                     [](const auto& link) { return link.use_count() > 1; });
}

bool is_forwarding_to(const PeerView& view) {
  return view.forward_share &&
         std::any_of(view.forward_share->buffers.begin(), view.forward_share->buffers.end(),
                     [](const Credits& buffers) { return buffers.demand() != 0; });
}

void keep_only_current(PeerView& view) {
  if (!view.has_paths) view.members.clear();
  std::vector<std::shared_ptr<const void>> kept;
  if (view.ni != nullptr) kept.push_back(view.ni->shared_from_this());
  for (Link* link : view.arrivals) kept.push_back(link->shared_from_this());
  for (const auto& path : view.paths) kept.push_back(path.link->shared_from_this());
  for (const auto& member : view.members) kept.push_back(member.ni->shared_from_this());
  view.kept = std::move(kept);
}

}  // namespace

std::size_t Paths::forget_idle(Deadlines& operations) {
  std::vector<std::shared_ptr<Link>> in_use;
  operations.for_each([&](Message& each) {
    if (each.link != nullptr) in_use.push_back(each.link->shared_from_this());
  });
  links_of_operations_ = std::move(in_use);
  recent_ = nullptr;
  boost::unordered::erase_if(views_, [](const auto& entry) {
    PeerView& view = *entry.second;
    if (view.is_gateway || is_forwarding_to(view)) return false;
    const bool needed =
        std::exchange(view.used, false) || view.discovery_asked || view.unanswered != 0 ||
        std::any_of(view.arrivals.begin(), view.arrivals.end(),
                    [](const Link* link) { return link->arrivals_in_progress != 0; });
    if (needed) keep_only_current(view);
    return !needed;
  });
  return views_.size();
}

void Forgetting::note_growth() {
  const std::size_t allowed = std::max(growth_allowed_, node_.environment.growth_between_sweeps);
  if (++growth_ < allowed || workers_to_sweep_ != 0) return;
  growth_ = views_left_ = 0;
  for (const auto& each : node_.workers) {
    each->post_task([this, &worker = *each] {
      const std::size_t views = with_reserve([&] { return worker.forget_idle_views(); });
      const std::lock_guard lock{node_.network.mutex};
      views_left_ += views;
      if (--workers_to_sweep_ == 0) sweep_table();
    });
    ++workers_to_sweep_;
  }
}

bool Forgetting::may_go(const Peer& peer, std::size_t nids) const {
  if (peer.configured || peer.pushing || PeerTable::is_in_touch(peer)) return false;
  bool direct = false;
  for (const auto* nis : {&peer.nis, &peer.former_nis}) {
    for (const PeerNi* ni : *nis) {
      if (is_held(*ni)) return false;
      direct = direct || ni->heard;
    }
  }
  return !peer.has_answered || nids > (direct ? nids_with_lost_peers : nids_with_routed_peers);
}

void Forgetting::sweep_table() {
  Network& network = node_.network;
  PeerTable& peers = network.peers;
  // Each record that goes here is dropped when this returns, after the lists that point at it.
  std::vector<std::shared_ptr<Link>> gone;
  const auto drop = [&](const std::shared_ptr<Link>& link) {
    with_reserve([&] { gone.push_back(link); });
    return link->forgotten = true;
  };
  // A client with no address of its own has a new PID each time that it connects.
  peers.for_each_record([&](PeerNi& ni) {
    std::erase_if(ni.links, [&](const auto& link) {
      return link->next_hop.pid != lustre_pid && link.use_count() == 1 && drop(link);
    });
  });
  peers.for_each_peer([&, nids = peers.nid_count()](const auto& peer) {
    if (may_go(*peer, nids)) PeerTable::dissolve(*peer);
  });
  peers.for_each_record([&](PeerNi& ni) {
    if (ni.peer || is_held(ni)) return;
    for (const auto& link : ni.links) drop(link);
    peers.erase(ni);
  });
  for (const auto& local : network.interface_records) {
    std::erase_if(local->links, [](const Link* link) { return link->forgotten; });
  }
  // A sweep's cost is spread over as many additions as a quarter of what it visits.
  growth_allowed_ = std::max(peers.nid_count(), views_left_) / 4;
}

}  // namespace ulnet::core
