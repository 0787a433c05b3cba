#include "lnet/node/interfaces.hpp"

#include <climits>

#include <ulnet/lnd/missing_driver.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::core {
namespace {

void set_credit_limits(LocalNi& local, const lnd::Tunables& tunables) {
  const auto limit = [&](std::string_view name) {
    const auto number = static_cast<int>(tunables.number(name));
    return number == 0 ? INT_MAX : number;
  };
  const int credits = limit("credits");
  const int peer_credits = std::min(limit("peer_credits"), credits);
  local.peer_credits.set(peer_credits);
  local.router_credits.set(tunables.flag("peer_buffer_credits") ? limit("peer_buffer_credits")
                                                                : peer_credits);
  // Never so few that one stalled peer could hold all of a worker's.
  const auto at_least = static_cast<int>(std::min<std::int64_t>(credits, 8LL * peer_credits));
  local.credits_per_worker.set(std::max(credits / static_cast<int>(local.ports.size()), at_least));
  local.drops_for_dead_peers.set(tunables.flag("peer_timeout"));
}

// What a driver's interface asks of its node.
class NiHost final : public lnd::InterfaceHost {
 public:
  NiHost(Network& network, Recovery& recovery, LocalNi& local)
      : network_(network), recovery_(recovery), local_(local) {}

  unsigned worker_count() const override { return network_.runtime.options.workers; }
  unsigned worker_of(const ProcessId& peer) const override { return local_.worker_of(peer); }
  void wake(unsigned worker) override { network_.runtime.loops[worker]->wake(); }
  void log(LogLevel level, std::string_view text) override { network_.runtime.log(level, text); }
  void link_changed(bool up) override {
    const std::lock_guard lock{network_.mutex};
    recovery_.link_changed(local_, up);
  }

 private:
  Network& network_;
  Recovery& recovery_;
  LocalNi& local_;
};

}  // namespace

std::shared_ptr<lnd::Driver> Interfaces::driver_for(NetType type) const {
  if (type == NetType::lo) return loopback_;
  for (const auto& driver : network_.runtime.options.drivers) {
    if (driver->net_type() == type) return driver;
  }
  return nullptr;
}

LocalNi& Interfaces::record_for(const Nid& nid) {
  for (const auto& record : network_.interface_records) {
    if (record->nid == nid) return *record;
  }
  auto record = std::make_unique<LocalNi>(network_.runtime, nid);
  record->host = std::make_shared<NiHost>(network_, recovery_, *record);
  return *network_.interface_records.emplace_back(std::move(record));
}

Result<void> Interfaces::add(const InterfaceConfig& config) {
  const Nid& nid = config.nid;
  if (nid.is_any()) return fail(Errc::invalid_argument, "an interface needs a NID");
  const auto driver = driver_for(nid.net().type);
  if (!driver) {
    return fail(Errc::not_supported, "cannot add {}: this node has no driver for {}{}", nid,
                Net{nid.net().type, 0}, lnd::missing_driver_advice(nid.net().type));
  }
  auto tunables = lnd::Tunables::resolve(lnd::tunables_of(*driver), config.tunables);
  if (!tunables) return fail(tunables.code(), "cannot add {}: {}", nid, tunables.error().message());

  const std::lock_guard one_at_a_time{mutex_};
  std::unique_lock lock{network_.mutex};
  if (network_.runtime.is_stopping()) return Errc::shut_down;
  if (network_.interfaces.size() >= network_.settings.max_interfaces) {
    return fail(Errc::limit_reached, "cannot add {}: max_interfaces is {}", nid,
                network_.settings.max_interfaces);
  }
  LocalNi& local = record_for(nid);
  if (local.driver) return fail(Errc::exists, "the interface {} exists", nid);
  local.link_up.set(true);
  network_.interfaces.reserve(network_.interfaces.size() + 1);
  lock.unlock();

  InterfaceConfig kept_config = config;
  auto opened = driver->open({nid, config.device, *tunables, *local.host});
  if (!opened) return opened.error();
  local.carries_device_memory.set((*opened)->carries_device_memory());
  local.fills_sinks_directly.set((*opened)->fills_sinks_directly());
  local.is_protected.set((*opened)->is_protected());
  local.numa_node.set((*opened)->numa_node());
  set_credit_limits(local, *tunables);
  if (auto connected = memory_.connect(**opened); !connected) return connected;

  // Nothing fails from here on.
  {
    const std::scoped_lock both{local.driver_mutex, network_.mutex};
    local.driver = std::move(*opened);
  }
  lock.lock();
  local.active = true;
  local.added_in.set(network_.generation());
  local.listens = local.driver->listens();
  local.config = std::move(kept_config);
  local.tunables = std::move(*tunables);
  local.health.set(HealthValue::best);
  local.unhealthy = false;
  local.last_pinged = network_.runtime.now();
  recovery_.retry_links(local);
  auto& interfaces = network_.interfaces;
  const auto last_of_net = std::find_if(interfaces.rbegin(), interfaces.rend(),
                                        [&](auto* other) { return other->nid.net() == nid.net(); });
  interfaces.insert(last_of_net == interfaces.rend() ? interfaces.end() : last_of_net.base(),
                    &local);
  network_.routes.remove_to(nid.net());
  network_.review_protection(nid.net());
  if (local.is_protected.get()) {
    for (const auto& route : with_reserve([&] { return network_.routes.states(); })) {
      if (route.gateway.net() == nid.net()) network_.review_protection(route.net);
    }
  }
  network_.publish();
  announcer_.note_added_interface();
  announcer_.review();
  return {};
}

Result<LocalNi*> Interfaces::withdraw(const Nid& nid) {
  const std::lock_guard lock{network_.mutex};
  LocalNi* local = network_.find_interface(nid);
  if (local == nullptr) return fail(Errc::not_found, "there is no interface {}", nid);
  local->active = false;
  local->removed_in.set(network_.generation());
  std::erase(network_.interfaces, local);
  if (!network_.is_local(nid.net()))
    with_reserve([&] { network_.routes.remove_through(nid.net()); });
  network_.publish();
  announcer_.review();
  return local;
}

void Interfaces::close_driver(LocalNi& local) {
  const std::lock_guard one_at_a_time{mutex_};
  std::unique_ptr<lnd::Interface> driver;
  {
    const std::scoped_lock both{local.driver_mutex, network_.mutex};
    local.active = false;
    driver = std::move(local.driver);
  }
  if (driver) memory_.disconnect(*driver);
}

}  // namespace ulnet::core
