// A random cluster under random traffic and overlapping faults. Operations may fail here, so this
// checks what must hold whatever happens.
#include <ulnet/support/format.hpp>

#include "tests/sim/stories.hpp"

namespace ulnet::sim {
namespace {

constexpr int actions_per_run = 160;

// Clients on two near nets, two or three routers, and servers on a far net.
class Chaos {
 public:
  explicit Chaos(Run& run) : run_(run) {
    // Any fault may keep a node from hearing that an address has moved.
    traffic_.name_lag = Duration::max();
  }

  Report play() {
    build();
    for (int i = 0; i < actions_per_run; ++i) {
      world_.one_in(5) ? add_fault() : add_traffic();
      world_.run_for(world_.one_in(12) ? world_.between(100ms, 4s) : world_.between(0us, 150us));
      traffic_.verify();
    }
    run_.tell("every fault ends");
    while (!repairs_.empty()) repair(repairs_.begin()->first);
    world_.run_for(1s);
    // A PUT whose buffer went with a restart would wait for ever, and block its connection.
    for (Host& host : cluster_.hosts) expect(host.node().set_lazy(Traffic::lazy_portal, false));
    world_.run_for(3min);
    run_.require_rest();
    require_traffic_resumes();
    return run_.finish([this] {
      for (int i = 0; i < 8; ++i) add_traffic();
    });
  }

 private:
  void add_host(const std::vector<Net>& nets, std::vector<control::RouteConfig> routes,
                bool router) {
    HostConfig config{.nids = {}, .routes = std::move(routes)};
    for (const Net net : nets) {
      config.nids.push_back(Run::address(net, cluster_.hosts.size(), config.nids.size()));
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
    run_.tell(fmt::format("a {} has {}", router ? "router" : "node", fmt::join(config.nids, " ")));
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
    if (world_.one_in(3)) {
      constexpr std::size_t machine = 100;
      KernelRouter& router =
          run_.add_kernel_router({Run::address(near, machine, 0), Run::address(far, machine, 1)});
      router.duplicates_one_in = 2 + world_.below(8);
      outward.push_back({far, router.nids[0]});
      inward.push_back({near, router.nids[1]});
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
                  .at_most_once = world_.one_in(3),
                  .allow_repeats = world_.one_in(4),
                  .one_shot = world_.one_in(4)};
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
    run_.note_fault(kind, subject);
    damage();
    repairs_[subject] = std::move(undo);
    world_.after(world_.between(100us, world_.one_in(4) ? 70s : 3s),
                 [this, subject] { repair(subject); });
  }

  void repair(std::string subject) {  // NOLINT(performance-unnecessary-value-param): it is erased
    if (auto entry = repairs_.extract(subject)) {
      run_.tell("repaired: " + subject);
      entry.mapped()();
    }
  }

  void add_fault() {
    Host& host = any_host();
    const Nid nid = any_nid(host), other = any_nid(any_host());
    Fabric& fabric = *cluster_.fabric;
    const auto kind = world_.below(15);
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
    } else if (kind < 10) {
      change_node(host, nid, kind - 4);
    } else if (kind < 12) {
      if (fabric.can_shape(nid.net())) shape_cable(nid, kind == 10);
    } else {
      change_addresses(kind - 12);
    }
  }

  void shape_cable(const Nid& nid, bool slow) {
    Fabric& fabric = run_.fabric;
    if (slow) {
      inflict(
          "slow cable", "the speed of " + to_string(nid),
          [&] { fabric.set_speed(nid, 2000 << world_.below(8)); },
          [&fabric, nid] { fabric.set_speed(nid, 0); });
    } else {
      inflict(
          "narrow cable", to_string(nid), [&] { fabric.set_cable(nid, Cable::narrow); },
          [&fabric, nid] { fabric.set_cable(nid, Cable::whole); });
    }
  }

  static std::string subject_of(const Host& host) { return "the node " + to_string(host.nid()); }

  // Between two nodes on the same side of the routers. Each keeps its first address.
  void change_addresses(std::uint64_t kind) {
    Host &giver = any_end_host(), &taker = any_end_host();
    if (&giver == &taker || giver.nid().net() != taker.nid().net() ||
        giver.config.nids.size() < 2 || repairs_.contains(subject_of(giver)) ||
        repairs_.contains(subject_of(taker))) {
      return;
    }
    const Nid nid = giver.config.nids.back();
    run_.tell(fmt::format("{} and {} are at odds over {}", giver.nid(), taker.nid(), nid));
    if (kind == 0) {
      move_address(giver, taker, nid);
    } else if (kind == 1 && taker.config.nids.size() > 1) {
      swap_addresses(giver, taker, nid);
    } else if (run_.fabric.can_shape(nid.net())) {
      share_address(giver, taker, nid);
    }
  }

  // A fault of two nodes. The second stays free of other faults for as long as it lasts.
  void inflict_on_both(const std::string& kind, const Host& first, const Host& second,
                       const std::function<void()>& damage, const std::function<void()>& undo) {
    inflict(kind, subject_of(first), damage, [this, undo, other = subject_of(second)] {
      undo();
      repairs_.erase(other);
    });
    repairs_[subject_of(second)] = [this, subject = subject_of(first)] { repair(subject); };
  }

  void move_address(Host& giver, Host& taker, const Nid& nid) {
    inflict_on_both(
        "address moved", giver, taker, [&] { giver.give_up_address(nid); },
        [&taker, nid] { taker.gain_address(nid); });
  }

  void swap_addresses(Host& first, Host& second, const Nid& nid) {
    const Nid other = second.config.nids.back();
    inflict_on_both(
        "addresses swapped", first, second,
        [&] {
          first.stop();
          second.stop();
          first.give_up_address(nid);
          second.give_up_address(other);
          first.gain_address(other);
          second.gain_address(nid);
        },
        [&first, &second] {
          first.start();
          second.start();
        });
  }

  void share_address(Host& owner, Host& rival, const Nid& nid) {
    inflict_on_both(
        "addresses clash", owner, rival, [&] { rival.gain_address(nid); },
        [&rival, nid] { rival.give_up_address(nid); });
    for (auto count = world_.below(4); count > 0; --count) {
      world_.after(world_.between(0us, 3s), [this, nid] { run_.fabric.contest(nid); });
    }
  }

  void change_node(Host& host, const Nid& nid, std::uint64_t kind) {
    const std::string subject = subject_of(host);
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
        run_.tell_peers();
        throw Violation{"traffic resumes",
                        fmt::format("with every fault gone, {} cannot reach {}: {}",
                                    cluster_.hosts[from].nid(), cluster_.hosts[to].nid(), status)};
      }
    }
  }

  Run& run_;
  Cluster& cluster_ = run_.cluster;
  World& world_ = run_.world;
  Traffic& traffic_ = run_.traffic;
  std::map<std::string, std::function<void()>> repairs_;
};

}  // namespace

Report play_chaos(Run& run) { return Chaos{run}.play(); }

}  // namespace ulnet::sim
