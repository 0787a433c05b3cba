#include "tests/rig/device/responder.hpp"

namespace rig {
namespace {

// A card drops any other packet without a word.
bool expects(const QueuePair& queue_pair, const Request& request) {
  const Context& context = *queue_pair.context;
  const bool listens = !context.dead && context.adapter->has_link() &&
                       context.adapter->index == request.destination_adapter &&
                       (queue_pair.state() == IBV_QPS_RTR || queue_pair.state() == IBV_QPS_RTS);
  if (request.dynamic) return listens && queue_pair.dc_role() == DcRole::target;
  return listens && queue_pair.type == IBV_QPT_RC &&
         queue_pair.attributes.dest_qp_num == request.source &&
         peer_adapter(queue_pair) == request.source_adapter &&
         queue_pair.attributes.rq_psn == request.psn;
}

std::optional<Receive> take_receive(QueuePair& queue_pair) {
  SharedQueue* shared = queue_pair.shared;
  if (shared == nullptr) return queue_pair.rings->next_receive();
  auto receive = shared->ring->next_receive();
  if (shared->ring->posted() < shared->sizes.srq_limit) {
    shared->sizes.srq_limit = 0;
    queue_pair.context->raise(IBV_EVENT_SRQ_LIMIT_REACHED, *shared);
  }
  return receive;
}

}  // namespace

ibv_wc_status Responder::respond(QueuePair& queue_pair, const Request& request, Bytes& payload) {
  if (!expects(queue_pair, request)) return IBV_WC_RETRY_EXC_ERR;
  // A DC target serves many initiators, and outlives the errors of each.
  if (request.dynamic) {
    if (request.dc_key != queue_pair.rings->dc_key()) return IBV_WC_REM_ACCESS_ERR;
    return execute(queue_pair, request, payload);
  }
  if (!std::exchange(queue_pair.has_received, true) && queue_pair.state() == IBV_QPS_RTR) {
    queue_pair.context->raise(IBV_EVENT_COMM_EST, queue_pair);
  }
  const ibv_wc_status status = execute(queue_pair, request, payload);
  if (status == IBV_WC_RNR_RETRY_EXC_ERR) return status;
  queue_pair.attributes.rq_psn = (request.psn + 1) & psn_mask;
  if (status != IBV_WC_SUCCESS) completer_.enter_error(queue_pair);
  return status;
}

ibv_wc_status Responder::execute(QueuePair& queue_pair, const Request& request, Bytes& payload) {
  if (!is_send(request.opcode)) {
    const ibv_wc_status status = access_memory(queue_pair, request, payload);
    if (status != IBV_WC_SUCCESS || request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return status;
  }
  const auto receive = take_receive(queue_pair);
  return receive ? deliver(queue_pair, request, *receive, payload) : IBV_WC_RNR_RETRY_EXC_ERR;
}

ibv_wc_status Responder::access_memory(QueuePair& queue_pair, const Request& request,
                                       Bytes& payload) {
  Context& context = *queue_pair.context;
  const bool writing = is_write(request.opcode);
  const unsigned right = writing ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
  if ((queue_pair.attributes.qp_access_flags & right) == 0) {
    if (!request.dynamic) context.raise(IBV_EVENT_QP_REQ_ERR, queue_pair);
    return IBV_WC_REM_INV_REQ_ERR;
  }
  if (request.size_bytes == 0) return IBV_WC_SUCCESS;  // No key is needed for no bytes.
  const ibv_sge range{request.remote_address, request.size_bytes, request.key};
  std::byte* memory = context.keys.reach(queue_pair.user(), range, right).memory;
  if (memory == nullptr) {
    if (!request.dynamic) context.raise(IBV_EVENT_QP_ACCESS_ERR, queue_pair);
    return IBV_WC_REM_ACCESS_ERR;
  }
  if (writing) {
    std::ranges::copy(payload, memory);
  } else {
    payload.assign(memory, memory + request.size_bytes);
  }
  return IBV_WC_SUCCESS;
}

ibv_wc_status Responder::deliver(QueuePair& queue_pair, const Request& request,
                                 const Receive& receive, const Bytes& payload) {
  Context& context = *queue_pair.context;
  Arrival arrival{.opcode = request.opcode,
                  .size_bytes = request.size_bytes,
                  .immediate = request.immediate,
                  .source = request.source,
                  .source_lid = Adapter{request.source_adapter, context.adapter->model}.lid()};
  const bool scatter = is_send(request.opcode) && !payload.empty() &&
                       payload.size() <= queue_pair.rings->scatter_limit();
  if (is_send(request.opcode)) arrival.status = place(queue_pair, receive, payload, !scatter);
  if (arrival.status == IBV_WC_SUCCESS && request.opcode == IBV_WR_SEND_WITH_INV) {
    arrival.invalidated_key = request.key;
    if (context.keys.invalidate(queue_pair.user(), request.key) != nullptr) {
      arrival.status = IBV_WC_LOC_ACCESS_ERR;
    }
  }
  if (arrival.status == IBV_WC_SUCCESS) {
    if (scatter) arrival.scattered = payload;
    ++context.adapter->counters.received;
    context.adapter->counters.scattered_to_cqe += scatter;
  }
  completer_.finish_receive(queue_pair, receive, arrival, request.solicited);
  switch (arrival.status) {
    case IBV_WC_SUCCESS:
      return IBV_WC_SUCCESS;
    case IBV_WC_LOC_LEN_ERR:
      return IBV_WC_REM_INV_REQ_ERR;
    case IBV_WC_LOC_ACCESS_ERR:
      return IBV_WC_REM_ACCESS_ERR;
    default:
      return IBV_WC_REM_OP_ERR;
  }
}

// The buffer is checked even if the provider is left to copy the message into it.
ibv_wc_status Responder::place(QueuePair& queue_pair, const Receive& receive, const Bytes& payload,
                               bool copy) {
  Keys::User user = queue_pair.user();
  if (queue_pair.shared != nullptr) user.domain = queue_pair.shared->domain;
  std::span<const std::byte> rest = payload;
  for (ibv_sge entry : receive.entries) {
    entry.length = std::min<std::size_t>(entry.length, rest.size());
    if (entry.length == 0) continue;
    const auto [memory, why] = queue_pair.context->keys.reach(user, entry, IBV_ACCESS_LOCAL_WRITE);
    if (memory == nullptr) {
      violations_.add(queue_pair.context->adapter->name() + ": a receive failed: " + why);
      return IBV_WC_LOC_PROT_ERR;
    }
    if (copy) std::copy_n(rest.data(), entry.length, memory);
    rest = rest.subspan(entry.length);
  }
  return rest.empty() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

}  // namespace rig
