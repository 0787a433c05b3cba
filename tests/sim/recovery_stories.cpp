// A path fails while a sound one exists, or comes to exist.
#include <ulnet/support/format.hpp>

#include "tests/sim/site.hpp"
#include "tests/sim/stories.hpp"

namespace ulnet::sim {
namespace {

constexpr std::size_t large_bytes =
    6000;  // More than a small frame, and than a direct GET's least.

void exchange(Run& run, Site& site, std::size_t least_bytes, std::size_t most_bytes) {
  const bool outward = !run.world.one_in(4);
  for (auto count = 1 + run.world.below(2); count > 0; --count) {
    run.traffic.start(outward ? site.client() : site.server(),
                      outward ? site.server() : site.client(),
                      site.any_order(least_bytes, most_bytes));
  }
}

// Leaves messages at every stage of their way, and returns the time.
TimePoint fill_the_wires(Run& run, Site& site) {
  for (int i = 0; i < 6; ++i) exchange(run, site, 0, large_bytes);
  run.world.run_for(run.world.between(0us, run.world.one_in(4) ? 20ms : 400us));
  return run.world.now();
}

void cut(Run& run, const Nid& nid) {
  const auto kind = run.world.below(4);
  run.note_fault(kind == 0   ? "reset"
                 : kind == 1 ? "unplugged cable"
                             : "silent cable",
                 to_string(nid));
  if (kind == 0) return run.fabric.reset(nid);
  run.fabric.set_cable(nid, kind == 1 ? Cable::unplugged : Cable::silent);
}

Nid any_rail(Run& run, Site& site) {
  return (run.world.one_in(2) ? site.client() : site.server()).nid(run.world.below(2));
}

// Lets what was stuck on the broken path arrive late, or time out.
Report mend_and_finish(Run& run, Site& site, const Nid& nid) {
  run.tell("the fault ends");
  run.fabric.set_cable(nid, Cable::whole);
  run.world.run_for(60s);
  return site.finish();
}

void break_far_side(Run& run, Site& site, const Site::Gateway& gateway) {
  const auto kind = run.world.below(4);
  if (kind == 0) {
    run.note_fault("far side parted", to_string(gateway.far));
    for (const Nid& nid : site.server().config.nids)
      run.fabric.set_partition(gateway.far, nid, true);
  } else if (kind == 1 && gateway.kernel != nullptr) {
    run.note_fault("router drops everything", to_string(gateway.far));
    gateway.kernel->drops_everything = true;
  } else {
    cut(run, gateway.far);
  }
}

// As a caller that waits for its server does. Returns the attempt that succeeded, if any has.
const Transfer* keep_trying(Run& run, Site& site, TimePoint end) {
  while (run.world.now() < end) {
    const Transfer& attempt =
        run.traffic.start(site.client(), site.server(), {.get = run.world.one_in(2)});
    run.world.run_until([&] { return attempt.is_done(); }, end - run.world.now());
    if (attempt.is_done() && attempt.status() == Errc::ok) return &attempt;
    run.world.run_for(run.world.between(100ms, 1s));
  }
  return nullptr;
}

}  // namespace

// Between ulnet nodes a cut rail fails no operation, and places no PUT twice.
Report play_cut_rail(Run& run) {
  Site site{run,
            {.clients = 2, .client_rails = 2, .server_rails = 2, .routers = run.world.below(3)}};
  site.warm_up();
  const Nid nid = any_rail(run, site);
  // On a slow cable the cut falls in the middle of a message.
  if (run.world.one_in(2) && run.fabric.can_shape(nid.net())) run.fabric.set_speed(nid, 100'000);
  const TimePoint struck = fill_the_wires(run, site);
  cut(run, nid);
  // A router that loses any connection doubts its others, just while one of those is dying.
  run.world.after(run.world.between(0s, 2s), [&] {
    run.tell("the other client restarts");
    site.clients.back()->stop();
    site.clients.back()->start();
  });
  site.pace(8s, [&] { exchange(run, site, 0, large_bytes); });
  site.require_served("recovery", longest_recovery, struck);
  return mend_and_finish(run, site, nid);
}

// A rail passes pings and loses large frames. The load must settle on the other.
Report play_narrow_rail(Run& run) {
  Site site{run, {.client_rails = 2, .server_rails = 2, .shaped = true}};
  site.warm_up();
  const Nid nid = any_rail(run, site);
  const TimePoint struck = fill_the_wires(run, site);
  run.note_fault("narrow cable", to_string(nid));
  run.fabric.set_cable(nid, Cable::narrow);
  site.pace(25s, [&] { exchange(run, site, run.world.one_in(4) ? 0 : 2000, large_bytes); });
  site.require_served("recovery", longest_recovery, struck);
  // On one net, two paths lead over the cable.
  site.require_few_stalls(site.client().nid(0).net() == site.client().nid(1).net() ? 2 : 1);
  return mend_and_finish(run, site, nid);
}

// One of two routers goes on answering its clients, and reaches their server no more.
Report play_far_side(Run& run) {
  World& world = run.world;
  const bool kernel = world.one_in(3);
  Site site{run, {.client_rails = 1 + world.below(2), .routers = 2, .kernel_routers = kernel}};
  site.warm_up();
  const Site::Gateway& gateway = site.gateways[world.below(2)];
  const TimePoint struck = world.one_in(2) ? fill_the_wires(run, site) : world.now();
  break_far_side(run, site, gateway);
  site.pace(20s, [&] { exchange(run, site, 0, 300); });
  site.require_served("recovery beyond a router", longest_recovery, struck);
  site.require_few_stalls(2);
  run.fabric.set_partition(gateway.far, site.server().nid(), false);
  if (kernel) gateway.kernel->drops_everything = false;
  return mend_and_finish(run, site, gateway.far);
}

// A client's first pings are lost, because its server is not there yet or does not hear them.
Report play_late_server(Run& run) {
  World& world = run.world;
  const bool absent = world.one_in(2);
  const std::size_t routers = world.one_in(4) ? 0 : 1 + world.below(2);
  Site site{run,
            {.server_rails = 1 + world.below(2),
             .routers = routers,
             .kernel_routers = world.one_in(3),
             .servers_start = !absent}};
  Host& server = site.server();
  world.run_for(100ms);
  run.note_fault(absent ? "late server" : "lost pings", to_string(server.nid()));
  if (!absent) expect(server.control().add_fault_rule({.rate = 1}));
  const Duration delay = world.between(10ms, world.one_in(2) ? 3s : 40s);
  const TimePoint ready = world.now() + delay;
  world.after(delay, [&] {
    run.tell("the server is ready");
    if (absent) return server.start();
    server.control().remove_fault_rules([](const auto&) { return true; });
    server.control().reset_statistics();
  });
  if (keep_trying(run, site, ready + longest_recovery) == nullptr) {
    run.traffic.verify();
    run.tell_peers();
    throw Violation{"late server", "5 s after its server was ready, a client has not been served"};
  }
  run.require_drops_logged();
  site.begin_measuring();
  run.traffic.start(site.client(), server);
  site.require_served("late server", longest_recovery);
  return site.finish();
}

// Operations are given up while their bytes are on a slow or dead cable. Traffic checks the
// release.
Report play_deadlines(Run& run) {
  World& world = run.world;
  Site site{run, {.routers = world.below(2), .shaped = world.one_in(2)}};
  site.warm_up();
  const Nid nid = (world.one_in(2) ? site.client() : site.server()).nid();
  if (run.fabric.can_shape(nid.net())) run.fabric.set_speed(nid, 4000 << world.below(4));
  for (int i = 0; i < 4; ++i) {
    Order order = site.any_order(large_bytes, 60'000);
    const Duration patience = world.between(1ms, 2s);
    if (world.one_in(2)) order.timeout = patience;
    Transfer& transfer = run.traffic.start(site.client(), site.server(), order);
    if (order.timeout == 0s) world.after(patience, [&] { run.traffic.cancel(transfer); });
  }
  if (!run.fabric.can_shape(nid.net()) || world.one_in(2)) {
    world.run_for(world.between(0us, world.one_in(2) ? 200us : 500ms));
    run.note_fault("silent cable", to_string(nid));
    run.fabric.set_cable(nid, Cable::silent);
  }
  world.run_for(4s);
  run.fabric.set_speed(nid, 0);
  return mend_and_finish(run, site, nid);
}

}  // namespace ulnet::sim
