#include "tests/sim/drivers/rdma_network.hpp"

#include <poll.h>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/connect/connector.hpp"
#include "lnd_rdma/data/endpoint.hpp"

namespace ulnet::sim {
namespace {

// Tells the network whenever the real endpoint may have posted something.
class WatchedEndpoint final : public lnd::Endpoint {
 public:
  WatchedEndpoint(RdmaNetwork& network, std::unique_ptr<lnd::Endpoint> real,
                  std::function<void()> wake)
      : network_(network), real_(std::move(real)) {
    *sleeper_ = {[this] { return std::array{real_->wait_fd(), -1, -1}; }, std::move(wake)};
    network.watch(sleeper_);
  }

  void send(lnd::Send& send) override { real_->send(send); }
  lnd::Channel* channel_to(const ProcessId& peer) override { return real_->channel_to(peer); }
  void flush(TimePoint now) override {
    real_->flush(now);
    network_.stir();
  }
  bool poll(TimePoint now) override { return real_->poll(now); }
  void resume(lnd::Receive& receive) override { real_->resume(receive); }
  void abort(lnd::Send& send, bool expired) override { real_->abort(send, expired); }
  void abort_receive(lnd::Receive& receive) override { real_->abort_receive(receive); }
  void probe(const ProcessId& peer) override { real_->probe(peer); }
  void disconnect(const ProcessId& peer) override { real_->disconnect(peer); }
  lnd::Wait prepare_wait(TimePoint now) override { return real_->prepare_wait(now); }
  int wait_fd() const override { return -1; }
  void close() override {
    real_->close();
    network_.stir();
  }

 private:
  RdmaNetwork& network_;
  std::unique_ptr<lnd::Endpoint> real_;
  std::shared_ptr<RdmaNetwork::Sleeper> sleeper_ = std::make_shared<RdmaNetwork::Sleeper>();
};

// Simulated time stands still inside a call, so a closing endpoint has nothing to wait for.
rdma::Settings settings_of(const lnd::InterfaceSetup& setup) {
  auto settings =
      expect(rdma::Settings::from(setup.tunables, setup.nid, setup.host.worker_count()));
  settings.linger = {};
  return settings;
}

class VerbsInterface final : public lnd::Interface {
 public:
  VerbsInterface(RdmaNetwork& network, const lnd::InterfaceSetup& setup)
      : network_(network),
        shared_(setup, settings_of(setup)),
        connector_(expect(rdma::Connector::open(shared_, ++network.incarnations))) {
    *sleeper_ = {[this] { return connector_->wait_fds(); }, [this] { step_soon(); }};
    network.watch(sleeper_);
    step_soon();
  }

  ~VerbsInterface() override {
    add_counters(*this, shared_.nid, network_.sums);
    connector_->step(network_.world.now());  // As its thread does before it ends.
    network_.stir();
  }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    return std::make_unique<WatchedEndpoint>(
        network_, expect(rdma::RdmaEndpoint::open(shared_, worker, host)),
        [this, worker] { shared_.host.wake(worker); });
  }

  Result<void> add_region(const lnd::Region& region) override {
    return shared_.device.add_region(region);
  }
  void remove_region(const lnd::Region& region) override { shared_.device.remove_region(region); }

  bool fills_sinks_directly() const override { return true; }

  void report(InterfaceStatistics& statistics) const override {
    shared_.connector_tally.add_to(statistics.counters);
    for (const auto& worker : shared_.workers) worker.tally.add_to(statistics.counters);
  }

 private:
  void step_soon() {
    World& world = network_.world;
    step_by(world.now() +
            (world.one_in(50) ? world.between(1ms, 20ms) : world.between(5us, 100us)));
  }

  void step_by(TimePoint due) {
    if (due >= next_step_) return;
    next_step_ = due;
    network_.world.after(due - network_.world.now(), while_alive(sleeper_, [this, due](auto&) {
                           if (next_step_ != due) return;
                           next_step_ = TimePoint::max();
                           step_by(std::max(due, connector_->step(due)));
                           network_.stir();
                         }));
  }

  RdmaNetwork& network_;
  rdma::Shared shared_;
  std::unique_ptr<rdma::Connector> connector_;
  std::shared_ptr<RdmaNetwork::Sleeper> sleeper_ = std::make_shared<RdmaNetwork::Sleeper>();
  TimePoint next_step_ = TimePoint::max();
};

class VerbsDriver final : public lnd::Driver {
 public:
  explicit VerbsDriver(RdmaNetwork& network) : network_(network) {}

  NetType net_type() const override { return NetType::o2ib; }
  std::span<const lnd::Tunable> tunables() const override { return rdma::declared_tunables(); }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    return std::make_unique<VerbsInterface>(network_, setup);
  }

 private:
  RdmaNetwork& network_;
};

}  // namespace

std::shared_ptr<lnd::Driver> RdmaNetwork::make_driver() {
  return std::make_shared<VerbsDriver>(*this);
}

void RdmaNetwork::choose_tunables(InterfaceConfig& config) {
  if (!devices_.contains(config.nid)) {
    const auto profiles = verbs_double::Profile::all();
    add_device(config.nid, profiles[world.below(profiles.size())]);
  }
  auto& tunables = config.tunables;
  tunables["extensions"] = pick(world, {"1", "1", "0"});
  tunables["batch_messages"] = pick(world, {"auto", "auto", "0"});
  tunables["conns_per_peer"] = pick(world, {"1", "1", "2"});
  tunables["shared_receive_queue"] = pick(world, {"0", "0", "1"});
  tunables["srq_depth"] = "16";
  tunables["repost_batch"] = pick(world, {"1", "8"});
  tunables["signal_interval"] = pick(world, {"1", "3", "64"});
  tunables["poll_batch"] = pick(world, {"1", "32"});
  tunables["sink_key"] = pick(world, {"window", "window", "transfer", "plain"});
  tunables["register_threshold"] = pick(world, {"0", "204800"});
  tunables["staging_memory"] = "1";  // Or it would depend on the process's limits.
}

void RdmaNetwork::add_device(const Nid& nid, const verbs_double::Profile& profile) {
  auto device = fabric_.add_device(profile, fmt::format("{}", fmt::join(nid.address(), ".")));
  device.set_paused(true);
  devices_.emplace(nid, device);
  cables_changed();
}

void RdmaNetwork::cables_changed() {
  any_parted_ = false;
  for (auto& [nid, device] : devices_) {
    device.set_port_up(cables_.of(nid) != Cable::unplugged);
    for (const auto& [other_nid, other] : devices_) {
      if (other_nid == nid) break;
      const bool parted = !cables_.pass(nid, other_nid);
      device.set_parted(other, parted);
      any_parted_ = any_parted_ || parted;
    }
  }
  expire_retries_later();
  stir();
}

// A device gives up on a silent peer after some seconds.
void RdmaNetwork::expire_retries_later() {
  if (!any_parted_ || std::exchange(expiry_due_, true)) return;
  world.after(world.between(500ms, 16s), [this] {
    expiry_due_ = false;
    for (auto& [nid, device] : devices_) device.expire_retries();
    expire_retries_later();
    stir();
  });
}

void RdmaNetwork::reset(const Nid& nid) {
  if (!devices_.contains(nid)) return;
  verbs_double::Device& device = devices_.at(nid);
  switch (world.below(6)) {
    case 0:
      device.fail_completion_queues();
      break;
    case 1:
      device.fail_shared_receive_queues();
      break;
    case 2:
      device.announce_address_change();
      break;
    default:
      device.fail_queue_pairs();
  }
  stir();
}

void RdmaNetwork::stir() {
  if (std::exchange(stirred_, true)) return;
  world.after(world.one_in(500) ? world.between(1ms, 20ms) : world.between(2us, 30us), [this] {
    stirred_ = false;
    run_devices();
    wake_sleepers();
  });
}

// One device may be late, with its work or with its acknowledgements.
void RdmaNetwork::run_devices() {
  const std::uint64_t late = world.below(4 * devices_.size() + 1);
  std::uint64_t index = 0;
  for (auto& [nid, device] : devices_) {
    if (index++ != late) {
      device.step();
      continue;
    }
    stir();
    if (world.one_in(2)) continue;
    device.set_completions_held(true);
    device.step();
    world.after(world.between(5us, 300us), [this, held = &device] {
      held->set_completions_held(false);
      stir();
    });
  }
  const auto violations = take_violations();
  if (!violations.empty()) throw Violation{"the verbs double: " + violations.front()};
}

std::vector<std::string> RdmaNetwork::take_violations() {
  auto violations = fabric_.take_violations();
  for (const std::string& excused : excused_violations) {
    std::erase_if(violations, [&](const std::string& each) { return each.starts_with(excused); });
  }
  return violations;
}

void RdmaNetwork::wake_sleepers() {
  std::erase_if(sleepers_, [](const auto& sleeper) { return sleeper.expired(); });
  std::vector<pollfd> watched;
  std::vector<Sleeper*> owners;
  for (const auto& weak : sleepers_) {
    const auto sleeper = weak.lock();
    for (const int fd : sleeper->descriptors()) {
      if (fd < 0) continue;
      watched.push_back({fd, POLLIN, 0});
      owners.push_back(sleeper.get());
    }
  }
  if (watched.empty() || ::poll(watched.data(), watched.size(), 0) <= 0) return;
  for (std::size_t i = 0; i < watched.size(); ++i) {
    if (watched[i].revents != 0) owners[i]->wake();
  }
}

void RdmaNetwork::verify() {
  for (const auto& problems : {take_violations(), fabric_.live_objects()}) {
    if (problems.empty()) continue;
    throw Violation{fmt::format("the verbs double, at the end: {}", fmt::join(problems, "; "))};
  }
}

}  // namespace ulnet::sim
