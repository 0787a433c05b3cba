// rdma_cm before a connection: devices, options, binding, listening and resolving.
#include <cstring>

#include "state.hpp"

namespace verbs_double {
namespace {

sockaddr_in& source_of(CmId& id) { return id.route.addr.src_sin; }

Context& cm_context_of(Adapter& adapter) {
  if (adapter.cm_context == nullptr) {
    adapter.cm_context = &open_context(adapter);
    adapter.cm_context->owned_by_cm = true;
  }
  return *adapter.cm_context;
}

// Ids share a port only if all ask to, and none of them listens.
bool port_is_taken(const CmId& id, const sockaddr_in& wanted, bool shares) {
  return std::any_of(state->cm_ids.begin(), state->cm_ids.end(), [&](const auto& other) {
    const sockaddr_in& held = source_of(*other);
    const bool overlaps = held.sin_addr.s_addr == wanted.sin_addr.s_addr ||
                          held.sin_addr.s_addr == INADDR_ANY ||
                          wanted.sin_addr.s_addr == INADDR_ANY;
    return other.get() != &id && other->holds_port && held.sin_port == wanted.sin_port &&
           overlaps && !(shares && other->reuse_address && other->phase != CmId::Phase::listening);
  });
}

int bind_id(CmId& id, const sockaddr* address) {
  if (id.phase != CmId::Phase::idle) return EINVAL;
  if (address->sa_family != AF_INET) return EAFNOSUPPORT;
  sockaddr_in wanted{};
  std::memcpy(&wanted, address, sizeof wanted);
  Adapter* adapter = find_adapter(wanted.sin_addr.s_addr);
  if (adapter == nullptr && wanted.sin_addr.s_addr != INADDR_ANY) return EADDRNOTAVAIL;
  if (wanted.sin_port == 0) {
    do {
      state->next_port = state->next_port == 60999 ? 32768 : state->next_port + 1;
      wanted.sin_port = htons(state->next_port);
    } while (port_is_taken(id, wanted, false));
  }
  if (ntohs(wanted.sin_port) < 1024 && !state->privileged) return EACCES;
  if (port_is_taken(id, wanted, id.reuse_address)) return EADDRINUSE;
  source_of(id) = wanted;
  id.holds_port = true;
  id.phase = CmId::Phase::bound;
  if (adapter != nullptr) attach_to_adapter(id, *adapter);
  return 0;
}

template <typename Value>
int read_option(const void* value, size_t size, Value& into) {
  if (size != sizeof into) {
    violation("rdma_set_option: the value has {} bytes, not {}", sizeof into, size);
    return minus_one_with(EINVAL);
  }
  std::memcpy(&into, value, size);
  return 0;
}

}  // namespace

Adapter* find_adapter(in_addr_t address) {
  for (auto& adapter : state->adapters) {
    const auto& held = adapter->addresses;
    if (adapter->present && std::find(held.begin(), held.end(), address) != held.end()) {
      return adapter.get();
    }
  }
  return nullptr;
}

void attach_to_adapter(CmId& id, Adapter& adapter) {
  id.adapter = &adapter;
  id.verbs = &cm_context_of(adapter).context;
  id.port_num = 1;
}

}  // namespace verbs_double

using namespace verbs_double;

ibv_context** rdma_get_devices(int* count) {
  const Lock lock = lock_fabric();
  if (count != nullptr) *count = 0;
  if (state == nullptr || state->adapters.empty()) return null_with(ENODEV);
  auto** list = new ibv_context*[state->adapters.size() + 1]();
  int listed = 0;
  for (auto& adapter : state->adapters) {
    if (adapter->present) list[listed++] = &cm_context_of(*adapter).context;
  }
  if (count != nullptr) *count = listed;
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

int rdma_set_option(rdma_cm_id* handle, int level, int name, void* value, size_t size) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (level != RDMA_OPTION_ID) return minus_one_with(ENOSYS);
  if (name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT) {
    if (id.phase == CmId::Phase::route_resolved || id.phase == CmId::Phase::connecting) {
      violation("{}: the type of service and the timeout go before the route", __func__);
    }
    return read_option(value, size,
                       name == RDMA_OPTION_ID_TOS ? id.type_of_service : id.ack_timeout);
  }
  if (name != RDMA_OPTION_ID_REUSEADDR && name != RDMA_OPTION_ID_AFONLY) {
    return minus_one_with(ENOSYS);
  }
  int enabled = 0;
  if (read_option(value, size, enabled) != 0) return -1;
  if (name == RDMA_OPTION_ID_REUSEADDR) id.reuse_address = enabled != 0;
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  const int error = bind_id(unwrap(id), address);
  return error == 0 ? 0 : minus_one_with(error);
}

int rdma_listen(rdma_cm_id* handle, int /*backlog*/) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (id.phase != CmId::Phase::bound) return minus_one_with(EINVAL);
  if (port_is_taken(id, source_of(id), false)) return minus_one_with(EADDRINUSE);
  id.phase = CmId::Phase::listening;
  return 0;
}

int rdma_resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* destination,
                      int /*timeout_ms*/) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (id.phase == CmId::Phase::idle && source != nullptr) {
    if (const int error = bind_id(id, source)) return minus_one_with(error);
  }
  if (id.phase != CmId::Phase::bound || id.adapter == nullptr) {
    if (id.verbs == nullptr) violation("{}: the double needs a source address", __func__);
    return minus_one_with(EINVAL);
  }
  if (destination->sa_family != AF_INET) return minus_one_with(EINVAL);
  sockaddr_in& peer = id.route.addr.dst_sin;
  std::memcpy(&peer, destination, sizeof peer);
  const Adapter* remote = find_adapter(peer.sin_addr.s_addr);
  if (remote == nullptr || !remote->reachable() || !id.adapter->reachable()) {
    post_cm_event(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
    return 0;
  }
  id.phase = CmId::Phase::address_resolved;
  post_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
  return 0;
}

int rdma_resolve_route(rdma_cm_id* handle, int /*timeout_ms*/) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (id.phase != CmId::Phase::address_resolved) return minus_one_with(EINVAL);
  if (!id.adapter->reachable()) {
    post_cm_event(id, RDMA_CM_EVENT_ROUTE_ERROR, -ENETDOWN);
    return 0;
  }
  id.phase = CmId::Phase::route_resolved;
  post_cm_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }

__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }
