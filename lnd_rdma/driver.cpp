#include "lnd_rdma/driver.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <thread>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/connect/connector.hpp"
#include "lnd_rdma/data/endpoint.hpp"

namespace ulnet::rdma {
namespace {

class RdmaInterface final : public lnd::Interface {
 public:
  RdmaInterface(const lnd::InterfaceSetup& setup, const Settings& settings)
      : shared_(setup, settings) {}

  ~RdmaInterface() override {
    if (!thread_.joinable()) return;
    stopping_ = true;
    shared_.wake_connector();
    thread_.join();
  }

  Result<void> start() {
    if (!shared_.connector_wakeup) return fail_errno(errno, "cannot make an eventfd");
    auto connector = Connector::open(shared_, new_incarnation());
    if (!connector) return connector.error();
    connector_ = std::move(*connector);
    try {
      thread_ = lnd::start_control_thread("ulnet-rdma-cm", [this] { run_connector(); });
    } catch (const std::system_error& error) {
      return fail_errno(error.code().value(), "cannot start the RDMA connection thread");
    }
    return {};
  }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    return RdmaEndpoint::open(shared_, worker, host);
  }

  Result<void> add_region(const lnd::Region& region) override {
    return shared_.device.add_region(region);
  }
  void remove_region(const lnd::Region& region) override { shared_.device.remove_region(region); }
  bool fills_sinks_directly() const override { return true; }
  bool listens() const override { return shared_.settings.listen; }
  bool carries_device_memory() const override { return shared_.device.capabilities().dmabuf; }
  int numa_node() const override { return shared_.device.capabilities().numa_node; }
  void retune(const lnd::Tunables& tunables) override {
    shared_.live.update(tunables);
    for (unsigned worker = 0; worker < shared_.workers.size(); ++worker) {
      shared_.tell(worker, notice::Retuned{});
    }
  }

  void report(InterfaceStatistics& statistics) const override {
    shared_.connector_tally.add_to(statistics.counters);
    for (const auto& worker : shared_.workers) worker.tally.add_to(statistics.counters);

    const LiveSettings& live = shared_.live;
    const Capabilities can = shared_.device.capabilities();
    const auto on_above_one = [](unsigned batch) { return batch > 1 ? "on" : "off"; };
    Properties& properties = statistics.properties;
    properties.merge(shared_.device.properties());
    properties["link"] = shared_.link_up ? "up" : "down";
    properties["inline_threshold"] =
        std::to_string(std::min(can.max_inline, live.inline_threshold_or(can.inline_threshold)));
    properties["selective_signalling"] = on_above_one(live.signal_interval.get());
    properties["doorbell_batching"] = on_above_one(live.doorbell_batch.get());
    properties["poll_batching"] = on_above_one(live.poll_batch.get());
  }

 private:
  // Peers only compare incarnations, so a finer clock than the kernel's does no harm. A caller may
  // be known by nothing else, and so the other processes on its address must not guess it.
  std::uint64_t new_incarnation() const {
    if (shared_.settings.listen) return std::chrono::system_clock::now().time_since_epoch().count();
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>{1}(source);
  }

  void run_connector() {
    for (;;) {
      const TimePoint now = TimePoint::clock::now();
      const TimePoint deadline = connector_->step(now);
      if (stopping_) return;  // After the step, which may have taken the wake-up.
      const auto fds = connector_->wait_fds();
      pollfd watched[] = {{fds[0], POLLIN, 0}, {fds[1], POLLIN, 0}, {fds[2], POLLIN, 0}};
      const auto wait = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
      ::poll(watched, std::size(watched),
             deadline == TimePoint::max() ? -1 : static_cast<int>(wait.count()));
    }
  }

  Shared shared_;
  std::unique_ptr<Connector> connector_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

lnd::Finding examine_memlock() {
  constexpr std::uint64_t least_locked_bytes = 64 << 20;
  const auto limit = locked_memory_limit_bytes();
  if (!limit || *limit >= least_locked_bytes) {
    return {"memlock", Errc::ok, "RDMA may pin enough memory"};
  }
  return {"memlock", Errc::no_memory,
          fmt::format("the memlock limit is {} KiB, too little for RDMA; raise it "
                      "(LimitMEMLOCK=infinity, or ulimit -l) or grant CAP_IPC_LOCK",
                      *limit >> 10)};
}

lnd::Finding examine_dc(const std::string& state, const Counters& counters) {
  if (state != "on") {
    return {"dc", Errc::not_supported,
            fmt::format("dc=1 is set, but DC is {}; each peer has a queue pair of its own", state)};
  }
  return {"dc", Errc::ok,
          fmt::format("{} of {} connections so far have used DC, which has never run on hardware",
                      counters.at("dc_connections"),
                      counters.at("connections_dialled") + counters.at("connections_accepted"))};
}

class RdmaDriver final : public lnd::Driver {
 public:
  NetType net_type() const override { return NetType::o2ib; }
  std::span<const lnd::Tunable> tunables() const override { return declared_tunables(); }

  std::span<const lnd::LnetctlKey> lnetctl_keys() const override {
    static constexpr lnd::LnetctlKey keys[] = {{"peercredits_hiw", 0},
                                               {"map_on_demand", 1},
                                               {"concurrent_sends", 0},
                                               {"fmr_pool_size", 512},
                                               {"fmr_flush_trigger", 384},
                                               {"fmr_cache", 1},
                                               {"ntx", 512},
                                               {"conns_per_peer", 1},
                                               {"timeout", 50},
                                               {"tos", -1}};
    return keys;
  }

  std::vector<lnd::Finding> examine(const InterfaceStatistics& reported) const override {
    std::vector<lnd::Finding> findings{examine_memlock()};
    const auto dc = reported.properties.find("dc");
    if (findings.back().status == Errc::ok && dc != reported.properties.end() &&
        dc->second != "off") {
      findings.push_back(examine_dc(dc->second, reported.counters));
    }
    return findings;
  }

  Result<void> check(const Nid& nid, const lnd::Tunables& tunables) const override {
    const auto settings = Settings::from(tunables, nid, 1);
    return settings ? find_device(nid, settings->address) : settings.error();
  }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    const auto settings = Settings::from(setup.tunables, setup.nid, setup.host.worker_count());
    if (!settings) return settings.error();
    auto interface = std::make_unique<RdmaInterface>(setup, *settings);
    if (auto started = interface->start(); !started) return started.error();
    return interface;
  }
};

}  // namespace

std::unique_ptr<lnd::Driver> make_driver() { return std::make_unique<RdmaDriver>(); }

}  // namespace ulnet::rdma
