// rdma_cm channels, ids and the delivery of their events.
#include "state.hpp"

namespace verbs_double {
namespace {

CmChannel& channel_of(const CmId& id) { return *static_cast<CmChannel*>(id.channel); }

// A connection request counts against its listener, not against the new id.
CmId& accountable_for(const CmEvent& event) {
  return unwrap(event.listen_id != nullptr ? event.listen_id : event.id);
}

Table<CmEvent> take_events_of(const CmId& id) {
  return channel_of(id).events.extract(
      [&](const auto& event) { return &accountable_for(*event) == &id; });
}

// librdmacm moves an attached queue pair while it hands an event over.
void apply_to_queue_pair(CmEvent& event) {
  CmId& id = unwrap(event.id);
  if (id.qp == nullptr) return;
  if (event.event == RDMA_CM_EVENT_REJECTED) move_attached_queue_pair(id, IBV_QPS_ERR);
  if (event.event != RDMA_CM_EVENT_CONNECT_RESPONSE) return;
  if (id.phase == CmId::Phase::responded && move_attached_queue_pair(id, IBV_QPS_RTS) == 0) {
    event.event = RDMA_CM_EVENT_ESTABLISHED;
    establish(id);
  } else {
    event.event = RDMA_CM_EVENT_CONNECT_ERROR;
    event.status = -1;
  }
}

void discard_id(CmId& id) {
  abandon_peer(id);
  for (const auto& unread : take_events_of(id)) {
    if (unread->listen_id != nullptr) discard_id(unwrap(unread->id));
  }
  destroy(state->cm_ids, id);
}

}  // namespace

CmEvent& post_cm_event(CmId& id, rdma_cm_event_type type, int status) {
  auto made = std::make_unique<CmEvent>();
  CmEvent& event = *made;
  event.id = &id;
  event.event = type;
  event.status = status;
  channel_of(id).events.push(std::move(made));
  return event;
}

}  // namespace verbs_double

using namespace verbs_double;

rdma_event_channel* rdma_create_event_channel() {
  const Lock lock = lock_fabric();
  if (state == nullptr || state->adapters.empty()) return null_with(ENODEV);
  if (const int error = injected_error()) return null_with(error);
  CmChannel& channel = adopt(state->cm_channels, std::make_unique<CmChannel>());
  channel.fd = channel.events.fd();
  return &channel;
}

void rdma_destroy_event_channel(rdma_event_channel* handle) {
  const Lock lock = lock_fabric();
  auto* channel = static_cast<CmChannel*>(handle);
  if (!is_live(state->cm_channels, channel, __func__)) return;
  if (std::any_of(state->cm_ids.begin(), state->cm_ids.end(),
                  [&](const auto& id) { return id->channel == handle; })) {
    busy(__func__, "an id");
    return;
  }
  destroy(state->cm_channels, *channel);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** made, void* context,
                   rdma_port_space space) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  if (channel == nullptr || space != RDMA_PS_TCP) {
    violation("{}: the double has only asynchronous ids in RDMA_PS_TCP", __func__);
    return minus_one_with(EINVAL);
  }
  CmId& id = adopt(state->cm_ids, std::make_unique<CmId>());
  id.channel = channel;
  id.context = context;
  id.ps = space;
  id.qp_type = IBV_QPT_RC;
  *made = &id;
  return 0;
}

int rdma_destroy_id(rdma_cm_id* handle) {
  Lock lock = lock_fabric();
  CmId& id = unwrap(handle);
  if (!is_live(state->cm_ids, &id, __func__)) return minus_one_with(EINVAL);
  await_acknowledgements(lock, id.unacknowledged, __func__);
  discard_id(id);
  const int error = injected_error();
  return error == 0 ? 0 : minus_one_with(error);
}

int rdma_migrate_id(rdma_cm_id* handle, rdma_event_channel* channel) {
  Lock lock = lock_fabric();
  CmId& id = unwrap(handle);
  await_acknowledgements(lock, id.unacknowledged, __func__);
  auto unread = take_events_of(id);
  id.channel = channel;
  for (auto& event : unread) {
    event->id->channel = channel;
    channel_of(id).events.push(std::move(event));
  }
  return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** taken) {
  Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  auto next = static_cast<CmChannel*>(channel)->events.pop(lock);
  if (!next) return -1;
  CmEvent& event = adopt(state->cm_events, std::move(*next));
  ++accountable_for(event).unacknowledged;
  apply_to_queue_pair(event);
  *taken = &event;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* handle) {
  const Lock lock = lock_fabric();
  auto* event = static_cast<CmEvent*>(handle);
  if (!is_live(state->cm_events, event, __func__)) return minus_one_with(EINVAL);
  if (is_live(state->cm_ids, &accountable_for(*event), __func__)) {
    --accountable_for(*event).unacknowledged;
  }
  destroy(state->cm_events, *event);
  event_acknowledged.notify_all();
  return 0;
}
