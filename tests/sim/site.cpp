#include "tests/sim/site.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::sim {
namespace {

double in_seconds(Duration time) { return std::chrono::duration<double>{time}.count(); }

}  // namespace

Site::Site(Run& run, const Layout& layout) : run_(run), layout_(layout) {
  run.fabric.make_steady();
  const Net near = any_net(0);
  const Net far = layout.routers != 0 ? any_net(1) : near;
  const bool second_net = layout.routers == 0 && world_.one_in(2);
  const Net second = second_net ? any_net(2) : near;
  HostConfig client, server;
  for (std::size_t i = 0; i < layout.routers; ++i) {
    add_gateway(near, far);
    client.routes.push_back({far, gateways.back().near});
    server.routes.push_back({near, gateways.back().far});
  }
  const auto nets = [&](Net first, std::size_t rails) {
    std::vector<Net> all(rails, second_net ? second : first);
    all.front() = first;
    return all;
  };
  for (std::size_t i = 0; i < layout.clients; ++i) {
    clients.push_back(&add_host(nets(near, layout.client_rails), client, true));
  }
  for (std::size_t i = 0; i < layout.servers; ++i) {
    servers.push_back(&add_host(nets(far, layout.server_rails), server, layout.servers_start));
  }
}

Net Site::any_net(int number) {
  const Net rdma = net_of(fmt::format("o2ib{}", number));
  const bool suits = !layout_.shaped || run_.fabric.can_shape(rdma);
  return suits && world_.one_in(2) ? rdma : net_of(fmt::format("tcp{}", number));
}

void Site::add_gateway(Net near, Net far) {
  if (layout_.kernel_routers) {
    const std::vector nids{Run::address(near, machines_, 0), Run::address(far, machines_, 1)};
    ++machines_;
    gateways.push_back({nids[0], nids[1], nullptr, &run_.add_kernel_router(nids)});
    return;
  }
  HostConfig config{.nids = {}, .settings = {.routing = 1}};
  if (auto& settings = config.settings; layout_.router_buffers != 0) {
    settings.tiny_buffers = settings.small_buffers = settings.large_buffers =
        layout_.router_buffers;
  }
  Host& host = add_host({near, far}, config, true);
  gateways.push_back({host.nid(0), host.nid(1), &host, nullptr});
}

Host& Site::add_host(const std::vector<Net>& nets, HostConfig config, bool starts) {
  for (const Net net : nets)
    config.nids.push_back(Run::address(net, machines_, config.nids.size()));
  ++machines_;
  config.workers = world_.one_in(3) ? 2 : 1;
  run_.tell(fmt::format("a {} of {} workers has {}",
                        config.settings.routing != 0 ? "router" : "node", config.workers,
                        fmt::join(config.nids, " ")));
  Host& host = run_.cluster.hosts.emplace_back(run_.cluster, std::move(config));
  if (starts) host.start();
  return host;
}

void Site::warm_up() {
  world_.run_for(100ms);
  begin_measuring();
  for (const bool outward : {true, false}) {
    for (Host* client : clients) {
      for (Host* server : servers) {
        run_.traffic.start(outward ? *client : *server, outward ? *server : *client);
      }
    }
    require_served("first contact", longest_recovery);
  }
  world_.run_for(world_.between(100ms, 3s));
  begin_measuring();
}

Order Site::any_order(std::size_t least_bytes, std::size_t most_bytes) {
  return {.get = world_.one_in(3),
          .size = least_bytes + world_.below(most_bytes - least_bytes + 1),
          .one_shot = world_.one_in(2)};
}

void Site::pace(Duration time, const std::function<void()>& step) {
  for (const TimePoint end = world_.now() + time; world_.now() < end;) {
    step();
    world_.run_for(world_.between(50ms, 600ms));
    run_.traffic.verify();
  }
}

void Site::begin_measuring() {
  first_measured_ = run_.traffic.transfers.size();
  for (Host& host : run_.cluster.hosts) {
    if (host.is_running()) host.control().reset_statistics();
  }
}

void Site::require_served(const char* check, Duration longest, TimePoint not_before) {
  for (std::size_t i = first_measured_; i < run_.traffic.transfers.size(); ++i) {
    const Transfer& transfer = run_.traffic.transfers[i];
    world_.run_until([&] { return transfer.is_done(); }, 1h);
    run_.traffic.verify();
    const Duration taken = transfer.ended - std::max(transfer.started, not_before);
    const bool ok = transfer.is_done() && transfer.status() == Errc::ok;
    if (ok && taken <= longest) continue;
    run_.tell_peers();
    const bool placed = !transfer.order.get && !transfer.arrivals.empty();
    throw Violation{
        !ok && placed ? "placed, so acknowledged" : check,
        fmt::format("{} ended after {:.3f} s, of {:.3f} s allowed, with: {}", transfer.describe(),
                    in_seconds(taken), in_seconds(longest), transfer.status())};
  }
}

void Site::require_untroubled() {
  for (Host& host : run_.cluster.hosts) {
    for (const auto& [counter, check] :
         {std::pair{"drop_count", "no loss"}, {"resend_count", "no needless resend"}}) {
      if (const auto count = host.counter(counter); count != 0) {
        throw Violation{check, fmt::format("{} of {} is {}", counter, host.nid(), count)};
      }
    }
  }
}

void Site::require_few_stalls(std::size_t most) {
  struct Stalls {
    std::size_t count = 0;
    TimePoint until{};
  };
  std::map<const Host*, Stalls> by_initiator;
  for (std::size_t i = first_measured_; i < run_.traffic.transfers.size(); ++i) {
    const Transfer& transfer = run_.traffic.transfers[i];
    if (transfer.status() != Errc::ok || transfer.ended - transfer.started < prompt) continue;
    Stalls& stalls = by_initiator[transfer.from];
    if (transfer.started < stalls.until) continue;
    stalls = {stalls.count + 1, transfer.started + longest_recovery};
    if (stalls.count <= most) continue;
    throw Violation{"traffic stays away", fmt::format("{} met the fault anew, after {} such stalls",
                                                      transfer.describe(), most)};
  }
}

Report Site::finish() {
  run_.require_rest();
  run_.require_drops_logged();
  return run_.finish([] {});
}

}  // namespace ulnet::sim
