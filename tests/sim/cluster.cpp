#include "tests/sim/cluster.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::sim {

Nid nid_of(std::string_view text) { return expect(Nid::parse(text)); }
Net net_of(std::string_view text) { return expect(Net::parse(text)); }

void Host::start() {
  World& world = cluster_.world;
  life_ = ++cluster_.lives;
  schedules_.resize(config.workers);
  NodeOptions options{.drivers = cluster_.fabric->drivers([this] {
                        for (unsigned i = 0; i < config.workers; ++i) wake(i);
                      }),
                      .workers = config.workers,
                      .own_threads = false};
  if (cluster_.log) {
    options.log = [this](LogLevel, std::string_view text) { cluster_.log(*this, text); };
  }
  node_ = expect(core::Node::create(std::move(options),
                                    {.clock = [&world] { return world.now(); },
                                     .seed = world.below(~std::uint64_t{0}),
                                     .numa_distance = [](int node) { return node > 0 ? 20 : 10; },
                                     .on_wake = [this](unsigned worker) { wake(worker); },
                                     .growth_between_sweeps = 1}));
  expect(control().set_settings(config.settings));
  if (cluster_.on_start) cluster_.on_start(*this);
  for (const Nid& nid : config.nids) add_interface(nid);
  for (const auto& route : config.routes) expect(control().add_route(route));
}

void Host::stop() { node_.reset(); }

void Host::add_interface(const Nid& nid) {
  InterfaceConfig interface { .nid = nid, .tunables = config.tunables };
  cluster_.fabric->complete(interface);
  expect(node_->add_interface(interface));
}

void Host::gain_address(const Nid& nid) {
  config.nids.push_back(nid);
  if (is_running()) add_interface(nid);
}

void Host::give_up_address(const Nid& nid) {
  std::erase(config.nids, nid);
  former_addresses_[nid] = cluster_.world.now();
  if (is_running()) expect(node_->remove_interface(nid));
}

TimePoint Host::last_had(const Nid& nid) const {
  if (std::ranges::count(config.nids, nid) != 0) return cluster_.world.now();
  const auto found = former_addresses_.find(nid);
  return found == former_addresses_.end() ? TimePoint::min() : found->second;
}

// The delay stands for a thread's scheduling, and shuffles the workers against each other.
void Host::wake(unsigned worker) {
  if (std::exchange(schedules_[worker].turn_due, true)) return;
  cluster_.world.after(cluster_.world.between(1us, 10us), [this, worker] {
    schedules_[worker].turn_due = false;
    turn(worker);
  });
}

void Host::turn(unsigned index) {
  if (!node_) return;
  core::Worker& worker = *core::Node::of(*node_).workers[index];
  const lnd::Wait wait = worker.progress() ? lnd::Wait{.busy = true} : worker.next_wait();
  World& world = cluster_.world;
  if (wait.busy || wait.deadline <= world.now()) return wake(index);
  if (wait.deadline >= schedules_[index].timer) return;
  schedules_[index].timer = wait.deadline;
  world.after(wait.deadline - world.now(), [this, index, due = wait.deadline] {
    if (schedules_[index].timer != due) return;
    schedules_[index].timer = TimePoint::max();
    wake(index);
  });
}

std::string Host::unrest() {
  if (const auto messages = counter("msgs_alloc"); messages != 0) {
    return fmt::format("{} has {} messages in progress; {} await a response", nid(), messages,
                       counter("rst_alloc"));
  }
  const auto is_out = [](const control::CreditState& credits) {
    return credits.available != credits.max;
  };
  for (const auto& local : control().interfaces()) {
    if (is_out(local.credits)) return fmt::format("{} lacks an NI credit", local.nid);
  }
  for (const auto& peer : control().peers()) {
    for (const auto& ni : peer.nis) {
      if (is_out(ni.credits) || is_out(ni.router_credits) || ni.queued_bytes != 0) {
        return fmt::format("{} lacks a credit for {}", nid(), ni.nid);
      }
    }
  }
  for (const auto& pool : control().router_pools()) {
    if (is_out(pool.credits)) return fmt::format("{} lacks a router buffer", nid());
  }
  return {};
}

Host& Cluster::add(HostConfig config) {
  Host& host = hosts.emplace_back(*this, std::move(config));
  host.start();
  return host;
}

void Cluster::stop_all() {
  for (Host& host : hosts) host.stop();
}

}  // namespace ulnet::sim
