#include "tests/sim/run.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::sim {

Run::Run(std::uint64_t seed, const MakeFabric& make_fabric, bool verbose)
    : cluster(seed, make_fabric), verbose_(verbose) {
  cluster.log = [this](const Host& host, std::string_view text) {
    if (text.find("drop") != std::string_view::npos) lives_that_logged_a_drop_.insert(host.life());
    if (verbose_) tell(fmt::format("  [{}] {}", host.nid(), text));
  };
  traffic.post_decoys();
  if (verbose) traffic.tell = [this](std::string_view text) { tell(text); };
}

Run::~Run() { cluster.stop_all(); }  // Nodes log as they stop.

void Run::tell(std::string_view text) const {
  if (!verbose_) return;
  const std::chrono::duration<double> time = world.now() - start_;
  fmt::print(stderr, "{:12.6f} {}\n", time.count(), text);
}

void Run::tell_peers() {
  for (Host& host : cluster.hosts) {
    if (!host.is_running()) continue;
    tell(fmt::format("{} has discovery {}, and knows:", fmt::join(host.config.nids, " "),
                     host.config.settings.discovery));
    for (const auto& peer : host.control().peers()) {
      for (const auto& ni : peer.nis) {
        tell(fmt::format("  {} of {} (state {:#x}): {}, health {}, {} pings unanswered", ni.nid,
                         peer.primary_nid, peer.state_bits, ni.up ? "up" : "down", ni.health,
                         ni.ping_count));
      }
    }
  }
}

void Run::note_fault(const std::string& kind, std::string_view subject) {
  tell(fmt::format("{}: {}", kind, subject));
  ++report_.counts["fault: " + kind];
}

Nid Run::address(Net net, std::size_t machine, std::size_t rail) {
  return {net, static_cast<std::uint32_t>(10U << 24 | rail << 8 | (machine + 1))};
}

KernelRouter& Run::add_kernel_router(std::vector<Nid> nids) {
  tell(fmt::format("a kernel router has {}", fmt::join(nids, " ")));
  traffic.gets_may_repeat = true;
  return kernel_routers.emplace_back(world, fabric, std::move(nids));
}

// Gateways are checked at intervals, so rest is a moment and not a state. The tries outlast a
// push that was lost in a connection which had broken unseen.
void Run::require_rest() {
  std::string unrest;
  for (int tries = 0; tries < 100; ++tries) {
    world.run_for(700ms);
    unrest.clear();
    for (Host& host : cluster.hosts) unrest += host.is_running() ? host.unrest() : "";
    if (unrest.empty() && traffic.unreleased_operations() == 0) return;
  }
  traffic.verify();
  tell_peers();
  throw Violation{"rest", unrest.empty() ? "an operation is never released" : unrest};
}

void Run::require_drops_logged() {
  for (Host& host : cluster.hosts) {
    if (!host.is_running() || lives_that_logged_a_drop_.contains(host.life())) continue;
    if (const auto drops = host.counter("drop_count"); drops != 0) {
      throw Violation{"drops logged",
                      fmt::format("{} dropped {} messages and logged none", host.nid(), drops)};
    }
  }
}

void Run::count_outcomes() {
  auto& counts = report_.counts;
  for (const Transfer& transfer : traffic.transfers) {
    ++counts[fmt::format("result: {}", transfer.status())];
    if (transfer.arrivals.size() > 1) ++counts["repeats that were allowed"];
  }
  for (Host& host : cluster.hosts) {
    if (!host.is_running()) continue;
    counts["resends"] += host.counter("resend_count");
    counts["forwarded"] += host.counter("route_count");
  }
  for (const KernelRouter& router : kernel_routers) {
    counts["copies made by kernel routers"] += router.duplicates;
  }
}

Report Run::finish(const std::function<void()>& last_traffic) {
  require_rest();
  count_outcomes();
  traffic.unlink_all();
  require_rest();
  traffic.verify_all_ended();
  last_traffic();
  world.run_for(world.between(0us, 200us));
  cluster.stop_all();
  for (KernelRouter& router : kernel_routers) router.stop();
  traffic.verify_all_ended();
  fabric.verify();
  report_.fingerprint = traffic.fingerprint();
  return report_;
}

}  // namespace ulnet::sim
