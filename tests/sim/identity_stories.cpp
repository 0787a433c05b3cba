// A message must reach the node that it names, and a PUT must be placed once. Traffic checks both.
#include <ulnet/support/format.hpp>

#include "tests/sim/site.hpp"
#include "tests/sim/stories.hpp"

namespace ulnet::sim {
namespace {

// The longest for which an address that has moved may go on meaning the node that gave it up.
constexpr Duration longest_name_lag = 3s;

class Renumbering {
 public:
  Renumbering(Run& run, Site& site)
      : run_(run),
        first_(*site.servers[0]),
        second_(*site.servers[1]),
        // Behind a router, where the rails share a net, the primary NID may be the one that moves.
        rail_(!site.gateways.empty() && run.world.one_in(3) ? 0 : 1),
        nid_(first_.nid(rail_)) {}

  void strike() {
    const auto kind = run_.world.below(3);
    if (kind == 0 && run_.fabric.can_shape(nid_.net())) return clash();
    const bool swaps = kind == 1, restarts = run_.world.one_in(2);
    run_.note_fault(swaps ? "addresses swapped" : "address moved",
                    fmt::format("{}, {}", nid_, restarts ? "by a restart" : "live"));
    const Nid other = second_.nid(rail_);
    // A node that is cut off cannot tell its peers what it has given up.
    const bool unheard = !restarts && run_.world.one_in(2);
    if (unheard) run_.tell("the first server's news is lost");
    if (unheard) expect(first_.control().add_fault_rule({.rate = 1, .drop_all = true}));
    if (restarts) first_.stop();
    if (restarts) second_.stop();
    first_.give_up_address(nid_);
    if (swaps) second_.give_up_address(other);
    run_.world.run_for(run_.world.between(0us, 300ms));
    second_.gain_address(nid_);
    if (swaps) first_.gain_address(other);
    if (restarts) first_.start();
    if (restarts) second_.start();
    if (!unheard) return;
    run_.world.run_for(10ms);
    first_.control().remove_fault_rules([](const auto&) { return true; });
  }

  // Ends a clash in favour of either server.
  void settle() {
    if (!clashes_) return;
    run_.tell("the clash ends");
    (run_.world.one_in(2) ? first_ : second_).give_up_address(nid_);
  }

 private:
  void clash() {
    run_.note_fault("addresses clash", to_string(nid_));
    clashes_ = true;
    second_.gain_address(nid_);
    for (auto count = run_.world.below(4); count > 0; --count) {
      run_.world.after(run_.world.between(0us, 4s), [&run = run_, nid = nid_] {
        run.tell("the other server gets the packets");
        run.fabric.contest(nid);
      });
    }
  }

  Run& run_;
  Host &first_, &second_;
  const std::size_t rail_;
  const Nid nid_;
  bool clashes_ = false;
};

}  // namespace

// An address moves to another server, two swap theirs, or both claim one.
Report play_addresses(Run& run) {
  World& world = run.world;
  const std::size_t routers = world.one_in(2) ? 0 : 1 + world.below(2);
  Site site{run,
            {.clients = 2,
             .servers = 2,
             .client_rails = 2,
             .server_rails = 2,
             .routers = routers,
             .kernel_routers = world.one_in(4)}};
  run.traffic.name_lag = longest_name_lag;
  const std::array primaries{site.servers[0]->nid(), site.servers[1]->nid()};
  bool measuring = false;
  const auto call = [&] {
    Host& client = *site.clients[world.below(2)];
    const std::size_t which = world.below(2);
    Host& server = *site.servers[which];
    const std::size_t name = world.below(server.config.nids.size());
    const bool has_moved = std::ranges::all_of(site.servers, [&](const Host* each) {
      return each->last_had(server.nid(name)) != TimePoint::min();
    });
    for (auto count = 1 + world.below(3); count > 0; --count) {
      Order order = site.any_order(0, 300);
      // Through a kernel router, a PUT fails if its name has come to mean another primary NID.
      if (measuring && (has_moved || server.nid() != primaries[which]) &&
          !run.kernel_routers.empty())
        order = {.get = true};
      order.timeout = 2 * longest_recovery;
      run.traffic.start(client, server, order, name);
    }
  };
  site.warm_up();
  site.pace(2s, call);
  if (world.one_in(2)) call();
  Renumbering renumbering{run, site};
  renumbering.strike();
  const auto carry_on = [&] {
    world.one_in(4) ? world.run_for(longest_recovery) : site.pace(longest_recovery, call);
  };
  carry_on();
  renumbering.settle();
  carry_on();
  site.begin_measuring();
  measuring = true;
  site.pace(4s, call);
  site.require_served("served after renumbering", longest_recovery);
  return site.finish();
}

// Kernel routers repeat requests and responses, at once or up to a minute later.
Report play_duplicates(Run& run) {
  World& world = run.world;
  Site site{run,
            {.client_rails = 1 + world.below(2),
             .server_rails = 1 + world.below(2),
             .routers = 1 + world.below(2),
             .kernel_routers = true}};
  run.note_fault("duplicating routers", "all");
  for (KernelRouter& router : run.kernel_routers) router.duplicates_one_in = 2 + world.below(4);
  site.warm_up();
  site.pace(4s, [&] {
    for (auto count = world.one_in(8) ? 40 : 3; count > 0; --count) {
      Order order = site.any_order(0, 300);
      order.ack = !world.one_in(4);
      run.traffic.start(site.client(), site.server(), order,
                        world.below(site.server().config.nids.size()));
    }
  });
  site.require_served("no loss", longest_recovery);
  if (world.one_in(3)) {
    Host& host = world.one_in(2) ? site.client() : site.server();
    run.note_fault("restart", to_string(host.nid()));
    host.stop();
    host.start();
  }
  world.run_for(2min);
  return site.finish();
}

}  // namespace ulnet::sim
