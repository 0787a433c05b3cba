// What the devices do with posted work: move the bytes, and produce completions.
#include <cstring>
#include <utility>

#include "state.hpp"

namespace verbs_double {
namespace {

// Nothing while the request has to wait.
using Outcome = std::optional<ibv_wc_status>;

// Only four fields of a failed completion are valid. The others mislead on purpose.
ibv_wc failed_completion(const Qp& qp, uint64_t wr_id, ibv_wc_status status) {
  ibv_wc completion;
  std::memset(&completion, 0xa5, sizeof completion);
  completion.opcode = IBV_WC_FETCH_ADD;
  completion.wr_id = wr_id;
  completion.status = status;
  completion.vendor_err = 0;
  completion.qp_num = qp.qp_base.qp_num;
  return completion;
}

ibv_wc good_completion(const Qp& qp, uint64_t wr_id, ibv_wc_opcode opcode) {
  ibv_wc completion{};
  completion.wr_id = wr_id;
  completion.opcode = opcode;
  completion.qp_num = qp.qp_base.qp_num;
  return completion;
}

ibv_wc_opcode completion_opcode(const Wqe& wqe) {
  if (wqe.is_send()) return IBV_WC_SEND;
  if (wqe.opcode == IBV_WR_RDMA_WRITE) return IBV_WC_RDMA_WRITE;
  return wqe.opcode == IBV_WR_BIND_MW ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
}

void fail_receive(Qp& qp, uint64_t wr_id, ibv_wc_status status) {
  if (Cqe* entry = produce_completion(*qp.receive_cq, true)) {
    *entry = {failed_completion(qp, wr_id, status), nullptr, 0};
  }
}

bool source_is_registered(const Qp& qp, uint64_t position) {
  const auto entries = qp.entries_at(position);
  return std::all_of(entries.begin(), entries.end(),
                     [&](const ibv_sge& entry) { return translate(*qp.domain, entry, 0); });
}

// Copies `size` bytes of a request's data, from `offset` on.
void gather(const Qp& qp, uint64_t position, size_t offset, size_t size, std::byte* to) {
  const Wqe& wqe = *qp.requests.at(position);
  if (wqe.is_inline()) {
    std::memcpy(to, qp.inline_bytes_at(position) + offset, size);
    return;
  }
  for (const ibv_sge& entry : qp.entries_at(position)) {
    if (instant()) {
      const size_t moved = std::min(size, size_t{entry.length});
      if (wqe.is_send()) std::memcpy(to, reinterpret_cast<const void*>(entry.addr), moved);
      return;
    }
    const size_t skipped = std::min<size_t>(offset, entry.length);
    const size_t moved = std::min(size, entry.length - skipped);
    std::memmove(to, translate(*qp.domain, entry, 0) + skipped, moved);
    offset -= skipped;
    size -= moved;
    to += moved;
  }
}

Outcome write_remote(Qp& qp, const Wqe& wqe, Qp& target) {
  if (wqe.size_bytes == 0 || instant()) return IBV_WC_SUCCESS;
  std::byte* to = translate_remote_write(target, wqe.key, wqe.address, wqe.size_bytes);
  if (to == nullptr || (target.attributes.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) == 0) {
    violation("RDMA WRITE: key {:#x} gives no access to these {} bytes", wqe.key, wqe.size_bytes);
    if (!target.adapter->profile.soft_roce_quirks) raise_event(target, IBV_EVENT_QP_ACCESS_ERR);
    enter_error_state(target);
    return IBV_WC_REM_ACCESS_ERR;
  }
  gather(qp, qp.executed, 0, wqe.size_bytes, to);
  return IBV_WC_SUCCESS;
}

const Pd& receive_domain(const Qp& qp) {
  return qp.srq != nullptr ? unwrap(qp.srq->pd) : *qp.domain;
}

std::byte* receive_address(const Qp& target, const ibv_sge& entry) {
  if (instant()) return reinterpret_cast<std::byte*>(entry.addr);
  return translate(receive_domain(target), entry, IBV_ACCESS_LOCAL_WRITE);
}

// The status of the receive, if the buffer and the key to invalidate allow no delivery.
Outcome refuse_delivery(Qp& target, const Wqe& wqe, std::span<const ibv_sge> buffer) {
  size_t room = 0;
  for (const ibv_sge& entry : buffer) {
    if (receive_address(target, entry) == nullptr) {
      violation("a posted receive buffer is not registered for local write");
      return IBV_WC_LOC_PROT_ERR;
    }
    room += entry.length;
  }
  if (wqe.size_bytes > room) {
    violation("a SEND of {} bytes met a receive buffer of {}", wqe.size_bytes, room);
    return IBV_WC_LOC_LEN_ERR;
  }
  if (wqe.opcode == IBV_WR_SEND_WITH_INV) {
    if (const char* why = invalidate_window(target, wqe.key)) {
      violation("SEND_WITH_INV of {:#x}: {}", wqe.key, why);
      return IBV_WC_LOC_QP_OP_ERR;
    }
  }
  return std::nullopt;
}

void deliver(Qp& qp, const Wqe& wqe, Qp& target, uint64_t wr_id, std::span<const ibv_sge> buffer) {
  Cq& cq = *target.receive_cq;
  Cqe* entry = produce_completion(cq, (wqe.flags & IBV_SEND_SOLICITED) != 0);
  if (entry == nullptr) return;
  *entry = {good_completion(target, wr_id, IBV_WC_RECV), nullptr, 0};
  entry->wc.byte_len = wqe.size_bytes;
  if (wqe.opcode == IBV_WR_SEND_WITH_INV) {
    entry->wc.wc_flags =
        target.adapter->profile.soft_roce_quirks ? IBV_WC_IP_CSUM_OK : IBV_WC_WITH_INV;
    entry->wc.invalidated_rkey = wqe.key;
  }
  ++target.adapter->counters.received;
  if (wqe.size_bytes == 0) return;
  size_t offset = 0;
  for (const ibv_sge& part : buffer) {
    const size_t size = std::min<size_t>(part.length, wqe.size_bytes - offset);
    gather(qp, qp.executed, offset, size, receive_address(target, part));
    offset += size;
  }
}

Outcome send_to(Qp& qp, const Wqe& wqe, Qp& target) {
  ReceiveQueue& queue = target.srq != nullptr ? target.srq->queue : target.receives;
  if (queue.consumed == queue.posted) {
    if (!std::exchange(qp.waiting_for_buffer, true)) ++qp.adapter->counters.rnr_waits;
    queue.starved = true;
    return qp.attributes.rnr_retry == 0 ? Outcome{IBV_WC_RNR_RETRY_EXC_ERR} : std::nullopt;
  }
  const uint64_t wr_id = queue.requests.at(queue.consumed)->wr_id;
  const auto buffer = queue.entries_at(queue.consumed++);
  if (target.srq != nullptr && queue.posted - queue.consumed < target.srq->limit) {
    target.srq->limit = 0;
    raise_event(*target.srq, IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  if (const Outcome refusal = refuse_delivery(target, wqe, buffer)) {
    fail_receive(target, wr_id, *refusal);
    enter_error_state(target);
    return *refusal == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
  }
  deliver(qp, wqe, target, wr_id, buffer);
  return IBV_WC_SUCCESS;
}

Outcome execute(Qp& qp, const Wqe& wqe) {
  if (wqe.opcode == IBV_WR_BIND_MW || wqe.opcode == IBV_WR_LOCAL_INV) {
    const bool binds = wqe.opcode == IBV_WR_BIND_MW;
    const char* why = binds ? bind_window(qp, wqe) : invalidate_window(qp, wqe.key);
    if (why == nullptr) return IBV_WC_SUCCESS;
    violation("{} of {:#x}: {}", binds ? "BIND_MW" : "LOCAL_INV", wqe.key, why);
    return binds ? IBV_WC_MW_BIND_ERR : IBV_WC_LOC_QP_OP_ERR;
  }
  if (!instant() && !source_is_registered(qp, qp.executed)) {
    violation("a gather entry is not covered by its key");
    return IBV_WC_LOC_PROT_ERR;
  }
  // The double has no clock: where a device would retry for seconds, it gives up at once.
  Qp* target = qp.peer;
  if (target != nullptr && qp.adapter->is_parted_from(*target->adapter)) return std::nullopt;
  if (target == nullptr || target->state == IBV_QPS_ERR || target->owner->dead ||
      !target->adapter->port_up || !qp.adapter->port_up) {
    return IBV_WC_RETRY_EXC_ERR;
  }
  if (target->state == IBV_QPS_RESET || target->state == IBV_QPS_INIT) return std::nullopt;
  if (target->peer != &qp) return IBV_WC_RETRY_EXC_ERR;
  return wqe.is_send() ? send_to(qp, wqe, *target) : write_remote(qp, wqe, *target);
}

}  // namespace

void execute_sends(Qp& qp) {
  if (qp.owner->dead) return;
  while (qp.executed != qp.posted) {
    const uint64_t position = qp.executed;
    Wqe& wqe = *qp.requests.at(position);
    const Outcome outcome = qp.state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : execute(qp, wqe);
    // An overrun of a shared completion queue flushes this queue from within.
    if (!outcome || qp.executed != position) break;
    wqe.status = *outcome;
    if (instant()) count_request(qp.adapter->counters, wqe);
    qp.waiting_for_buffer = false;
    ++qp.executed;
    if (*outcome != IBV_WC_SUCCESS) enter_error_state(qp);
  }
  report_sends(qp);
}

void report_sends(Qp& qp) {
  if (qp.owner->dead || (qp.adapter->completions_held && qp.state != IBV_QPS_ERR)) return;
  while (qp.reported != qp.executed) {
    const Wqe& wqe = *qp.requests.at(qp.reported++);
    const bool succeeded = wqe.status == IBV_WC_SUCCESS;
    if (succeeded && (wqe.flags & IBV_SEND_SIGNALED) == 0) continue;
    if (Cqe* entry = produce_completion(*qp.send_cq, !succeeded)) {
      *entry = {succeeded ? good_completion(qp, wqe.wr_id, completion_opcode(wqe))
                          : failed_completion(qp, wqe.wr_id, wqe.status),
                &qp, qp.reported};
    }
  }
}

void advance(Qp& qp) {
  if (!qp.adapter->paused || qp.state == IBV_QPS_ERR) execute_sends(qp);
}

void advance_if_awaited(Qp& qp) {
  if (instant() || qp.state == IBV_QPS_ERR || qp.send_cq->armed != Cq::Armed::no ||
      (qp.peer != nullptr && qp.peer->receive_cq->armed != Cq::Armed::no)) {
    advance(qp);
  }
}

void advance_all_awaited() {
  for (auto& qp : state->queue_pairs) advance_if_awaited(*qp);
}

void flush_receives(Qp& qp) {
  ReceiveQueue& queue = qp.receives;
  while (!qp.owner->dead && queue.consumed != queue.posted) {
    fail_receive(qp, queue.requests.at(queue.consumed++)->wr_id, IBV_WC_WR_FLUSH_ERR);
  }
}

void enter_error_state(Qp& qp) {
  if (std::exchange(qp.state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  execute_sends(qp);
  flush_receives(qp);
  if (qp.srq != nullptr && !qp.adapter->profile.soft_roce_quirks) {
    raise_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

}  // namespace verbs_double
