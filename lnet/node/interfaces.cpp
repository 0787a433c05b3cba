// Adds and removes a node's interfaces while it runs.
#include <climits>

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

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
  local.credits_per_worker.set(
      std::max(credits / static_cast<int>(local.worker_count()), at_least));
  local.drops_for_dead_peers.set(tunables.flag("peer_timeout"));
}

LocalNi& record_for(Node& node, const Nid& nid) {
  auto& records = node.network.interface_records;
  for (const auto& record : records) {
    if (record->nid == nid) return *record;
  }
  return *records.emplace_back(std::make_unique<LocalNi>(node, nid));
}

}  // namespace

LocalNi::LocalNi(Node& node, const Nid& nid)
    : node(node), nid(nid), addressee_tag(wire::addressee_tag(nid)) {
  for (const auto& worker : node.workers) ports.push_back(std::make_unique<Port>(*worker, *this));
}

LocalNi::~LocalNi() = default;

unsigned LocalNi::worker_count() const { return node.options.workers; }

unsigned LocalNi::worker_of(const ProcessId& peer) const {
  return static_cast<unsigned>(peer.hash() % node.options.workers);
}

void LocalNi::wake(unsigned worker) { node.workers[worker]->wake(); }

void LocalNi::link_changed(bool up) {
  const std::lock_guard lock{node.network.mutex};
  node.recovery.link_changed(*this, up);
}

void LocalNi::log(LogLevel level, std::string_view text) { node.log(level, text); }

Result<void> Node::add_interface(const InterfaceConfig& config) {
  const Nid& nid = config.nid;
  if (nid.is_any()) return fail(Errc::invalid_argument, "an interface needs a NID");
  const auto driver = driver_for(nid.net().type);
  if (!driver) {
    return fail(Errc::not_supported, "cannot add {}: this node has no driver for {}", nid,
                Net{nid.net().type, 0});
  }
  auto tunables = lnd::Tunables::resolve(lnd::tunables_of(*driver), config.tunables);
  if (!tunables) return fail(tunables.code(), "cannot add {}: {}", nid, tunables.error().message());

  const std::lock_guard one_at_a_time{interfaces_mutex_};
  std::unique_lock lock{network.mutex};
  if (is_stopping()) return Errc::shut_down;
  if (network.interfaces.size() >= network.settings.max_interfaces) {
    return fail(Errc::limit_reached, "cannot add {}: max_interfaces is {}", nid,
                network.settings.max_interfaces);
  }
  LocalNi& local = record_for(*this, nid);
  if (local.driver) return fail(Errc::exists, "the interface {} exists", nid);
  local.link_up.set(true);
  network.interfaces.reserve(network.interfaces.size() + 1);
  lock.unlock();

  InterfaceConfig kept_config = config;
  auto opened = driver->open({nid, config.device, *tunables, local});
  if (!opened) return opened.error();
  local.carries_device_memory.set((*opened)->carries_device_memory());
  local.is_protected.set((*opened)->is_protected());
  local.numa_node.set((*opened)->numa_node());
  set_credit_limits(local, *tunables);
  if (auto connected = memory.connect(**opened); !connected) return connected;

  // Nothing fails from here on.
  {
    const std::scoped_lock both{local.driver_mutex, network.mutex};
    local.driver = std::move(*opened);
  }
  lock.lock();
  local.active = true;
  local.listens = local.driver->listens();
  local.config = std::move(kept_config);
  local.tunables = std::move(*tunables);
  local.health.set(HealthValue::best);
  local.unhealthy = false;
  local.last_pinged = now();
  recovery.retry_links(local);
  auto& interfaces = network.interfaces;
  const auto last_of_net = std::find_if(interfaces.rbegin(), interfaces.rend(),
                                        [&](auto* other) { return other->nid.net() == nid.net(); });
  interfaces.insert(last_of_net == interfaces.rend() ? interfaces.end() : last_of_net.base(),
                    &local);
  network.routes.remove_to(nid.net());
  network.review_protection(nid.net());
  if (local.is_protected.get()) {
    for (const auto& route : with_reserve([&] { return network.routes.states(); })) {
      if (route.gateway.net() == nid.net()) network.review_protection(route.net);
    }
  }
  network.publish();
  announcer.note_added_interface();
  announcer.review();
  return {};
}

Result<void> Node::remove_interface(const Nid& nid) {
  if (nid == Nid::loopback()) return fail(Errc::not_permitted, "0@lo cannot be removed");
  if (auto may = check_may_block("removing an interface"); !may) return may;
  LocalNi* local = nullptr;
  {
    const std::lock_guard lock{network.mutex};
    local = network.find_interface(nid);
    if (local == nullptr) return fail(Errc::not_found, "there is no interface {}", nid);
    local->active = false;
    std::erase(network.interfaces, local);
    if (!network.is_local(nid.net()))
      with_reserve([&] { network.routes.remove_through(nid.net()); });
    network.publish();
    announcer.review();
  }
  if (!block_until([&] { return local->open_ports == 0; }, Duration::max())) return Errc::shut_down;
  const std::lock_guard one_at_a_time{interfaces_mutex_};
  close_driver(*local);
  return {};
}

void Node::close_driver(LocalNi& local) {
  std::unique_ptr<lnd::Interface> driver;
  {
    const std::scoped_lock both{local.driver_mutex, network.mutex};
    local.active = false;
    driver = std::move(local.driver);
  }
  if (driver) memory.disconnect(*driver);
}

}  // namespace ulnet::core
