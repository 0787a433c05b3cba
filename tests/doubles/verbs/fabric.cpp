// The control interface.
#include <arpa/inet.h>

#include <cstdio>
#include <stdexcept>
#include <utility>

#include "state.hpp"

namespace verbs_double {
namespace {

size_t posted_bytes(const ReceiveQueue& queue) {
  size_t bytes = 0;
  for (uint64_t position = queue.consumed; position != queue.posted; ++position) {
    for (const ibv_sge& entry : queue.entries_at(position)) bytes += entry.length;
  }
  return bytes;
}

bool belongs_to(const Adapter* adapter, ibv_context* context) {
  return unwrap(context).adapter == adapter;
}

void raise_device_event(const Adapter* adapter, ibv_event_type type) {
  for (auto& context : state->contexts) {
    if (context->adapter != adapter || context->dead) continue;
    ibv_async_event event{};
    event.element.port_num = type == IBV_EVENT_DEVICE_FATAL ? 0 : 1;
    event.event_type = type;
    context->events.push(event);
  }
}

void fail_queue_pair(Qp& qp) {
  if (qp.state == IBV_QPS_ERR) return;
  raise_event(qp, IBV_EVENT_QP_FATAL);
  enter_error_state(qp);
}

}  // namespace

Counters Counters::operator-(const Counters& earlier) const {
  using Values = std::array<uint64_t, sizeof(Counters) / sizeof(uint64_t)>;
  auto values = std::bit_cast<Values>(*this);
  const auto earlier_values = std::bit_cast<Values>(earlier);
  for (size_t i = 0; i < values.size(); ++i) values[i] -= earlier_values[i];
  return std::bit_cast<Counters>(values);
}

void Device::add_address(const std::string& ipv4) {
  in_addr address{};
  if (inet_pton(AF_INET, ipv4.c_str(), &address) != 1) {
    throw std::invalid_argument("not an IPv4 address: " + ipv4);
  }
  const Lock lock = lock_fabric();
  adapter_->addresses.push_back(address.s_addr);
}

Counters Device::counters() const {
  const Lock lock = lock_fabric();
  return adapter_->counters;
}

Usage Device::usage() const {
  const Lock lock = lock_fabric();
  Usage usage;
  for (const auto& qp : state->queue_pairs) {
    if (qp->adapter != adapter_) continue;
    ++usage.queue_pairs;
    if (qp->domain->thread_domain != nullptr) ++usage.thread_domain_queue_pairs;
    usage.posted_receive_bytes += posted_bytes(qp->receives);
  }
  for (const auto& srq : state->shared_queues) {
    if (!belongs_to(adapter_, srq->context)) continue;
    ++usage.shared_receive_queues;
    usage.posted_receive_bytes += posted_bytes(srq->queue);
  }
  for (const auto& region : state->regions) {
    if (!belongs_to(adapter_, region->context)) continue;
    ++usage.regions;
    usage.registered_bytes += region->length;
    if ((region->access & IBV_ACCESS_REMOTE_WRITE) != 0) {
      usage.remotely_writable_bytes += region->length;
    }
  }
  for (const auto& window : state->windows) {
    if (!belongs_to(adapter_, window->context) || window->bound_on == nullptr) continue;
    ++usage.bound_windows;
    usage.remotely_writable_bytes += window->length;
  }
  return usage;
}

void Device::set_paused(bool paused) {
  const Lock lock = lock_fabric();
  adapter_->paused = paused;
  advance_all_awaited();
}

void Device::step() {
  const Lock lock = lock_fabric();
  for (auto& qp : state->queue_pairs) {
    if (qp->adapter == adapter_) execute_sends(*qp);
  }
}

void Device::set_completions_held(bool held) {
  const Lock lock = lock_fabric();
  adapter_->completions_held = held;
  for (auto& qp : state->queue_pairs) report_sends(*qp);
}

void Device::set_port_up(bool up) {
  const Lock lock = lock_fabric();
  if (std::exchange(adapter_->port_up, up) == up) return;
  raise_device_event(adapter_, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  advance_all_awaited();
}

void Device::set_parted(const Device& other, bool parted) {
  const Lock lock = lock_fabric();
  for (auto [from, to] : {std::pair{adapter_, other.adapter_}, {other.adapter_, adapter_}}) {
    std::erase(from->parted, to);
    if (parted) from->parted.push_back(to);
  }
  advance_all_awaited();
}

void Device::expire_retries() {
  const Lock lock = lock_fabric();
  for (auto& qp : state->queue_pairs) {
    if (qp->adapter != adapter_ || qp->executed == qp->posted || qp->peer == nullptr ||
        !adapter_->is_parted_from(*qp->peer->adapter)) {
      continue;
    }
    qp->peer = nullptr;
    execute_sends(*qp);
  }
}

void Device::remove() {
  const Lock lock = lock_fabric();
  raise_device_event(adapter_, IBV_EVENT_DEVICE_FATAL);
  adapter_->present = false;
  adapter_->cm_context = nullptr;
  for (auto& context : state->contexts) {
    if (context->adapter == adapter_) context->dead = true;
  }
  for (auto& id : state->cm_ids) {
    if (id->adapter != adapter_) continue;
    abandon_peer(*id);
    id->adapter = nullptr;
    id->holds_port = false;
    post_cm_event(*id, RDMA_CM_EVENT_DEVICE_REMOVAL);
  }
  advance_all_awaited();
}

void Device::restore() {
  const Lock lock = lock_fabric();
  adapter_->present = true;
}

void Device::fail_queue_pairs() {
  const Lock lock = lock_fabric();
  for (auto& qp : state->queue_pairs) {
    if (qp->adapter == adapter_) fail_queue_pair(*qp);
  }
}

void Device::fail_completion_queues() {
  const Lock lock = lock_fabric();
  for (auto& cq : state->completion_queues) {
    if (belongs_to(adapter_, cq->context)) fail_completion_queue(*cq);
  }
}

void Device::fail_shared_receive_queues() {
  const Lock lock = lock_fabric();
  for (auto& srq : state->shared_queues) {
    if (!belongs_to(adapter_, srq->context)) continue;
    srq->queue.consumed = srq->queue.posted;
    raise_event(*srq, IBV_EVENT_SRQ_ERR);
  }
  for (auto& qp : state->queue_pairs) {
    if (qp->adapter == adapter_ && qp->srq != nullptr) fail_queue_pair(*qp);
  }
}

void Device::announce_address_change() {
  const Lock lock = lock_fabric();
  for (auto& id : state->cm_ids) {
    if (id->adapter == adapter_) post_cm_event(*id, RDMA_CM_EVENT_ADDR_CHANGE);
  }
}

void Device::claim_to_be_iwarp() {
  const Lock lock = lock_fabric();
  adapter_->transport_type = IBV_TRANSPORT_IWARP;
}

void Device::refuse_posts_after_error() {
  const Lock lock = lock_fabric();
  adapter_->refuses_posts_after_error = true;
}

void Device::fail_creation_after(unsigned successes) {
  const Lock lock = lock_fabric();
  adapter_->creations_before_failure = successes;
}

bool Device::creation_failure_pending() const {
  const Lock lock = lock_fabric();
  return adapter_->creations_before_failure.has_value();
}

Fabric::Fabric() {
  const Lock lock = lock_fabric();
  if (state != nullptr) throw std::logic_error("another verbs_double::Fabric is alive");
  state = new State;
}

Fabric::~Fabric() {
  const Lock lock = lock_fabric();
  instant_mode = false;
  delete state;
  state = nullptr;
}

Device Fabric::add_device(const Profile& profile, const std::string& ipv4) {
  Lock lock = lock_fabric();
  Adapter& adapter = adopt(state->adapters, std::make_unique<Adapter>());
  adapter.profile = profile;
  adapter.index = static_cast<int>(state->adapters.size()) - 1;
  adapter.node_type = IBV_NODE_CA;
  adapter.transport_type = IBV_TRANSPORT_IB;
  std::snprintf(adapter.name, sizeof adapter.name, "%s%d", profile.device_prefix.c_str(),
                adapter.index);
  std::snprintf(adapter.dev_name, sizeof adapter.dev_name, "uverbs%d", adapter.index);
  lock.unlock();
  Device device(adapter);
  device.add_address(ipv4);
  return device;
}

std::vector<std::string> Fabric::take_violations() {
  const Lock lock = lock_fabric();
  return std::exchange(state->violations, {});
}

std::vector<std::string> Fabric::live_objects() const {
  const Lock lock = lock_fabric();
  std::vector<std::string> live;
  const auto list = [&](size_t count, const char* kind) {
    if (count != 0) live.push_back(fmt::format("{} {}", count, kind));
  };
  list(
      static_cast<size_t>(std::count_if(state->contexts.begin(), state->contexts.end(),
                                        [](const auto& context) { return !context->owned_by_cm; })),
      "contexts");
  list(state->thread_domains.size(), "thread domains");
  list(state->domains.size(), "protection domains");
  list(state->regions.size(), "memory regions");
  list(state->windows.size(), "memory windows");
  list(state->channels.size(), "completion channels");
  list(state->completion_queues.size(), "completion queues");
  list(state->shared_queues.size(), "shared receive queues");
  list(state->queue_pairs.size(), "queue pairs");
  list(state->cm_channels.size(), "rdma_cm channels");
  list(state->cm_ids.size(), "rdma_cm ids");
  list(state->cm_events.size(), "rdma_cm events");
  return live;
}

void Fabric::set_memlock_limit(size_t bytes) {
  const Lock lock = lock_fabric();
  state->memlock_limit = bytes;
}

size_t Fabric::locked_bytes() const {
  const Lock lock = lock_fabric();
  return state->locked_bytes;
}

void Fabric::count_calls() {
  const Lock lock = lock_fabric();
  state->counted_calls.emplace();
}

std::map<std::string, unsigned> Fabric::counted_calls() const {
  const Lock lock = lock_fabric();
  return state->counted_calls.value_or(std::map<std::string, unsigned>{});
}

void Fabric::fail_call(const std::string& call, unsigned successes, int error) {
  const Lock lock = lock_fabric();
  state->call_failure = {call, successes, error};
}

bool Fabric::call_failure_pending() const {
  const Lock lock = lock_fabric();
  return state->call_failure.has_value();
}

void Fabric::set_privileged(bool privileged) {
  const Lock lock = lock_fabric();
  state->privileged = privileged;
}

void Fabric::expire_rnr_retries() {
  constexpr uint8_t unlimited = 7;
  const Lock lock = lock_fabric();
  for (auto& qp : state->queue_pairs) {
    if (!qp->waiting_for_buffer || qp->attributes.rnr_retry == unlimited) continue;
    qp->attributes.rnr_retry = 0;
    execute_sends(*qp);
  }
}

void Fabric::set_instant(bool instant) {
  const Lock lock = lock_fabric();
  instant_mode = instant;
  for (auto& qp : state->queue_pairs) {
    if (qp->builder_operations) (instant ? install_instant_builders : install_builders)(*qp);
  }
  advance_all_awaited();
}

}  // namespace verbs_double
