// Puts the endpoints, the engines and the control thread together.
#include <ulnet/driver.hpp>

#include <fmt/chrono.h>

#include "lnd_shm/examine.hpp"
#include "lnd_tcp/endpoint/endpoint.hpp"
#include "lnd_tcp/system/control_thread.hpp"
#include "lnd_tcp/system/examine.hpp"
#include "lnd_tcp/tls/engine.hpp"

namespace ulnet::tcp {
namespace {

// By default, one peer's bulk is spread over at most so many workers.
constexpr unsigned max_workers_for_a_peer = 8;
constexpr lnd::LnetctlKey socklnd_keys[] = {{"conns_per_peer", 1}, {"timeout", 50}, {"tos", -1}};

// It must differ between runs, as the time of day does.
std::uint64_t new_incarnation() {
  return Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
}

class SocketInterface final : public lnd::Interface, private Connector {
 public:
  SocketInterface(std::shared_ptr<ControlThread> control, const lnd::InterfaceSetup& setup,
                  const Settings& settings, const Device& device,
                  std::unique_ptr<TlsCredentials> tls)
      : control_(std::move(control)),
        site_{Local{setup.nid, new_incarnation(), settings, setup.host}, device, std::move(tls)},
        uring_(setup.tunables.is("engine", "uring")) {  // Epoll measures better, so `auto` is that.
    retune(setup.tunables);
    if (site_.tls)
      site_.local.recipient.screen = std::bind_front(screen_source, std::cref(site_.local));
  }
  ~SocketInterface() override {
    control_->detach(site_);
    for (auto& mailbox : site_.local.events) {
      for (const Event& event : mailbox.take()) {
        if (event.stream >= 0) close_socket(event.stream, true);
      }
    }
  }

  Result<void> start() {
    const auto trial = open_socket(site_.local.nid, site_.local.settings);
    if (!trial) return trial.error();
    congestion_ = congestion_control(trial->get());
    Error no_ring;
    // A ring that is destroyed interrupts the thread that made it, so that is not the caller's.
    if (uring_)
      control_->run([&] { no_ring = make_uring_engine(site_.local.counters[0]).error(); });
    if (no_ring.code == Errc::ok) return control_->attach(site_);
    return fail(no_ring.code, "{}; engine=epoll works without it", no_ring.message());
  }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    WorkerCounters& counters = site_.local.counters[worker];
    auto engine = uring_ ? make_uring_engine(counters) : make_epoll_engine(counters);
    if (!engine) return engine.error();
    if (site_.tls) *engine = make_tls_engine(std::move(*engine), site_.local);
    return std::make_unique<Endpoint>(site_.local, worker, host, std::move(*engine),
                                      static_cast<Connector&>(*this));
  }

  bool listens() const override { return site_.local.settings.accept != AcceptPolicy::none; }
  NidHolder nid_holder() const override {
    if (!site_.goes_by_port) return NidHolder::this_node;
    return has_listener(site_.local.nid, site_.local.settings.accept_port)
               ? NidHolder::another_process
               : NidHolder::nobody;
  }
  bool is_protected() const override { return site_.tls != nullptr; }
  int numa_node() const override { return site_.device.numa_node; }

  void retune(const lnd::Tunables& tunables) override {
    Local& local = site_.local;
    const unsigned given = tunables.count("conns_per_peer");
    const unsigned workers =
        given != 0 ? 0 : std::min(local.node.worker_count(), max_workers_for_a_peer);
    local.bulk_connections =
        given != 0 ? given : connections_for_speed(site_.device.megabits_per_s);
    local.busy_bulk_connections = std::max<unsigned>(local.bulk_connections, workers);
  }

  void report(InterfaceStatistics& statistics) const override {
    for (const auto& each : site_.local.counters) each.add_to(statistics.counters);
    statistics.counters["handshakes_failed"] = site_.handshakes_failed.get();
    auto& properties = statistics.properties;
    properties["engine"] = uring_ ? "uring" : "epoll";
    properties["congestion"] = congestion_;
    properties["device"] = site_.device.name;
    properties["conns_per_peer"] = std::to_string(site_.local.busy_bulk_connections);
    report_shared_memory(statistics);
    if (!site_.tls) return;
    properties["tls_expires"] = site_.tls->expiry();
    if (auto problem = site_.tls->problem(); !problem.empty())
      properties["tls_problem"] = std::move(problem);
    statistics.counters["tls_sessions"] = site_.tls_sessions.get();
    statistics.counters["tls_kernel_sessions"] = site_.tls_kernel_sessions.get();
  }

 private:
  void report_shared_memory(InterfaceStatistics& statistics) const {
    Counters own;
    for (const auto& each : site_.local.shm_counters) each.add_to(own);
    for (const auto& [name, value] : own) statistics.counters["shm_" + name] = value;
    statistics.counters["payload_bytes_copied"] += own["payload_bytes_copied"];
    if (own["connections"] == 0) return;
    statistics.properties["one_copy"] = shm::one_copy_state(site_.local.settings.one_copy);
  }

  void dial(std::uint64_t dial, const ProcessId& peer, const Hello& offer) override {
    control_->dial(site_, dial, peer, offer);
  }
  void cancel(std::uint64_t dial) override { control_->cancel(site_, dial); }

  std::shared_ptr<ControlThread> control_;
  Site site_;
  bool uring_;
  std::string congestion_;
};

class SocketDriver final : public lnd::Driver {
 public:
  NetType net_type() const override { return NetType::tcp; }
  std::span<const lnd::Tunable> tunables() const override { return declared_tunables(); }

  Result<void> check(const Nid& nid, const lnd::Tunables& tunables) const override {
    const auto settings = Settings::from(tunables, nid);
    if (!settings) return settings.error();
    return settings->uses_tls() ? TlsCredentials::check(settings->tls, nid) : Result<>{};
  }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    const auto settings = Settings::from(setup.tunables, setup.nid);
    if (!settings) return settings.error();
    const auto device = Device::find(setup.nid, setup.device);
    if (!device) return device.error();
    auto tls = settings->uses_tls() ? TlsCredentials::load(settings->tls, setup.nid, setup.host)
                                    : std::unique_ptr<TlsCredentials>{};
    if (!tls) return tls.error();
    const auto control = control_thread();
    if (!control) return control.error();
    auto interface =
        std::make_unique<SocketInterface>(*control, setup, *settings, *device, *std::move(tls));
    if (auto started = interface->start(); !started) return started.error();
    return interface;
  }

  std::span<const lnd::LnetctlKey> lnetctl_keys() const override { return socklnd_keys; }

  std::vector<lnd::Finding> examine(const InterfaceStatistics& reported) const override {
    std::vector<lnd::Finding> findings = examine_certificate(reported);
    if (const auto state = reported.properties.find("one_copy");
        state != reported.properties.end()) {
      findings.push_back(
          shm::examine_bulk(state->second, reported.counters.at("shm_one_copy_refusals")));
    }
    return findings;
  }

  std::vector<lnd::Finding> examine_peer(const Nid& nid, const lnd::Tunables& tunables,
                                         const lnd::SilentPeer& peer) const override {
    auto settings = Settings::from(tunables, nid);
    if (!settings) return {};
    settings->privileged_ports = true;  // The peer's accept=secure may not be what is wrong.
    return examine_acceptor(nid, *settings, peer);
  }

  std::vector<lnd::Finding> examine_gateway(const Nid& nid, const lnd::Tunables& tunables,
                                            const Nid& gateway) const override {
    const auto settings = Settings::from(tunables, nid);
    if (!settings || tunables.text("tls_certificate") == "none" ||
        settings->tls.routers.contains(gateway)) {
      return {};
    }
    return {{"route", Errc::permission_denied,
             fmt::format("{} refuses all that gateway {} forwards; list the gateway in tls_routers",
                         nid, gateway)}};
  }

 private:
  static std::vector<lnd::Finding> examine_certificate(const InterfaceStatistics& reported) {
    const auto& [nid, counters, properties] = reported;
    if (!properties.contains("tls_expires")) return {};
    const std::string& end = properties.at("tls_expires");
    if (end <= fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))) {
      return {{"certificate", Errc::permission_denied,
               fmt::format("the certificate of {} expired at {}; replace its tls_certificate", nid,
                           end)}};
    }
    if (properties.contains("tls_problem")) {
      return {{"certificate", Errc::invalid_argument,
               fmt::format("{} keeps the certificate that it had: {}", nid,
                           properties.at("tls_problem"))}};
    }
    return {{"certificate", Errc::ok, fmt::format("that of {} lasts until {}", nid, end)}};
  }

  // It runs for as long as the driver has an interface.
  Result<std::shared_ptr<ControlThread>> control_thread() {
    const std::lock_guard lock{mutex_};
    if (auto running = control_.lock()) return running;
    auto started = ControlThread::start();
    if (started) control_ = *started;
    return started;
  }

  std::mutex mutex_;
  std::weak_ptr<ControlThread> control_;
};

}  // namespace
}  // namespace ulnet::tcp

std::shared_ptr<ulnet::lnd::Driver> ulnet::tcp_driver() {
  return std::make_shared<tcp::SocketDriver>();
}
