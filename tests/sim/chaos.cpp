#include "tests/sim/chaos.hpp"

#include "lnet/base/format.hpp"
#include "tests/sim/traffic.hpp"

namespace ulnet::sim {
namespace {

constexpr int actions_per_run = 160;

// Clients on two near nets, two routers, and servers on a far net.
class Chaos {
 public:
  Chaos(std::uint64_t seed, const MakeFabric& make_fabric, bool verbose)
      : cluster_(seed, make_fabric), verbose_(verbose) {
    if (verbose) {
      cluster_.log = [this](const Host& host, std::string_view text) {
        tell(fmt::format("  [{}] {}", host.nid(), text));
      };
    }
  }

  ChaosReport run() {
    build();
    for (int i = 0; i < actions_per_run; ++i) {
      world_.one_in(5) ? add_fault() : add_traffic();
      world_.run_for(world_.one_in(12) ? world_.between(100ms, 4s) : world_.between(0us, 150us));
      traffic_.verify();
    }
    tell("every fault ends");
    while (!repairs_.empty()) repair(repairs_.begin()->first);
    world_.run_for(1s);
    // A PUT whose buffer went with a restart would wait for ever, and block its connection.
    for (Host& host : cluster_.hosts) expect(host.node().set_lazy(Traffic::lazy_portal, false));
    world_.run_for(3min);
    require_rest();
    require_traffic_resumes();
    count_outcomes();
    traffic_.unlink_all();
    require_rest();
    traffic_.verify_all_ended();
    // Stopping with traffic in flight must end that too.
    for (int i = 0; i < 8; ++i) add_traffic();
    world_.run_for(world_.between(0us, 200us));
    cluster_.stop_all();
    traffic_.verify_all_ended();
    cluster_.fabric->verify();
    report_.fingerprint = traffic_.fingerprint();
    return report_;
  }

 private:
  void tell(std::string_view text) {
    if (!verbose_) return;
    const std::chrono::duration<double> time = world_.now() - start_;
    fmt::print(stderr, "{:12.6f} {}\n", time.count(), text);
  }

  void tell_peers() {
    for (Host& host : cluster_.hosts) {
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

  void add_host(const std::vector<Net>& nets, std::vector<control::RouteConfig> routes,
                bool router) {
    HostConfig config{.nids = {}, .routes = std::move(routes)};
    for (const Net net : nets) {
      const auto rail = static_cast<std::uint32_t>(config.nids.size());
      const auto number = static_cast<std::uint32_t>(cluster_.hosts.size() + 1);
      config.nids.emplace_back(net, 10U << 24 | rail << 8 | number);
    }
    config.workers = world_.one_in(3) ? 2 : 1;
    config.tunables = {{"peer_credits", world_.one_in(2) ? "2" : "8"},
                       {"credits", world_.one_in(2) ? "8" : "256"}};
    auto& settings = config.settings;
    settings.transaction_timeout = 30;
    settings.max_recovery_ping_interval = 16;
    settings.alive_router_check_interval = 20;
    settings.router_ping_timeout = 10;
    settings.discovery = world_.one_in(8) ? 0 : 1;
    settings.routing = router ? 1 : 0;
    if (world_.one_in(2))
      settings.tiny_buffers = settings.small_buffers = settings.large_buffers = 4;
    cluster_.add(std::move(config));
  }

  void build() {
    const Net near = net_of(world_.one_in(2) ? "tcp" : "o2ib");
    const Net second = world_.one_in(2) ? near : net_of(world_.one_in(2) ? "tcp2" : "o2ib2");
    const Net far = net_of(world_.one_in(2) ? "tcp1" : "o2ib1");
    std::vector<control::RouteConfig> outward, inward;
    for (int i = 0; i < 2; ++i) {
      add_host(world_.one_in(2) ? std::vector{near, far} : std::vector{near, far, near}, {}, true);
      const auto priority = static_cast<std::uint32_t>(world_.below(2));
      outward.push_back({far, cluster_.hosts.back().nid(0), -1, priority});
      inward.push_back({near, cluster_.hosts.back().nid(1)});
    }
    for (int i = 0; i < 3; ++i) {
      add_host(world_.one_in(4) ? std::vector{near} : std::vector{near, second}, outward, false);
    }
    for (int i = 0; i < 2; ++i) {
      add_host(world_.one_in(2) ? std::vector{far} : std::vector{far, far}, inward, false);
    }
  }

  Host& any_host() { return cluster_.hosts[world_.below(cluster_.hosts.size())]; }
  Host& any_end_host() { return cluster_.hosts[2 + world_.below(cluster_.hosts.size() - 2)]; }
  Nid any_nid(Host& host) { return host.nid(world_.below(host.config.nids.size())); }

  void add_traffic() {
    Host& from = any_end_host();
    Host& to = world_.one_in(6) ? any_host() : any_end_host();
    for (auto burst = world_.one_in(8) ? 12 : 1; burst > 0 && from.is_running(); --burst) {
      Order order{.get = world_.one_in(3),
                  .size = world_.below(world_.one_in(6) ? 9000 : 300),
                  .ack = !world_.one_in(4),
                  .at_most_once = world_.one_in(3)};
      if (world_.one_in(4)) order.timeout = world_.between(50us, world_.one_in(2) ? 1ms : 5s);
      if (!order.get && world_.one_in(12)) order.attach_after = world_.between(1us, 500ms);
      Transfer& transfer = traffic_.start(from, to, order, world_.below(to.config.nids.size()));
      if (!world_.one_in(12)) continue;
      world_.after(world_.between(0us, 200us), [this, &transfer] { traffic_.cancel(transfer); });
    }
  }

  // Each subject has one fault at a time, which ends by itself or when the run does.
  void inflict(const std::string& kind, const std::string& subject,
               const std::function<void()>& damage, std::function<void()> undo) {
    if (repairs_.contains(subject)) return;
    tell(kind + ": " + subject);
    ++report_.counts["fault: " + kind];
    damage();
    repairs_[subject] = std::move(undo);
    world_.after(world_.between(100us, world_.one_in(4) ? 70s : 3s),
                 [this, subject] { repair(subject); });
  }

  void repair(std::string subject) {  // NOLINT(performance-unnecessary-value-param): it is erased
    if (auto entry = repairs_.extract(subject)) {
      tell("repaired: " + subject);
      entry.mapped()();
    }
  }

  void add_fault() {
    Host& host = any_host();
    const Nid nid = any_nid(host), other = any_nid(any_host());
    Fabric& fabric = *cluster_.fabric;
    const auto kind = world_.below(10);
    if (kind < 2) {
      inflict(
          kind == 0 ? "silent cable" : "unplugged cable", to_string(nid),
          [&] { fabric.set_cable(nid, kind == 0 ? Cable::silent : Cable::unplugged); },
          [&fabric, nid] { fabric.set_cable(nid, Cable::whole); });
    } else if (kind == 2) {
      inflict(
          "partition", fmt::format("{} and {}", std::min(nid, other), std::max(nid, other)),
          [&] { fabric.set_partition(nid, other, true); },
          [&fabric, nid, other] { fabric.set_partition(nid, other, false); });
    } else if (kind == 3) {
      inflict(
          "reset", "the connections of " + to_string(nid), [&] { fabric.reset(nid); }, [] {});
    } else {
      change_node(host, nid, kind - 4);
    }
  }

  void change_node(Host& host, const Nid& nid, std::uint64_t kind) {
    const std::string subject = "the node " + to_string(host.nid());
    const auto restore_routes = [&host] {
      for (const auto& route : host.config.routes) (void)host.control().add_route(route);
    };
    const auto restore_settings = [&host] {
      expect(host.control().set_settings(host.config.settings));
    };
    if (kind == 0) {
      inflict(
          "restart", subject, [&] { host.stop(); }, [&host] { host.start(); });
    } else if (kind == 1) {
      inflict(
          "interface removed", subject, [&] { expect(host.node().remove_interface(nid)); },
          [&host, nid, restore_routes] {
            host.add_interface(nid);
            restore_routes();
          });
    } else if (kind == 2 && !host.config.routes.empty()) {
      const auto route = host.config.routes[world_.below(host.config.routes.size())];
      inflict(
          "route removed", subject,
          [&] { expect(host.control().remove_route(route.net, route.gateway)); }, restore_routes);
    } else if (kind == 3) {
      auto settings = host.config.settings;
      (settings.routing != 0 && world_.one_in(2) ? settings.routing : settings.discovery) ^= 1;
      inflict(
          "routing or discovery switched", subject,
          [&] { expect(host.control().set_settings(settings)); }, restore_settings);
    } else if (kind == 4) {
      inflict(
          "drop or delay rule", subject, [&] { expect(host.control().add_fault_rule(any_rule())); },
          [&host] { host.control().remove_fault_rules([](const auto&) { return true; }); });
    } else {
      const control::Selector one{"one", false, [nid](const Nid& each) { return each == nid; }};
      inflict(
          "policy", subject, [&] { expect(host.control().set_policies({{.source = one}})); },
          [&host] { expect(host.control().set_policies({})); });
    }
  }

  control::FaultRule any_rule() {
    control::FaultRule rule{.rate = static_cast<std::uint32_t>(1 + world_.below(4))};
    if (world_.one_in(3)) {
      rule.kind = control::FaultRule::Kind::delay;
      rule.latency = world_.between(10us, 2s);
    } else if (world_.one_in(2)) {
      rule.health_errors = {static_cast<lnd::Health>(1 + world_.below(10))};
    }
    return rule;
  }

  // Gateways are checked at intervals, so rest is a moment and not a state. The tries outlast a
  // push that was lost in a connection which had broken unseen.
  void require_rest() {
    std::string unrest;
    for (int tries = 0; tries < 100; ++tries) {
      world_.run_for(700ms);
      unrest.clear();
      for (Host& host : cluster_.hosts) unrest += host.unrest();
      if (unrest.empty() && traffic_.unreleased_operations() == 0) return;
    }
    traffic_.verify();
    tell_peers();
    throw Violation{unrest.empty() ? "an operation is never released" : "at rest, " + unrest};
  }

  // A connection that broke unseen may cost the first attempts.
  void require_traffic_resumes() {
    constexpr int attempts = 4;
    for (std::size_t from = 2; from < cluster_.hosts.size(); ++from) {
      for (std::size_t to = 2; to < cluster_.hosts.size(); ++to) {
        Errc status = Errc::unreachable;
        for (int attempt = 0; attempt < attempts && status != Errc::ok; ++attempt) {
          if (attempt != 0) world_.run_for(5s);
          status =
              traffic_.run(cluster_.hosts[from], cluster_.hosts[to], {.get = from < to}).status();
        }
        if (status == Errc::ok) continue;
        tell_peers();
        throw Violation{fmt::format("with every fault gone, {} cannot reach {}: {}",
                                    cluster_.hosts[from].nid(), cluster_.hosts[to].nid(), status)};
      }
    }
  }

  void count_outcomes() {
    for (const Transfer& transfer : traffic_.transfers) {
      ++report_.counts[fmt::format("result: {}", transfer.status())];
      if (transfer.arrivals.size() > 1) ++report_.counts["duplicates"];
    }
    for (Host& host : cluster_.hosts) {
      report_.counts["resends"] += host.counter("resend_count");
      report_.counts["forwarded"] += host.counter("route_count");
    }
  }

  Cluster cluster_;
  World& world_ = cluster_.world;
  const TimePoint start_ = world_.now();
  const bool verbose_;
  Traffic traffic_{cluster_};
  std::map<std::string, std::function<void()>> repairs_;
  ChaosReport report_;
};

}  // namespace

ChaosReport run_chaos(std::uint64_t seed, const MakeFabric& make_fabric, bool verbose) {
  return Chaos{seed, make_fabric, verbose}.run();
}

}  // namespace ulnet::sim
