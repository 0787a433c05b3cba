// Every path is healthy, and some are slow or crowded. Nothing may be lost or sent twice. Messages,
// speeds and router pools are scaled down together, so that a run is cheap and its times are real.
#include <ulnet/support/format.hpp>

#include "tests/sim/site.hpp"
#include "tests/sim/stories.hpp"

namespace ulnet::sim {
namespace {

// Room for every header, response and handshake, and for sharing a cable unevenly.
Duration time_allowed(Duration work) { return 2 * work + longest_recovery; }

// Slows the cable so that the bytes take about that long.
void stretch(Run& run, const Nid& nid, std::size_t bytes, Duration work) {
  const auto bytes_per_s = static_cast<std::size_t>(bytes * 1000 / (work / 1ms));
  run.note_fault("slow cable", fmt::format("{} at {} bytes/s", nid, bytes_per_s));
  run.fabric.set_speed(nid, bytes_per_s);
}

Report finish_untroubled(Site& site, Duration longest) {
  site.require_served("no loss", longest);
  site.require_untroubled();
  return site.finish();
}

}  // namespace

// Beside a rail that is 40 times slower, a fast one must do at least half of what it can.
Report play_slow_rail(Run& run) {
  constexpr std::size_t message_bytes = 8192, fast_bytes_per_s = 50 * message_bytes, in_flight = 8;
  constexpr auto settling = 3s, measured = 4s;
  World& world = run.world;
  Site site{run, {.client_rails = 2, .server_rails = 2, .shaped = true}};
  site.warm_up();
  const Host& slowed = world.one_in(2) ? site.client() : site.server();
  const std::size_t slow = world.below(2);
  run.note_fault("slow rail", to_string(slowed.nid(slow)));
  run.fabric.set_speed(slowed.nid(slow), fast_bytes_per_s / 40);
  run.fabric.set_speed(slowed.nid(1 - slow), fast_bytes_per_s);
  const Order order{.get = world.one_in(2), .size = message_bytes};
  const TimePoint begin = world.now() + settling, end = begin + measured;
  while (world.run_until([&] { return run.traffic.unreleased_operations() < in_flight; },
                         end - world.now())) {
    run.traffic.start(site.client(), site.server(), order);
  }
  const auto done = std::ranges::count_if(run.traffic.transfers, [&](const Transfer& transfer) {
    return transfer.is_done() && transfer.ended > begin;
  });
  const std::int64_t possible = measured / 1s * fast_bytes_per_s / message_bytes;
  if (2 * done < possible) {
    throw Violation{"fast rail", fmt::format("{} operations ended in the time that the fast rail "
                                             "needs for {}",
                                             done, possible)};
  }
  return finish_untroubled(site, time_allowed(in_flight * 1s));
}

// A queue takes many seconds to drain, and there are other paths on which to resend.
Report play_long_queue(Run& run) {
  World& world = run.world;
  const std::size_t routers = world.one_in(3) ? 0 : 2;
  const bool kernel = routers != 0 && world.one_in(3);
  const std::size_t rails = routers == 0 ? 2 : 1;
  Site site{run,
            {.client_rails = rails,
             .server_rails = rails,
             .routers = routers,
             .kernel_routers = kernel,
             .shaped = true}};
  site.warm_up();
  // Behind a kernel router, only responses that keep coming tell a slow path from a dead one.
  const std::size_t count = kernel ? 40 : 1 + world.below(40);
  const std::size_t size = std::min<std::size_t>(60'000, 300'000 / count);
  const Duration work = world.between(3s, 20s);
  for (const Nid& nid : (world.one_in(2) ? site.client() : site.server()).config.nids) {
    stretch(run, nid, count * size, work);
  }
  for (std::size_t i = 0; i < count; ++i) {
    run.traffic.start(site.client(), site.server(), site.any_order(size, size));
  }
  return finish_untroubled(site, time_allowed(work));
}

// Many clients send more through the routers than these have room for, to one slow server.
Report play_incast(Run& run) {
  constexpr std::size_t size = 5000;
  World& world = run.world;
  Site site{run,
            {.clients = 3 + world.below(8),
             .routers = 1 + world.below(2),
             .shaped = true,
             .router_buffers = 8U << world.below(3)}};
  site.warm_up();
  const std::size_t each = 4 + world.below(8);
  const Duration work = world.between(3s, 15s);
  stretch(run, site.server().nid(), site.clients.size() * each * size, work);
  // If the server fetches the data, it is the REPLYs that crowd in.
  const bool fetches = world.one_in(3);
  for (Host* client : site.clients) {
    for (std::size_t i = 0; i < each; ++i) {
      run.traffic.start(fetches ? site.server() : *client, fetches ? *client : site.server(),
                        {.get = fetches, .size = size, .ack = !world.one_in(4)});
    }
  }
  site.require_served("no loss", time_allowed(work));
  for (const Transfer& transfer : run.traffic.transfers) {
    if (!world.run_until([&] { return !transfer.arrivals.empty(); }, time_allowed(work))) {
      throw Violation{"no loss", transfer.describe() + " never arrived"};
    }
  }
  return finish_untroubled(site, time_allowed(work));
}

// One client posts requests much faster than the responses can come back.
Report play_burst(Run& run) {
  constexpr std::size_t size = 200, header_bytes = 100;
  World& world = run.world;
  Site site{run, {.routers = world.below(2), .shaped = true}};
  site.warm_up();
  // Only a huge burst goes beyond what a node takes from one peer, and that costs many seeds' time.
  const bool huge = world.one_in(40);
  const std::size_t count = huge ? 60'000 : 50 + world.below(500), bytes = huge ? 10 * size : size;
  const Duration work = world.between(1s, 10s);
  run.note_fault(huge ? "huge burst" : "burst", fmt::format("{} requests", count));
  stretch(run, site.client().nid(), count * (bytes + header_bytes), work);
  for (std::size_t i = 0; i < count; ++i) {
    run.traffic.start(site.client(), site.server(),
                      {.get = huge || !world.one_in(8), .size = bytes});
  }
  return finish_untroubled(site, time_allowed(work));
}

}  // namespace ulnet::sim
