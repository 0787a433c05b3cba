// The driver of `shm` nets.
#include <ulnet/shm.hpp>

#include <ulnet/support/format.hpp>

#include "lnd_shm/endpoint.hpp"
#include "lnd_shm/examine.hpp"

namespace ulnet::shm {
namespace {

class MemoryInterface final : public lnd::Interface {
 public:
  MemoryInterface(const lnd::InterfaceSetup& setup, const Settings& settings, UniqueFd listener)
      : site_(setup.nid, settings, setup.host, std::move(listener)) {}

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    return Endpoint::open(site_, worker, host);
  }

  void report(InterfaceStatistics& statistics) const override {
    for (const auto& each : site_.link_counters) each.add_to(statistics.counters);
    for (const auto& each : site_.net_counters) each.add_to(statistics.counters);
    statistics.properties["one_copy"] = one_copy_state(site_.settings.one_copy);
  }

 private:
  Site site_;
};

class MemoryDriver final : public lnd::Driver {
 public:
  NetType net_type() const override { return NetType::shm; }
  std::span<const lnd::Tunable> tunables() const override { return declared_tunables(); }

  Result<void> check(const Nid& /*nid*/, const lnd::Tunables& tunables) const override {
    const auto settings = Settings::from(tunables);
    return settings ? Result<>{} : settings.error();
  }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    const auto settings = Settings::from(setup.tunables);
    if (!settings) return settings.error();
    auto listener = listen_as(to_string(setup.nid));
    if (listener) return std::make_unique<MemoryInterface>(setup, *settings, *std::move(listener));
    if (listener.code() != Errc::address_in_use) {
      return fail(listener.code(), "cannot listen as {}: {}", setup.nid,
                  listener.error().message());
    }
    return fail(Errc::exists,
                "cannot listen as {}: another node in this network namespace has that NID",
                setup.nid);
  }

  std::vector<lnd::Finding> examine(const InterfaceStatistics& reported) const override {
    return {examine_bulk(reported.properties.at("one_copy"),
                         reported.counters.at("one_copy_refusals"))};
  }

  std::vector<lnd::Finding> examine_peer(const Nid& /*nid*/, const lnd::Tunables& tunables,
                                         const lnd::SilentPeer& peer) const override {
    const auto settings = Settings::from(tunables);
    return settings ? examine_listener(*settings, peer) : std::vector<lnd::Finding>{};
  }
};

}  // namespace
}  // namespace ulnet::shm

std::shared_ptr<ulnet::lnd::Driver> ulnet::shm_driver() {
  return std::make_shared<shm::MemoryDriver>();
}
