// Puts the endpoints, the engines and the control thread together.
#include <ulnet/driver.hpp>

#include <ulnet/support/format.hpp>

#include "lnd_tcp/system/control_thread.hpp"
#include "lnd_tcp/system/engines.hpp"
#include "lnd_tcp/system/socket.hpp"
#include "lnd_tcp/tls/engine.hpp"

namespace ulnet::tcp {
namespace {

class WorkerConnector final : public Connector {
 public:
  WorkerConnector(ControlThread& control, Site& site, unsigned worker)
      : control_(control), site_(site), mailbox_(site.mailboxes[worker]), worker_(worker) {}

  void dial(std::uint64_t dial, const ProcessId& peer, const Hello& offer) override {
    control_.dial(site_, worker_, dial, peer, offer);
  }
  void cancel(std::uint64_t dial) override { control_.cancel(site_, worker_, dial); }
  bool has_events() const override { return mailbox_.has_events(); }
  std::vector<Event> take_events() override { return mailbox_.take_events(); }

 private:
  ControlThread& control_;
  Site& site_;
  Mailbox& mailbox_;
  unsigned worker_;
};

DeviceBinding device_binding(const lnd::Tunables& tunables) {
  if (tunables.text("bind_device") == "auto") return DeviceBinding::automatic;
  return tunables.flag("bind_device") ? DeviceBinding::always : DeviceBinding::never;
}

// It must differ between runs, as the time of day does.
std::uint64_t new_incarnation() {
  return Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
}

// Written inside the site's braces, g++ 12 destroys the settings twice if a later member throws.
Local local_of(const lnd::InterfaceSetup& setup, const Settings& settings) {
  return {setup.nid, new_incarnation(), settings, {1}, setup.host};
}

class SocketInterface final : public lnd::Interface {
 public:
  SocketInterface(std::shared_ptr<ControlThread> control, const lnd::InterfaceSetup& setup,
                  const Settings& settings, const Device& device,
                  std::unique_ptr<TlsCredentials> tls)
      : control_(std::move(control)),
        site_{local_of(setup, settings),
              device,
              device_binding(setup.tunables),
              std::move(tls),
              {},
              std::deque<Mailbox>(setup.host.worker_count())},
        counters_(setup.host.worker_count()),
        source_checks_(setup.host.worker_count()) {
    for (unsigned worker = 0; worker < setup.host.worker_count(); ++worker) {
      connectors_.emplace_back(*control_, site_, worker);
    }
    retune(setup.tunables);
  }
  ~SocketInterface() override { control_->detach(site_); }

  Result<void> start(const std::string& engine) {
    auto congestion = try_settings(site_.local.settings, site_.local.nid.is_large());
    if (!congestion) return congestion.error();
    congestion_ = *congestion;
    if (auto chosen = choose_engine(engine); !chosen) return chosen;
    return control_->attach(site_);
  }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    WorkerCounters& counters = counters_[worker];
    auto engine = uring_ ? make_uring_engine(counters) : make_epoll_engine(counters);
    if (!engine) return engine.error();
    if (site_.tls) *engine = make_tls_engine(std::move(*engine), site_.local);
    lnd::Host& checked = site_.tls ? source_checks_[worker].emplace(host, site_.local) : host;
    return std::make_unique<Endpoint>(site_.local, checked, std::move(*engine), connectors_[worker],
                                      counters);
  }

  bool listens() const override { return site_.local.settings.accept != AcceptPolicy::none; }
  bool is_protected() const override { return site_.tls != nullptr; }
  int numa_node() const override { return site_.device.numa_node; }

  void retune(const lnd::Tunables& tunables) override {
    const auto given = static_cast<unsigned>(tunables.number("conns_per_peer"));
    site_.local.bulk_connections =
        given != 0 ? given : connections_for_speed(site_.device.megabits_per_s);
  }

  void report(InterfaceStatistics& statistics) const override {
    for (const auto& each : counters_) each.add_to(statistics.counters);
    statistics.counters["handshakes_failed"] = site_.handshakes_failed.get();
    auto& properties = statistics.properties;
    properties["engine"] = uring_ ? "uring" : "epoll";
    if (!engine_note_.empty()) properties["engine_note"] = engine_note_;
    properties["congestion"] = congestion_;
    properties["device"] = site_.device.name;
    properties["conns_per_peer"] = std::to_string(site_.local.bulk_connections);
    if (!site_.tls) return;
    properties["tls_expires"] = site_.tls->expiry();
    if (auto problem = site_.tls->problem(); !problem.empty())
      properties["tls_problem"] = std::move(problem);
    statistics.counters["tls_sessions"] = site_.tls_sessions.get();
    statistics.counters["tls_kernel_sessions"] = site_.tls_kernel_sessions.get();
  }

 private:
  Result<void> choose_engine(const std::string& wanted) {
    if (wanted == "epoll") return {};
    Error why_not;
    // A ring that is destroyed interrupts the thread that made it, so that is not the caller's.
    control_->run([&] {
      WorkerCounters unused;
      why_not = make_uring_engine(unused).error();
    });
    if (why_not.code == Errc::ok) {
      // `auto` is the one that measures better, and that is epoll: see docs/tcp.md.
      uring_ = wanted == "uring";
      return {};
    }
    if (wanted == "uring") {
      return fail(why_not.code, "{}; engine=epoll works without it", why_not.message());
    }
    engine_note_ = why_not.message();
    site_.local.node.log(LogLevel::info,
                         fmt::format("{} runs on epoll: {}", site_.local.nid, engine_note_));
    return {};
  }

  std::shared_ptr<ControlThread> control_;
  Site site_;
  std::deque<WorkerConnector> connectors_;
  std::vector<WorkerCounters> counters_;
  std::vector<std::optional<SourceCheck>> source_checks_;
  bool uring_ = false;
  std::string engine_note_, congestion_;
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
    if (auto started = interface->start(setup.tunables.text("engine")); !started) {
      return started.error();
    }
    return interface;
  }

 private:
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
