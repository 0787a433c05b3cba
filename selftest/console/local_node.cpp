#include "selftest/console/local_node.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>

#include <ulnet/lnd/driver.hpp>
#include <ulnet/shm.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/readers.hpp"
#include "lnet/config/words.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::array<std::pair<WaitMode, std::string_view>, 3> wait_names{
    {{WaitMode::adaptive, "auto"}, {WaitMode::busy, "busy"}, {WaitMode::sleep, "sleep"}}};

Result<std::shared_ptr<lnd::Driver>> driver_for(Net net) {
  if (net.type == NetType::tcp) return tcp_driver();
  if (net.type == NetType::o2ib) return rdma_driver();
  if (net.type == NetType::shm) return shm_driver();
  if (net.type == NetType::ofi) return load_driver("ofi");
  return fail(Errc::invalid_argument, "there is no driver for {}: use tcp, o2ib, shm or ofi", net);
}

// A console may meet nodes on a net of any type.
Result<std::vector<std::shared_ptr<lnd::Driver>>> drivers_for(const NodeSettings& settings) {
  std::vector<std::shared_ptr<lnd::Driver>> drivers;
  for (const auto& module : config::read_driver_modules(settings.config)) {
    const auto driver = load_driver(module.name_or_path);
    if (!driver) return fail(driver.code(), "{}: {}", module.place, driver.error().message());
    drivers.push_back(*driver);
  }
  drivers.push_back(tcp_driver());
  drivers.push_back(shm_driver());
  if (const auto rdma = rdma_driver()) drivers.push_back(*rdma);
  if (settings.net.type == NetType::ofi) {  // libfabric is slow to load.
    if (const auto ofi = driver_for(settings.net)) drivers.push_back(*ofi);
  }
  return drivers;
}

// What is measured as TCP must be TCP, even between two processes of this host.
Tunables interface_tunables(const NodeSettings& settings, NetType type) {
  Tunables tunables = settings.tunables_of(type);
  if (type == NetType::tcp) tunables.emplace("shared_memory", "0");
  return tunables;
}

Error no_route_without_config(const Nid& nid) {
  return fail(Errc::no_route,
              "no route to {}: run the console on a host whose lnetd has one, or give --config a "
              "file with this host's net and the routes",
              nid);
}

Result<void> pin_this_thread(unsigned cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  if (::sched_setaffinity(0, sizeof cpus, &cpus) == 0) return {};
  return fail(Errc::invalid_argument, "CPU {} does not exist, or this process may not use it", cpu);
}

}  // namespace

std::string_view wait_name(WaitMode wait) {
  return wait_names.at(static_cast<std::size_t>(wait)).second;
}

std::optional<WaitMode> wait_from_name(std::string_view name) {
  for (const auto& [wait, known] : wait_names) {
    if (name == known) return wait;
  }
  return std::nullopt;
}

Result<Tunables> resolve_tunables(const NodeSettings& settings) {
  const auto driver = driver_for(settings.net);
  if (!driver) return driver.error();
  const auto declared = lnd::tunables_of(**driver);
  std::vector<std::string_view> known;
  known.reserve(declared.size());
  for (const auto& tunable : declared) known.push_back(tunable.name);
  for (const auto& [key, value] : settings.tunables) {
    if (std::count(known.begin(), known.end(), key) > 0) continue;
    return fail(Errc::invalid_argument, "invalid key '{}' in the tunables of {}{}", key,
                settings.net, config::suggestion(key, known));
  }
  const auto resolved = lnd::Tunables::resolve(declared, settings.tunables);
  if (!resolved) return Error{Errc::invalid_argument, resolved.error().message()};
  return resolved->all();
}

Result<std::unique_ptr<LocalNode>> LocalNode::make(const NodeSettings& settings,
                                                   const std::string& name) {
  const auto drivers = drivers_for(settings);
  if (!drivers) return drivers.error();
  const LogLevel least = settings.verbose ? LogLevel::debug : LogLevel::warning;
  const auto log = [prefix = name + ": ", least](LogLevel level, std::string_view text) {
    if (level >= least) fmt::print(stderr, "{}{}\n", text.starts_with(prefix) ? "" : prefix, text);
  };
  auto node = Node::create({.drivers = *drivers,
                            .workers = settings.workers,
                            .own_threads = false,
                            .wait = settings.wait,
                            .log = log});
  if (!node) return node.error();

  std::unique_ptr<LocalNode> local{new LocalNode{settings}};
  local->node_ = *std::move(node);
  local->station_ = std::make_unique<Station>(*local->node_, settings.service);
  local->worker().progress();  // Makes this thread the worker's own.
  for (unsigned index = 1; index < settings.workers; ++index) {
    local->other_workers_.emplace_back([&self = *local, index] {
      while (!self.closing_) self.node_->worker(index).progress(std::chrono::seconds{10});
    });
  }
  return local;
}

Result<void> LocalNode::add_interface(const Nid& nid) {
  auto added =
      node_->add_interface({.nid = nid, .tunables = interface_tunables(settings_, nid.net().type)});
  if (added) nids_.push_back(nid);
  return added;
}

// After the drivers have started their threads, which would inherit the CPU.
Result<void> LocalNode::tune_thread() const {
  // The default slack of 50 µs would be added to each latency at a fixed rate.
  ::prctl(PR_SET_TIMERSLACK, 1UL);
  return settings_.cpu ? pin_this_thread(*settings_.cpu) : Result<void>{};
}

Result<std::unique_ptr<LocalNode>> LocalNode::start(const NodeSettings& settings, const Nid& nid) {
  if (const auto driver = driver_for(nid.net()); !driver) return driver.error();
  auto local = make(settings.on_net(nid.net()), to_string(nid));
  if (!local) return local;
  if (auto added = (*local)->add_interface(nid); !added) return added.error();
  if (auto tuned = (*local)->tune_thread(); !tuned) return tuned.error();
  return local;
}

Result<std::unique_ptr<LocalNode>> LocalNode::start_configured(const NodeSettings& settings) {
  auto local = make(settings, "lnet-selftest");
  if (!local) return local;
  AdminOptions overrides;
  for (const NetType type : {NetType::tcp, NetType::o2ib, NetType::shm, NetType::ofi}) {
    if (Tunables forced = interface_tunables(settings, type); !forced.empty())
      overrides.forced_tunables[type] = std::move(forced);
  }
  const ImportReport report = Admin{*(*local)->node_, overrides}.import_config(settings.config);
  for (const std::string& warning : report.warnings)
    fmt::print(stderr, "lnet-selftest: {}\n", warning);
  if (!report) return report.errors[0].error;
  (*local)->nids_ = (*local)->node_->nids();
  if ((*local)->nids_.empty()) {
    return fail(Errc::invalid_argument, "{} gives this host no net", settings.config[0].name);
  }
  (*local)->put_first(settings.net);
  if (auto tuned = (*local)->tune_thread(); !tuned) return tuned.error();
  return local;
}

Result<std::unique_ptr<LocalNode>> LocalNode::start_towards(NodeSettings settings,
                                                            const Nid& peer) {
  if (const auto driver = driver_for(peer.net()); !driver) {
    return driver.code() == Errc::invalid_argument ? no_route_without_config(peer) : driver.error();
  }
  settings = settings.on_net(peer.net());
  const bool chosen = !settings.interface.empty();
  const auto own = chosen ? nid_of_interface(settings.interface, peer.net()) : nid_towards(peer);
  if (!own) return own.code() == Errc::no_route ? no_route_without_config(peer) : own.error();

  // Two processes on one NID evict each other. A loopback address is no other host's NID, and a
  // peer that tried to dial it would reach nothing but itself.
  const auto start_with_spare_nid = [&] {
    settings.tunables["address"] = address_text(*own);
    settings.tunables["accept"] = "none";
    return start(settings, random_loopback_nid(peer.net()));
  };
  const bool peer_is_here = *own == peer || (is_loopback(peer) && !chosen);
  if (peer_is_here && settings.is_rdma()) return start_with_spare_nid();
  const Nid nid = peer_is_here ? random_loopback_nid(peer.net()) : *own;
  if (peer_is_here && peer.is_large()) {
    return fail(Errc::address_in_use, "{} is on this host: give --if another IPv6 address", peer);
  }

  auto node = start(settings, nid);
  if (settings.is_shm()) return node;
  if (node.code() == Errc::address_in_use && settings.is_rdma()) return start_with_spare_nid();
  if (node.code() != Errc::address_in_use && node.code() != Errc::permission_denied) return node;
  // On TCP, a node that does not listen has a process id of its own, unless it dials from a low
  // port.
  const auto port = settings.tunables.find("accept_port");
  const bool low_port = port == settings.tunables.end() || parse_number<int>(port->second) < 1024;
  if (node.code() == Errc::address_in_use && low_port) {
    return fail(Errc::address_in_use,
                "another node on this host has the NID {}: give --if an address that is free, or, "
                "if that node is lnetd, name its socket with --admin or ULNET_ADMIN",
                nid);
  }
  settings.tunables["accept"] = "none";
  return start(settings, nid);
}

Result<std::unique_ptr<LocalNode>> LocalNode::start_among(const NodeSettings& settings,
                                                          std::span<const ProcessId> nodes) {
  const bool all_here = std::ranges::all_of(nodes, is_local, &ProcessId::nid);
  if (all_here && settings.interface.empty() && !is_loopback(nodes[0].nid)) {
    if (auto node = start(settings, nodes[0].nid)) return node;
  }
  auto node = start_towards(settings, nearest_of(nodes, settings.interface));
  if (!node || !(*node)->settings_.tunables.contains("accept")) return node;
  if (std::find(nodes.begin(), nodes.end(), (*node)->id()) == nodes.end()) return node;
  return fail(Errc::address_in_use,
              "{} is one of the nodes, so the console needs another address: give one to --if, or "
              "run it on another host",
              (*node)->id().nid);
}

Result<relay::Reply> LocalNode::submit(const relay::Request& request) {
  std::optional<Result<relay::Reply>> reply;
  station_->submit(request, [&](Result<relay::Reply> done) { reply = std::move(done); });
  while (!reply) worker().progress(std::chrono::seconds{1});
  return *std::move(reply);
}

void LocalNode::pause(TimePoint deadline, bool (*done)()) {
  run_until([&] { return done != nullptr && done(); }, deadline);
}

Result<void> LocalNode::reach(std::span<const ProcessId> nodes) {
  for (const ProcessId& node : nodes) {
    if (node_->distance(node.nid)) continue;
    if (!settings_.config.empty()) {
      return fail(Errc::no_route, "{} has no route to {}: add one for the net {}",
                  settings_.config[0].name, node.nid, node.nid.net());
    }
    const auto own = is_loopback(node.nid) ? random_loopback_nid(node.nid.net())
                                           : nid_towards(node.nid, Reach::own_subnets);
    if (!own || !driver_for(own->net())) return no_route_without_config(node.nid);
    if (auto added = add_interface(*own); !added) return added;
  }
  return {};
}

LocalNode::~LocalNode() {
  station_->stop();
  const bool released =
      run_until([&] { return station_->idle(); }, Clock::now() + std::chrono::seconds{60});
  if (!released) {
    // Freeing the buffers now would pull them from under the device.
    fmt::print(stderr, "lnet-selftest: the node does not release its buffers\n");
    std::fflush(stdout);
    std::_Exit(1);
  }
  closing_ = true;
  for (unsigned index = 1; index < settings_.workers; ++index) node_->worker(index).post([] {});
  for (std::thread& thread : other_workers_) thread.join();
}

}  // namespace ulnet::selftest
