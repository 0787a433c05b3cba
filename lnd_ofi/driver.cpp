// The driver for `ofi` nets, over libfabric's reliable datagram endpoints.
#include <ulnet/lnd/module.hpp>
#include <ulnet/support/format.hpp>

#include "lnd_ofi/control/acceptor.hpp"
#include "lnd_ofi/data/endpoint.hpp"
#include "lnd_ofi/doctor.hpp"
#include "lnd_ofi/fabric/environment.hpp"
#include "lnd_ofi/fabric/handles.hpp"

namespace ulnet::ofi {
namespace {

std::string mode_names(const Provider& provider) {
  std::vector<const char*> names;
  for (const auto& [mode, name] : {std::pair{FI_MR_LOCAL, "local"},
                                   {FI_MR_VIRT_ADDR, "virt_addr"},
                                   {FI_MR_ALLOCATED, "allocated"},
                                   {FI_MR_PROV_KEY, "prov_key"},
                                   {FI_MR_ENDPOINT, "endpoint"}}) {
    if (provider.has_mode(mode)) names.push_back(name);
  }
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ","));
}

class OfiInterface final : public lnd::Interface {
 public:
  OfiInterface(Settings settings, Provider provider, lnd::InterfaceHost& host)
      : site_(std::move(settings), std::move(provider), host) {}

  Result<void> start() { return listens() ? acceptor_.start() : Result<void>{}; }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    return open_fabric_endpoint(site_, worker, host);
  }

  Result<void> add_region(const lnd::Region& region) override {
    if (region.dmabuf_fd < 0) site_.regions.add(region);
    return {};
  }

  void remove_region(const lnd::Region& region) override {
    site_.regions.remove(region);
    if (!site_.provider.has_mode(FI_MR_LOCAL)) return;
    // Each worker unpins the region in its next turn.
    for (unsigned worker = 0; worker < site_.workers.size(); ++worker) site_.node.wake(worker);
  }

  bool listens() const override { return site_.settings.listens; }

  void report(InterfaceStatistics& statistics) const override {
    acceptor_.tally().add_to(statistics.counters);
    bool is_open = true;
    for (const auto& worker : site_.workers) {
      worker.tally.add_to(statistics.counters);
      is_open &= worker.has_fabric;
    }
    const Provider& provider = site_.provider;
    const fi_domain_attr& domain = *provider.info->domain_attr;
    statistics.properties.insert(
        {{"provider", provider.name},
         {"domain", domain.name},
         {"libfabric", fmt::format("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()))},
         {"mr_mode", mode_names(provider)},
         {"progress", domain.data_progress == FI_PROGRESS_AUTO ? "auto" : "manual"},
         {"bulk", provider.can_read ? "rma" : "frames"},
         {"frame_bytes", std::to_string(provider.frame_bytes)},
         {"registration_cache", has_cache_ ? "on" : "off"},
         {"fabric", is_open ? "open" : "closed"}});
  }

 private:
  Site site_;
  const bool has_cache_ = is_registration_cache_on();
  Acceptor acceptor_{site_};
};

class OfiDriver final : public lnd::Driver {
 public:
  OfiDriver() { prepare_environment(); }

  NetType net_type() const override { return NetType::ofi; }
  std::span<const lnd::Tunable> tunables() const override { return declared_tunables(); }

  Result<void> check(const Nid& nid, const lnd::Tunables& tunables) const override {
    const auto settings = Settings::from(nid, tunables);
    if (!settings) return settings.error();
    return Provider::choose(*settings).error();
  }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    auto settings = Settings::from(setup.nid, setup.tunables);
    if (!settings) return settings.error();
    auto provider = Provider::choose(*settings);
    if (!provider) return provider.error();
    // The workers open theirs later, when a failure could only be logged.
    if (const auto trial = Handles::open(*provider); !trial) return trial.error();
    auto interface =
        std::make_unique<OfiInterface>(*std::move(settings), *std::move(provider), setup.host);
    if (const auto started = interface->start(); !started) return started.error();
    return interface;
  }

  std::vector<lnd::Finding> examine(const InterfaceStatistics& reported) const override {
    return examine_interface(reported);
  }

  std::vector<lnd::Finding> examine_peer(const Nid& nid, const lnd::Tunables& tunables,
                                         const lnd::SilentPeer& peer) const override {
    const auto settings = Settings::from(nid, tunables);
    return settings ? examine_silent_peer(*settings, peer) : std::vector<lnd::Finding>{};
  }
};

}  // namespace
}  // namespace ulnet::ofi

ULNET_DRIVER_MODULE(std::make_unique<ulnet::ofi::OfiDriver>())
