// Many clients reach servers through routers; one router dies, and all must find the others.
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "tests/sim/traffic.hpp"

namespace ulnet::sim {
namespace {

constexpr std::uint32_t router_count = 20, server_count = 100;

class Site {
 public:
  explicit Site(std::uint32_t client_count) {
    std::vector<control::RouteConfig> outward, inward;
    for (std::uint32_t i = 1; i <= router_count; ++i) {
      Host& router = cluster_.add({{{near_, i}, {far_, i}}, {.routing = 1}});
      outward.push_back({far_, router.nid(0)});
      inward.push_back({near_, router.nid(1)});
    }
    for (std::uint32_t i = 0; i < server_count; ++i) {
      servers_.push_back(&cluster_.add({{{far_, 1000 + i}}, {}, inward}));
    }
    for (std::uint32_t i = 0; i < client_count; ++i) {
      // Sites list their gateways in one order, but their clients do not send in step.
      std::rotate(outward.begin(), outward.begin() + 1, outward.end());
      clients_.push_back(&cluster_.add({{{near_, 1000 + i}}, {}, outward}));
    }
    cluster_.world.run_for(1s);
  }

  // Every client does one operation. Returns how long the slowest took.
  Duration round(const std::function<void()>& meanwhile) {
    const std::size_t first = traffic_.transfers.size();
    for (std::size_t i = 0; i < clients_.size(); ++i) {
      traffic_.start(*clients_[i], *servers_[i / router_count % servers_.size()],
                     {.get = i % 3 == 0});
    }
    cluster_.world.run_for(60us);
    meanwhile();
    cluster_.world.run_until([&] { return traffic_.unreleased_operations() == 0; }, 10min);
    traffic_.verify();
    Duration slowest{};
    for (std::size_t i = first; i < traffic_.transfers.size(); ++i) {
      const Transfer& transfer = traffic_.transfers[i];
      if (!transfer.is_done() || transfer.status() != Errc::ok) {
        throw Violation{fmt::format("the operation of {} failed", transfer.from->nid())};
      }
      slowest = std::max(slowest, transfer.ended - transfer.started);
    }
    return slowest;
  }

  void run(bool silently) {
    const auto milliseconds = [](Duration time) { return static_cast<double>(time.count()) / 1e6; };
    round([] {});
    const Duration before = round([] {});
    Host& victim = cluster_.hosts.front();
    const Duration during = round([&] {
      if (!silently) return victim.stop();
      for (const Nid& nid : victim.config.nids) cluster_.fabric->set_cable(nid, Cable::silent);
    });
    // Those who were not using the router hear of it at their next check.
    cluster_.world.run_for(silently ? 65s : 100ms);
    std::uint64_t resends = 0;
    for (std::size_t i = router_count; i < cluster_.hosts.size(); ++i) {
      Host& host = cluster_.hosts[i];
      resends += host.counter("resend_count");
      for (const auto& route : host.control().routes()) {
        if (route.up != (route.gateway == victim.nid(0) || route.gateway == victim.nid(1)))
          continue;
        throw Violation{fmt::format("{} is wrong about {}", host.nid(), route.gateway)};
      }
    }
    if (resends == 0) throw Violation{"the router died with nothing in flight"};
    const Duration after = round([] {});
    fmt::print(
        "{} clients, {} routers, {} servers; one router {}: no operation failed, {} were resent, "
        "and every node has just that route down.\nSlowest operation, in simulated ms: {:.1f} "
        "before, {:.1f} during, {:.1f} after.\n",
        clients_.size(), router_count, servers_.size(), silently ? "fell silent" : "was killed",
        resends, milliseconds(before), milliseconds(during), milliseconds(after));
  }

 private:
  const Net near_ = net_of("tcp"), far_ = net_of("o2ib");
  Cluster cluster_{1};
  Traffic traffic_{cluster_};
  std::vector<Host*> servers_, clients_;
};

}  // namespace
}  // namespace ulnet::sim

int main(int argc, char** argv) {
  const auto clients = argc == 3 ? ulnet::parse_number<std::uint32_t>(argv[1]) : std::nullopt;
  const std::string_view how = argc == 3 ? argv[2] : "";
  if (!clients || (how != "killed" && how != "silent")) {
    fmt::print(stderr, "usage: {} CLIENTS killed|silent\n", argv[0]);
    return 2;
  }
  try {
    ulnet::sim::Site{*clients}.run(how == "silent");
  } catch (const ulnet::sim::Violation& violation) {
    fmt::print(stderr, "violation: {}\n", violation.what());
    return 1;
  }
}
