// The public face of a node.
#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"
#include "lnet/node/probes.hpp"

namespace ulnet {

Result<std::unique_ptr<Node>> Node::create(NodeOptions options) try {
  return core::Node::create(std::move(options), core::Environment::of_this_machine());
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Node::Node() = default;

Node::~Node() {
  if (!core_) return;
  // Its threads are not in this process, and its connections are still the parent's.
  is_inherited() ? static_cast<void>(core_.release()) : stop();
}

void Node::stop() { core_->stop(); }

Result<void> Node::add_interface(const InterfaceConfig& config) try {
  if (is_stopping()) return Errc::shut_down;
  return core_->interfaces.add(config);
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Result<void> Node::remove_interface(const Nid& nid) try {
  if (nid == Nid::loopback()) return fail(Errc::not_permitted, "0@lo cannot be removed");
  if (auto may = core_->check_may_block("removing an interface"); !may) return may;
  const auto local = core_->interfaces.withdraw(nid);
  if (!local) return local.error();
  if (!core_->block_until([&] { return (*local)->open_ports == 0; }, Duration::max()))
    return Errc::shut_down;
  core_->interfaces.close_driver(**local);
  return {};
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

std::vector<Nid> Node::nids() const {
  const std::lock_guard lock{core_->parts.network.mutex};
  std::vector<Nid> nids;
  for (const auto* local : core_->parts.network.interfaces) {
    if (local->nid != Nid::loopback()) nids.push_back(local->nid);
  }
  return nids;
}

unsigned Node::worker_count() const { return core_->runtime.options.workers; }
Worker& Node::worker(unsigned index) { return *core_->workers.at(index); }

Result<void> Node::set_lazy(std::uint32_t portal, bool lazy) try {
  if (portal == wire::ping_portal || portal >= portal_count) {
    return fail(Errc::invalid_argument, "portal {} is not from 1 to {}", portal, portal_count - 1);
  }
  core::ReadyQueue resumed;
  core_->parts.portals.set_lazy(portal, lazy, resumed);
  core_->loops.front()->send_home(std::move(resumed));
  return {};
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Result<RegisteredMemory> Node::allocate(std::size_t size_bytes) {
  if (is_inherited()) return Errc::shut_down;
  return core_->parts.memory->allocate(size_bytes);
}

Result<RegisteredMemory> Node::register_memory(void* data, std::size_t size_bytes) {
  if (is_inherited()) return Errc::shut_down;
  return core_->parts.memory->add(data, size_bytes);
}

Result<RegisteredMemory> Node::register_dmabuf(int fd, std::uint64_t offset,
                                               std::size_t size_bytes) {
  if (is_inherited()) return Errc::shut_down;
  return core_->parts.memory->add_dmabuf(fd, offset, size_bytes);
}

Result<PingReply> Node::ping(const ProcessId& target, const PingOptions& options) try {
  if (options.timeout < Duration{})
    return fail(Errc::invalid_argument, "a ping's timeout cannot be below 0");
  const Duration timeout = options.timeout != Duration{} ? options.timeout : PingOptions{}.timeout;
  auto answer =
      core::send_probe(*core_, {.target = target, .timeout = timeout, .source = options.source});
  if (!answer) return answer.error();
  return std::move(answer->reply);
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Result<void> Node::reserve_portal(std::uint32_t portal) {
  if (portal == wire::ping_portal || portal >= portal_count) return Errc::invalid_argument;
  return core_->parts.portals.reserve(portal) ? Errc::ok : Errc::exists;
}

void Node::release_portal(std::uint32_t portal) {
  if (portal < portal_count) core_->parts.portals.end_reservation(portal);
}

Nid Node::primary_nid(const Nid& peer) const {
  const core::Network& network = core_->parts.network;
  const std::lock_guard lock{network.mutex};
  if (network.names_this_node(peer) && peer != Nid::loopback())
    return network.interfaces.at(1)->nid;
  const core::PeerNi* ni = network.peers.find(peer);
  return ni != nullptr && core_->parts.membership.is_attributed(*ni) ? ni->peer->primary : peer;
}

Result<unsigned> Node::distance(const Nid& peer) const {
  const core::Network& network = core_->parts.network;
  const std::lock_guard lock{network.mutex};
  if (network.names_this_node(peer)) return 0U;
  if (network.is_local(peer.net())) return 1U;
  int hops = INT_MAX;
  for (const auto& route : network.routes.to(peer.net()))
    hops = std::min(hops, route->config.hops < 1 ? 1 : route->config.hops);
  if (hops == INT_MAX) return Errc::no_route;
  return static_cast<unsigned>(hops) + 1;
}

bool Node::is_device_memory(std::span<const Fragment> fragments) const {
  return core_->parts.memory->on_device(fragments);
}
bool Node::is_stopping() const { return core_->runtime.is_stopping(); }
bool Node::is_inherited() const { return core_->runtime.is_inherited(); }
TimePoint Node::now() const { return core_->runtime.now(); }
void Node::log(LogLevel level, std::string_view text) { core_->runtime.log(level, text); }

std::shared_ptr<void> Node::attachment(const void* key,
                                       const std::function<std::shared_ptr<void>()>& make) {
  return core_->attachment(key, make);
}

bool Node::is_in_handler() const { return core_->is_in_handler(); }
void Node::drive_until(const std::atomic<bool>& done) { core_->drive_until(done); }
std::uint64_t Node::draw_secret() { return core_->runtime.draw_secret(); }
Statistics Node::statistics() const { return core_->statistics.read(); }

}  // namespace ulnet
