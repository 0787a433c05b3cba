#include "selftest/console/local_node.hpp"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>

#include <ulnet/control/control.hpp>
#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/words.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::array<std::pair<WaitMode, std::string_view>, 3> wait_names{
    {{WaitMode::adaptive, "auto"}, {WaitMode::busy, "busy"}, {WaitMode::sleep, "sleep"}}};

Result<std::shared_ptr<lnd::Driver>> driver_for(Net net) {
  if (net.type == NetType::tcp) return tcp_driver();
  if (net.type == NetType::o2ib) return rdma_driver();
  return fail(Errc::invalid_argument, "there is no driver for {}: use tcp or o2ib", net);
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

Result<std::unique_ptr<LocalNode>> LocalNode::start(const NodeSettings& settings, const Nid& nid) {
  const auto driver = driver_for(nid.net());
  if (!driver) return driver.error();
  const LogLevel least = settings.verbose ? LogLevel::debug : LogLevel::warning;
  const auto log = [prefix = fmt::format("{}: ", nid), least](LogLevel level,
                                                              std::string_view text) {
    if (level >= least) fmt::print(stderr, "{}{}\n", text.starts_with(prefix) ? "" : prefix, text);
  };
  auto node = Node::create({.drivers = {*driver},
                            .workers = settings.workers,
                            .own_threads = false,
                            .wait = settings.wait,
                            .log = log});
  if (!node) return node.error();

  std::unique_ptr<LocalNode> local{new LocalNode{settings, nid}};
  local->settings_.net = nid.net();
  local->node_ = *std::move(node);
  local->worker_ = &local->node_->worker();
  local->agent_ = std::make_unique<Agent>(*local->node_, local->timers_, settings.service);
  local->worker_->progress();  // Makes this thread the worker's own.
  for (unsigned index = 1; index < settings.workers; ++index) {
    local->other_workers_.emplace_back([&self = *local, index] {
      while (!self.closing_) self.node_->worker(index).progress(std::chrono::seconds{10});
    });
  }
  if (auto added = local->node_->add_interface({.nid = nid, .tunables = settings.tunables});
      !added) {
    return added.error();
  }
  if (settings.cpu) {
    if (auto pinned = pin_this_thread(*settings.cpu); !pinned) return pinned.error();
  }
  // The default slack of 50 µs would be added to each latency at a fixed rate.
  ::prctl(PR_SET_TIMERSLACK, 1UL);
  return local;
}

Result<std::unique_ptr<LocalNode>> LocalNode::start_towards(NodeSettings settings,
                                                            const Nid& peer) {
  settings.net = peer.net();
  const bool chosen = !settings.interface.empty();
  const auto own = chosen ? nid_of_interface(settings.interface, peer.net()) : nid_towards(peer);
  if (!own) return own.error();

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
  if (node.code() == Errc::address_in_use && settings.is_rdma()) return start_with_spare_nid();
  if (node.code() != Errc::address_in_use && node.code() != Errc::permission_denied) return node;
  // On TCP, a node that does not listen has a process id of its own, unless it dials from a low
  // port.
  const auto port = settings.tunables.find("accept_port");
  const bool low_port = port == settings.tunables.end() || parse_number<int>(port->second) < 1024;
  if (node.code() == Errc::address_in_use && low_port) {
    return fail(Errc::address_in_use,
                "another node on this host has the NID {}: give --if an address that is free", nid);
  }
  settings.tunables["accept"] = "none";
  return start(settings, nid);
}

Result<std::unique_ptr<LocalNode>> LocalNode::start_among(const NodeSettings& settings,
                                                          std::span<const ProcessId> nodes) {
  const auto remote = std::find_if(nodes.begin(), nodes.end(),
                                   [](const ProcessId& node) { return !is_local(node.nid); });
  if (remote == nodes.end() && settings.interface.empty() && !is_loopback(nodes[0].nid)) {
    if (auto node = start(settings, nodes[0].nid)) return node;
  }
  auto node = start_towards(settings, remote == nodes.end() ? nodes[0].nid : remote->nid);
  if (!node || !(*node)->settings_.tunables.contains("accept")) return node;
  if (std::find(nodes.begin(), nodes.end(), (*node)->id()) == nodes.end()) return node;
  return fail(Errc::address_in_use,
              "{} is one of the nodes, so the console needs another address: give one to --if, or "
              "run it on another host",
              (*node)->nid_);
}

std::vector<Nid> LocalNode::nids_of_peer(const Nid& nid) const {
  std::vector<Nid> nids{nid};
  if (const auto peer = ulnet::control::Control::of(*node_).peer(nid)) {
    for (const auto& ni : peer->nis) {
      if (ni.nid != nid) nids.push_back(ni.nid);
    }
  }
  return nids;
}

LocalNode::~LocalNode() {
  agent_->stop();
  const bool released = run_until([&] { return agent_->idle() && retired_calls_.idle(); },
                                  Clock::now() + std::chrono::seconds{60});
  if (!released) {
    // Freeing the buffers now would pull them from under the device.
    fmt::print(stderr, "{}: the node does not release its buffers\n", nid_);
    std::fflush(stdout);
    std::_Exit(1);
  }
  closing_ = true;
  for (unsigned index = 1; index < settings_.workers; ++index) node_->worker(index).post([] {});
  for (std::thread& thread : other_workers_) thread.join();
}

}  // namespace ulnet::selftest
