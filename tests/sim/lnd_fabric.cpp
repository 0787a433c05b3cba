// Presents the simulated wires as a driver, and as a fabric.
#include "tests/sim/lnd_wires.hpp"

namespace ulnet::sim {
namespace {

class SimEndpoint final : public lnd::Endpoint {
 public:
  explicit SimEndpoint(SimPort& port) : port_(port) {}

  void send(lnd::Send& send) override { port_.send(send); }
  lnd::Channel* channel_to(const ProcessId& peer) override { return port_.channel_to(peer.nid); }
  void flush(TimePoint /*now*/) override {}
  bool poll(TimePoint /*now*/) override { return port_.poll(); }
  void resume(lnd::Receive& receive) override { port_.resume(receive); }
  void abort(lnd::Send& send, bool expired) override { port_.abort(send, expired); }
  void abort_receive(lnd::Receive& receive) override { port_.abort_receive(receive); }
  void probe(const ProcessId& peer) override { port_.probe(peer.nid); }
  void disconnect(const ProcessId& peer) override {
    port_.lose(peer.nid, Errc::timed_out, lnd::Health::network_timeout);
  }
  lnd::Wait prepare_wait(TimePoint /*now*/) override { return {.busy = port_.has_work()}; }
  int wait_fd() const override { return -1; }
  void close() override { port_.close(); }

 private:
  SimPort& port_;
};

class SimDriver final : public lnd::Driver {
 public:
  SimDriver(Wires& wires, NetType type) : wires_(wires), type_(type) {}

  NetType net_type() const override { return type_; }
  std::span<const lnd::Tunable> tunables() const override { return {}; }
  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    return std::make_unique<SimInterface>(wires_, setup);
  }

 private:
  Wires& wires_;
  NetType type_;
};

class LndFabric final : public Fabric {
 public:
  explicit LndFabric(World& world) : wires_{world} {}

  std::vector<std::shared_ptr<lnd::Driver>> drivers(std::function<void()> /*wake*/) override {
    return drivers_;
  }

  void set_cable(const Nid& nid, Cable cable) override {
    wires_.cables.states[nid] = cable;
    for (auto [each, last] = wires_.interfaces.equal_range(nid); each != last; ++each) {
      each->second->node.link_changed(cable != Cable::unplugged);
    }
  }

  void set_partition(const Nid& a, const Nid& b, bool parted) override {
    wires_.cables.set_partition(a, b, parted);
  }

  void reset(const Nid& nid) override {
    if (auto* interface = wires_.owner_of(nid)) {
      for (const auto& port : interface->ports) port->reset_all();
    }
  }

  bool can_shape(Net /*net*/) const override { return true; }
  void set_speed(const Nid& nid, std::size_t bytes_per_s) override {
    wires_.cables.set_speed(nid, bytes_per_s);
  }
  void contest(const Nid& nid) override { wires_.cables.contest(nid); }

  void set_user_pid(const Nid& nid, std::uint32_t pid) override { wires_.user_pids[nid] = pid; }
  void set_numa_node(const Nid& nid, int node) override { wires_.numa_nodes[nid] = node; }

  void verify() override {
    if (!wires_.interfaces.empty()) throw Violation{"an interface has outlived its node"};
  }

 private:
  Wires wires_;
  std::vector<std::shared_ptr<lnd::Driver>> drivers_{
      std::make_shared<SimDriver>(wires_, NetType::tcp),
      std::make_shared<SimDriver>(wires_, NetType::o2ib)};
};

}  // namespace

SimInterface::SimInterface(Wires& wires, const lnd::InterfaceSetup& setup)
    : wires(wires), nid(setup.nid), node(setup.host) {
  for (unsigned i = 0; i < node.worker_count(); ++i) {
    ports.push_back(std::make_unique<SimPort>(wires, nid, node, i));
  }
  wires.interfaces.emplace(nid, this);
  wires.cables.claim(nid, &node);
  node.link_changed(wires.cables.of(nid) != Cable::unplugged);
}

SimInterface::~SimInterface() {
  for (const auto& port : ports) port->close();  // One that was never opened may have accepted.
  const auto [first, last] = wires.interfaces.equal_range(nid);
  wires.interfaces.erase(
      std::find_if(first, last, [this](const auto& entry) { return entry.second == this; }));
  wires.cables.release(nid, &node);
}

Result<std::unique_ptr<lnd::Endpoint>> SimInterface::open_endpoint(unsigned worker,
                                                                   lnd::Host& host) {
  ports[worker]->open(host);
  return std::make_unique<SimEndpoint>(*ports[worker]);
}

std::unique_ptr<Fabric> make_lnd_fabric(World& world) { return std::make_unique<LndFabric>(world); }

}  // namespace ulnet::sim
