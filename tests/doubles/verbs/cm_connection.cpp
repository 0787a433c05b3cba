// rdma_cm's handshake and teardown, as on InfiniBand and RoCE.
#include <cstring>
#include <utility>

#include "state.hpp"

namespace verbs_double {
namespace {

using Phase = CmId::Phase;

// Private data always arrives at these sizes, padded with zeros.
constexpr uint8_t request_private_bytes = 56;
constexpr uint8_t accept_private_bytes = 196;
constexpr uint8_t reject_private_bytes = 148;

constexpr int rejected_by_timeout = 4;
constexpr int rejected_no_listener = 8;
constexpr int rejected_by_consumer = 28;

bool fits(uint8_t size, uint8_t limit, const char* call) {
  if (size > limit) violation("{}: {} bytes of private data, where {} fit", call, size, limit);
  return size <= limit;
}

void attach_private_data(CmEvent& event, const void* bytes, uint8_t size, uint8_t padded_size) {
  if (size != 0) std::memcpy(event.private_bytes.data(), bytes, size);
  event.param.conn.private_data = event.private_bytes.data();
  event.param.conn.private_data_len = padded_size;
}

void post_rejection(CmId& id, int reason, const void* bytes = nullptr, uint8_t size = 0) {
  id.phase = Phase::closed;
  attach_private_data(post_cm_event(id, RDMA_CM_EVENT_REJECTED, reason), bytes, size,
                      reject_private_bytes);
}

CmId* unpair(CmId& id) {
  CmId* peer = std::exchange(id.peer, nullptr);
  if (peer != nullptr) peer->peer = nullptr;
  return peer;
}

void finish_disconnect(CmId& id) {
  if (id.phase == Phase::disconnecting) post_cm_event(id, RDMA_CM_EVENT_DISCONNECTED);
  id.phase = Phase::closed;
  post_cm_event(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

void notify_disconnect(CmId& id) {
  id.phase = Phase::disconnected_by_peer;
  post_cm_event(id, RDMA_CM_EVENT_DISCONNECTED);
}

bool can_talk(const CmId& one, const CmId& other) {
  return one.adapter->port_up && other.adapter->port_up &&
         !one.adapter->is_parted_from(*other.adapter);
}

CmId* find_listener(const sockaddr_in& address) {
  for (auto& id : state->cm_ids) {
    const sockaddr_in& held = id->route.addr.src_sin;
    if (id->phase == Phase::listening && held.sin_port == address.sin_port &&
        (held.sin_addr.s_addr == INADDR_ANY || held.sin_addr.s_addr == address.sin_addr.s_addr)) {
      return id.get();
    }
  }
  return nullptr;
}

// The number of the queue pair that `id` connects, or 0 if the caller named none of its device.
uint32_t local_qp_number(const CmId& id, const rdma_conn_param& parameters, const char* call) {
  const uint32_t number = id.qp != nullptr ? id.qp->qp_num : parameters.qp_num;
  for (const auto& qp : state->queue_pairs) {
    if (qp->qp_base.qp_num == number && qp->adapter == id.adapter) return number;
  }
  violation("{}: the id's device has no queue pair {}", call, number);
  return 0;
}

void send_request(CmId& id, CmId& listener, Adapter& remote, const rdma_conn_param& parameters,
                  uint32_t qp_number) {
  CmId& passive = adopt(state->cm_ids, std::make_unique<CmId>());
  passive.channel = listener.channel;
  passive.context = listener.context;
  passive.ps = listener.ps;
  passive.qp_type = listener.qp_type;
  passive.route.addr.src_sin = id.route.addr.dst_sin;
  passive.route.addr.dst_sin = id.route.addr.src_sin;
  attach_to_adapter(passive, remote);
  passive.phase = Phase::requested;
  passive.peer = &id;
  passive.remote_qp_number = qp_number;
  passive.ack_timeout = id.ack_timeout;
  passive.retry_count = id.retry_count = std::min<uint8_t>(parameters.retry_count, 7);
  passive.rnr_retry_count = std::min<uint8_t>(parameters.rnr_retry_count, 7);
  id.peer = &passive;

  CmEvent& event = post_cm_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
  event.listen_id = &listener;
  event.param.conn = parameters;
  event.param.conn.qp_num = qp_number;
  attach_private_data(event, parameters.private_data, parameters.private_data_len,
                      request_private_bytes);
}

// Fills in the attributes for `attributes.qp_state`. Returns their mask, or 0.
int attributes_for_state(const CmId& id, ibv_qp_attr& attributes) {
  const ibv_qp_state target = attributes.qp_state;
  const bool knows_peer = id.remote_qp_number != 0;
  if (id.adapter == nullptr || id.phase == Phase::closed) return 0;
  attributes = {};
  attributes.qp_state = target;
  if (target == IBV_QPS_INIT) {
    // Remote write is granted only once the handshake has begun, so INIT is entered twice.
    attributes.qp_access_flags = knows_peer ? IBV_ACCESS_REMOTE_WRITE : 0;
    attributes.port_num = 1;
    return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  }
  if (target == IBV_QPS_RTR && knows_peer) {
    attributes.path_mtu = IBV_MTU_4096;
    attributes.dest_qp_num = id.remote_qp_number;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (target == IBV_QPS_RTS && knows_peer) {
    attributes.timeout = id.ack_timeout;
    attributes.retry_cnt = id.retry_count;
    attributes.rnr_retry = id.rnr_retry_count;
    return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return 0;
}

}  // namespace

int move_attached_queue_pair(CmId& id, ibv_qp_state target) {
  if (id.qp == nullptr) return 0;
  if (!is_live(state->queue_pairs, &unwrap(id.qp), "an id's queue pair")) return EINVAL;
  ibv_qp_attr attributes{};
  attributes.qp_state = target;
  if (target == IBV_QPS_ERR) return modify_queue_pair(unwrap(id.qp), attributes, IBV_QP_STATE);
  for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attributes.qp_state = step;
    const int mask = attributes_for_state(id, attributes);
    const int error = mask == 0 ? EINVAL : modify_queue_pair(unwrap(id.qp), attributes, mask);
    if (error != 0 || step == target) return error;
  }
  return EINVAL;
}

void establish(CmId& initiator) {
  initiator.phase = Phase::connected;
  CmId* acceptor = initiator.peer;
  if (acceptor == nullptr || acceptor->phase != Phase::accepted) return;
  acceptor->phase = Phase::connected;
  post_cm_event(*acceptor, RDMA_CM_EVENT_ESTABLISHED);
}

void abandon_peer(CmId& id) {
  const Phase phase = std::exchange(id.phase, Phase::closed);
  CmId* peer = unpair(id);
  if (peer == nullptr) return;
  switch (peer->phase) {
    case Phase::connecting:
    case Phase::responded:
    case Phase::requested:
    case Phase::accepted:
      post_rejection(*peer,
                     phase == Phase::connecting ? rejected_by_timeout : rejected_by_consumer);
      break;
    case Phase::connected:
      if (can_talk(id, *peer)) notify_disconnect(*peer);
      break;
    case Phase::disconnecting:
      finish_disconnect(*peer);
      break;
    default:
      break;
  }
}

}  // namespace verbs_double

using namespace verbs_double;

int rdma_create_qp_ex(rdma_cm_id* handle, ibv_qp_init_attr_ex* request) {
  Lock lock = lock_fabric();
  CmId& id = unwrap(handle);
  if (id.qp != nullptr || id.verbs == nullptr) {
    violation("rdma_create_qp: the id has a queue pair, or no device");
    return minus_one_with(EINVAL);
  }
  id.qp = create_queue_pair(unwrap(id.verbs), *request);
  if (id.qp == nullptr) return -1;
  id.pd = request->pd;
  const int error = move_attached_queue_pair(id, IBV_QPS_INIT);
  if (error == 0) return 0;
  lock.unlock();
  rdma_destroy_qp(handle);
  return minus_one_with(error);
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* request) {
  ibv_qp_init_attr_ex extended = extend(*request, pd);
  const int result = rdma_create_qp_ex(id, &extended);
  request->cap = extended.cap;
  return result;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  Lock lock = lock_fabric();
  ibv_qp* qp = std::exchange(id->qp, nullptr);
  if (qp == nullptr) return violation("{}: the id has no queue pair", __func__);
  lock.unlock();
  ibv_destroy_qp(qp);
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  *mask = attributes_for_state(unwrap(id), *attributes);
  return *mask != 0 ? 0 : minus_one_with(EINVAL);
}

int rdma_connect(rdma_cm_id* handle, rdma_conn_param* parameters) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (id.phase != Phase::route_resolved ||
      !fits(parameters->private_data_len, request_private_bytes, __func__)) {
    return minus_one_with(EINVAL);
  }
  const uint32_t qp_number = local_qp_number(id, *parameters, __func__);
  if (qp_number == 0) return minus_one_with(EINVAL);
  ++id.adapter->counters.connects;
  id.phase = Phase::connecting;
  Adapter* remote = find_adapter(id.route.addr.dst_sin.sin_addr.s_addr);
  if (remote != nullptr && id.adapter->is_parted_from(*remote)) return 0;
  if (remote == nullptr || !remote->reachable() || !id.adapter->reachable()) {
    id.phase = Phase::closed;
    post_cm_event(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  } else if (CmId* listener = find_listener(id.route.addr.dst_sin)) {
    send_request(id, *listener, *remote, *parameters, qp_number);
  } else {
    post_rejection(id, rejected_no_listener);
  }
  return 0;
}

int rdma_accept(rdma_cm_id* handle, rdma_conn_param* parameters) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (id.phase != Phase::requested ||
      !fits(parameters->private_data_len, accept_private_bytes, __func__)) {
    return minus_one_with(EINVAL);
  }
  const uint32_t qp_number = local_qp_number(id, *parameters, __func__);
  if (qp_number == 0) return minus_one_with(EINVAL);
  if (const int error = move_attached_queue_pair(id, IBV_QPS_RTS)) return minus_one_with(error);
  id.phase = Phase::accepted;
  CmId& initiator = *id.peer;
  initiator.phase = Phase::responded;
  initiator.remote_qp_number = qp_number;
  initiator.rnr_retry_count = std::min<uint8_t>(parameters->rnr_retry_count, 7);
  CmEvent& event = post_cm_event(initiator, RDMA_CM_EVENT_CONNECT_RESPONSE);
  event.param.conn = *parameters;
  event.param.conn.qp_num = qp_number;
  attach_private_data(event, parameters->private_data, parameters->private_data_len,
                      accept_private_bytes);
  return 0;
}

int rdma_reject(rdma_cm_id* handle, const void* bytes, uint8_t size) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if ((id.phase != Phase::requested && id.phase != Phase::responded) ||
      !fits(size, reject_private_bytes, __func__)) {
    return minus_one_with(EINVAL);
  }
  ++id.adapter->counters.rejects;
  id.phase = Phase::closed;
  post_rejection(*unpair(id), rejected_by_consumer, bytes, size);
  return 0;
}

int rdma_establish(rdma_cm_id* handle) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (id.qp != nullptr) violation("{}: only for an id without a queue pair", __func__);
  if (id.qp != nullptr || id.phase != Phase::responded) return minus_one_with(EINVAL);
  establish(id);
  return 0;
}

int rdma_notify(rdma_cm_id* handle, ibv_event_type event) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (event != IBV_EVENT_COMM_EST || id.phase != Phase::accepted) {
    return minus_one_with(id.phase == Phase::connected ? EISCONN : EINVAL);
  }
  id.phase = Phase::connected;
  post_cm_event(id, RDMA_CM_EVENT_ESTABLISHED);
  return 0;
}

// The caller's DISCONNECTED event comes only when the peer answers, by disconnecting or by
// destroying its id.
int rdma_disconnect(rdma_cm_id* handle) {
  const Lock lock = lock_fabric();
  if (const int error = injected_error()) return minus_one_with(error);
  CmId& id = unwrap(handle);
  if (const int error = move_attached_queue_pair(id, IBV_QPS_ERR)) return minus_one_with(error);
  if (id.phase == Phase::disconnected_by_peer) {
    if (CmId* peer = unpair(id)) finish_disconnect(*peer);
    finish_disconnect(id);
  } else if (id.phase == Phase::connected) {
    id.phase = Phase::disconnecting;
    if (id.peer != nullptr && can_talk(id, *id.peer)) {
      notify_disconnect(*id.peer);
    } else {
      unpair(id);
      finish_disconnect(id);
    }
  } else if (id.phase < Phase::connecting || id.adapter == nullptr) {
    return minus_one_with(EINVAL);
  }
  return 0;
}
