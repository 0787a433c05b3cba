// Posting to a send queue, with ibv_post_send and with ibv_wr_*.
#include <cstring>
#include <string_view>
#include <utility>

#include "state.hpp"

namespace verbs_double {
namespace {

// Nothing if an entry is not registered.
std::optional<uint64_t> fingerprint(const Qp& qp, std::span<const ibv_sge> entries) {
  uint64_t sum = 0;
  for (const ibv_sge& entry : entries) {
    const std::byte* bytes = translate(*qp.domain, entry, 0);
    if (bytes == nullptr) return std::nullopt;
    const std::string_view text(reinterpret_cast<const char*>(bytes), entry.length);
    sum = sum * 31 + std::hash<std::string_view>{}(text);
  }
  return sum;
}

int refuse(int error, const char* why) {
  violation("posting a send: {}", why);
  return error;
}

int overflow_error(const Qp& qp) {
  return qp.adapter->profile.sizing == Sizing::rxe ? EINVAL : ENOMEM;
}

int check_operation(const Qp& qp, const ibv_send_wr& request) {
  if (qp.state != IBV_QPS_RTS && qp.state != IBV_QPS_ERR) {
    return refuse(EINVAL, "the queue pair is not ready to send");
  }
  switch (request.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_RDMA_WRITE:
      return 0;
    case IBV_WR_SEND_WITH_INV:
      if (qp.adapter->profile.send_with_invalidate) return 0;
      return refuse(EINVAL, "the provider has no SEND_WITH_INV");
    case IBV_WR_BIND_MW:
      if (request.imm_data != 0 || request.bind_mw.mw == nullptr ||
          request.bind_mw.bind_info.mr == nullptr || request.bind_mw.bind_info.length > 1U << 31) {
        return refuse(EINVAL, "a bind needs a window, a region, at most 2 GiB and no immediate");
      }
      [[fallthrough]];
    case IBV_WR_LOCAL_INV:
      if (request.num_sge == 0 && (request.send_flags & IBV_SEND_INLINE) == 0) return 0;
      return refuse(EINVAL, "a bind or an invalidation carries no data");
    default:
      return refuse(EINVAL, "the double does not know this opcode");
  }
}

// Fills the next slot but for its data, or returns null and sets `error`.
Wqe* begin_request(Qp& qp, const ibv_send_wr& request, int& error) {
  const uint64_t position = qp.posted + qp.staged;
  if (position - qp.retired >= qp.attributes.cap.max_send_wr) {
    error = refuse(ENOMEM, "the send queue is full");
    return nullptr;
  }
  if (!instant()) {
    error = check_operation(qp, request);
    if (error != 0) return nullptr;
  }
  Wqe& wqe = *qp.requests.at(position);
  wqe.wr_id = request.wr_id;
  wqe.opcode = request.opcode;
  wqe.flags = request.send_flags | (qp.signal_all ? IBV_SEND_SIGNALED : 0);
  wqe.size_bytes = 0;
  wqe.entry_count = 0;
  wqe.key = request.invalidate_rkey;
  if (request.opcode == IBV_WR_RDMA_WRITE) {
    wqe.key = request.wr.rdma.rkey;
    wqe.address = request.wr.rdma.remote_addr;
  } else if (request.opcode == IBV_WR_BIND_MW) {
    const ibv_mw_bind_info& range = request.bind_mw.bind_info;
    wqe.key = request.bind_mw.rkey;
    wqe.address = range.addr;
    wqe.size_bytes = static_cast<uint32_t>(range.length);
    wqe.bind_old_key = request.bind_mw.mw->rkey;
    wqe.bind_region_key = range.mr->lkey;
    wqe.bind_access = range.mw_access_flags;
  }
  return &wqe;
}

int append_inline(Qp& qp, Wqe& wqe, const void* bytes, size_t size) {
  if (wqe.size_bytes + size > qp.attributes.cap.max_inline_data) {
    return refuse(overflow_error(qp), "more inline data than was granted");
  }
  if (size != 0)
    std::memcpy(qp.inline_bytes_at(qp.posted + qp.staged) + wqe.size_bytes, bytes, size);
  wqe.size_bytes += static_cast<uint32_t>(size);
  return 0;
}

int set_entries(Qp& qp, Wqe& wqe, std::span<const ibv_sge> entries) {
  if (entries.size() > qp.attributes.cap.max_send_sge) {
    return refuse(overflow_error(qp), "more gather entries than were granted");
  }
  if (wqe.is_inline()) {
    for (const ibv_sge& entry : entries) {
      const int error = append_inline(qp, wqe, reinterpret_cast<void*>(entry.addr), entry.length);
      if (error != 0) return error;
    }
    return 0;
  }
  ibv_sge* kept = qp.request_data.at(qp.posted + qp.staged);
  for (const ibv_sge& entry : entries) {
    if (entry.length == 0) return refuse(EINVAL, "some devices read a length of 0 as 2 GiB");
    *kept++ = entry;
    wqe.size_bytes += entry.length;
  }
  wqe.entry_count = static_cast<uint32_t>(entries.size());
  if (!instant() && wqe.is_send()) wqe.fingerprint = fingerprint(qp, entries).value_or(0);
  return 0;
}

void ring_doorbell(Qp& qp) {
  if (qp.staged == 0) return;
  Adapter& adapter = *qp.adapter;
  ++adapter.counters.doorbells;
  const uint64_t end = qp.posted + std::exchange(qp.staged, 0);
  for (uint64_t position = qp.posted; !instant() && position != end; ++position) {
    count_request(adapter.counters, *qp.requests.at(position));
  }
  qp.posted = end;
  advance_if_awaited(qp);
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused) {
  Qp& qp = unwrap(handle);
  const DataPathLock lock(qp);
  int error = qp.builder.open ? refuse(EINVAL, "between ibv_wr_start and ibv_wr_complete") : 0;
  if (error == 0 && !instant()) {
    const bool refuses = qp.state == IBV_QPS_ERR && qp.adapter->refuses_posts_after_error;
    error = refuses ? EINVAL : injected_error();
  }
  while (request != nullptr && error == 0) {
    if (request->opcode == IBV_WR_RDMA_WRITE && request->num_sge == 0 && qp.staged != 0) {
      violation("bnxt_re 47 to 49 gives an empty write the length of the request before it");
    }
    if (Wqe* wqe = begin_request(qp, *request, error)) {
      error = set_entries(qp, *wqe, {request->sg_list, static_cast<size_t>(request->num_sge)});
    }
    if (error != 0) break;
    ++qp.staged;
    request = request->next;
  }
  if (error != 0) *refused = request;
  if (!qp.builder.open) ring_doorbell(qp);
  return error;
}

// Starts a request of the builder interface; `fill` sets what belongs to the opcode.
template <typename Fill>
void build(ibv_qp_ex* handle, ibv_wr_opcode opcode, uint64_t operation, Fill fill) {
  Qp& qp = unwrap(handle);
  const DataPathLock lock(qp);
  Qp::Builder& builder = qp.builder;
  if (builder.error != 0) return;
  if (!builder.open || builder.awaits_data || (*qp.builder_operations & operation) == 0) {
    builder.error = refuse(EINVAL, "ibv_wr_* out of order, or not named in send_ops_flags");
    return;
  }
  ibv_send_wr& request = builder.request;
  request.wr_id = qp.wr_id;
  request.opcode = opcode;
  request.send_flags = qp.wr_flags & ~unsigned{IBV_SEND_INLINE};
  request.imm_data = 0;
  fill(request);
  if (begin_request(qp, request, builder.error) == nullptr) return;
  builder.awaits_data = opcode != IBV_WR_BIND_MW && opcode != IBV_WR_LOCAL_INV;
  if (!builder.awaits_data) ++qp.staged;
}

template <typename Set>
void set_data(ibv_qp_ex* handle, Set set) {
  Qp& qp = unwrap(handle);
  const DataPathLock lock(qp);
  Qp::Builder& builder = qp.builder;
  if (builder.error != 0) return;
  if (!std::exchange(builder.awaits_data, false)) {
    builder.error = refuse(EINVAL, "ibv_wr_set_* without a request that takes data");
    return;
  }
  builder.error = set(qp, *qp.requests.at(qp.posted + qp.staged));
  ++qp.staged;
}

void set_entry_list(ibv_qp_ex* handle, size_t count, const ibv_sge* entries) {
  set_data(handle, [&](Qp& qp, Wqe& wqe) { return set_entries(qp, wqe, {entries, count}); });
}

void set_inline_list(ibv_qp_ex* handle, size_t count, const ibv_data_buf* buffers) {
  set_data(handle, [&](Qp& qp, Wqe& wqe) {
    wqe.flags |= IBV_SEND_INLINE;
    for (const ibv_data_buf& buffer : std::span(buffers, count)) {
      if (const int error = append_inline(qp, wqe, buffer.addr, buffer.length)) return error;
    }
    return 0;
  });
}

void start_building(ibv_qp_ex* handle) {
  Qp& qp = unwrap(handle);
  const DataPathLock lock(qp);
  if (qp.adapter->profile.work_request_api == Support::broken) {
    violation("ibv_wr_start: broken in this provider");
  }
  qp.builder.error = qp.builder.open ? refuse(EINVAL, "ibv_wr_start twice") : 0;
  qp.builder.open = true;
}

int finish_building(Qp& qp, bool post) {
  const DataPathLock lock(qp);
  Qp::Builder& builder = qp.builder;
  if (!builder.open || (post && builder.error == 0 && builder.awaits_data)) {
    builder.error = refuse(EINVAL, "no ibv_wr_start, or a request without its data");
  }
  builder.open = builder.awaits_data = false;
  if (!post || builder.error != 0) qp.staged = 0;
  qp.adapter->counters.builder_requests += qp.staged;
  ring_doorbell(qp);
  return std::exchange(builder.error, 0);
}

}  // namespace

void count_request(Counters& counters, const Wqe& wqe) {
  ++counters.work_requests;
  counters.signalled += (wqe.flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
  if (wqe.is_send()) {
    ++counters.sends;
    counters.inline_sends += wqe.is_inline() ? 1 : 0;
    counters.gathered_sends += wqe.entry_count > 1 ? 1 : 0;
    counters.sends_with_invalidate += wqe.opcode == IBV_WR_SEND_WITH_INV ? 1 : 0;
  } else if (wqe.opcode == IBV_WR_RDMA_WRITE) {
    ++counters.writes;
  } else if (wqe.opcode == IBV_WR_BIND_MW) {
    ++counters.binds;
  } else {
    ++counters.local_invalidates;
  }
}

void install_send_operations(Context& context) { context.context.ops.post_send = post_send; }

void install_builders(Qp& qp) {
  qp.wr_start = start_building;
  qp.wr_complete = [](ibv_qp_ex* handle) { return finish_building(unwrap(handle), true); };
  qp.wr_abort = [](ibv_qp_ex* handle) { finish_building(unwrap(handle), false); };
  qp.wr_send = [](ibv_qp_ex* handle) {
    build(handle, IBV_WR_SEND, IBV_QP_EX_WITH_SEND, [](ibv_send_wr&) {});
  };
  qp.wr_send_inv = [](ibv_qp_ex* handle, uint32_t key) {
    build(handle, IBV_WR_SEND_WITH_INV, IBV_QP_EX_WITH_SEND_WITH_INV,
          [&](ibv_send_wr& request) { request.invalidate_rkey = key; });
  };
  qp.wr_local_inv = [](ibv_qp_ex* handle, uint32_t key) {
    build(handle, IBV_WR_LOCAL_INV, IBV_QP_EX_WITH_LOCAL_INV,
          [&](ibv_send_wr& request) { request.invalidate_rkey = key; });
  };
  qp.wr_rdma_write = [](ibv_qp_ex* handle, uint32_t key, uint64_t address) {
    build(handle, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, [&](ibv_send_wr& request) {
      request.wr.rdma = {address, key};
    });
  };
  qp.wr_bind_mw = [](ibv_qp_ex* handle, ibv_mw* window, uint32_t key,
                     const ibv_mw_bind_info* range) {
    build(handle, IBV_WR_BIND_MW, IBV_QP_EX_WITH_BIND_MW, [&](ibv_send_wr& request) {
      request.bind_mw = {window, key, *range};
    });
  };
  qp.wr_set_sge_list = set_entry_list;
  qp.wr_set_sge = [](ibv_qp_ex* handle, uint32_t key, uint64_t address, uint32_t size) {
    const ibv_sge entry{address, size, key};
    handle->wr_set_sge_list(handle, 1, &entry);
  };
  qp.wr_set_inline_data_list = set_inline_list;
  qp.wr_set_inline_data = [](ibv_qp_ex* handle, void* bytes, size_t size) {
    const ibv_data_buf buffer{bytes, size};
    handle->wr_set_inline_data_list(handle, 1, &buffer);
  };
}

// The common requests, with only the checks that keep the queue's memory whole.
void install_instant_builders(Qp& qp) {
  qp.wr_send = [](ibv_qp_ex* handle) {
    Qp& self = unwrap(handle);
    const uint64_t position = self.posted + self.staged;
    if (position - self.retired >= self.attributes.cap.max_send_wr) {
      self.builder.error = refuse(ENOMEM, "the send queue is full");
      return;
    }
    Wqe& wqe = *self.requests.at(position);
    wqe.wr_id = self.wr_id;
    wqe.opcode = IBV_WR_SEND;
    wqe.flags = self.wr_flags | (self.signal_all ? IBV_SEND_SIGNALED : 0);
    wqe.size_bytes = wqe.entry_count = 0;
  };
  qp.wr_set_sge_list = [](ibv_qp_ex* handle, size_t count, const ibv_sge* entries) {
    Qp& self = unwrap(handle);
    if (self.builder.error != 0 || count > self.attributes.cap.max_send_sge) {
      return set_entry_list(handle, count, entries);
    }
    const uint64_t position = self.posted + self.staged++;
    ibv_sge* kept = self.request_data.at(position);
    uint32_t size = 0;
    for (size_t i = 0; i < count; ++i) size += (kept[i] = entries[i]).length;
    Wqe& wqe = *self.requests.at(position);
    wqe.size_bytes = size;
    wqe.entry_count = static_cast<uint32_t>(count);
    self.builder.awaits_data = false;
  };
  qp.wr_set_inline_data_list = [](ibv_qp_ex* handle, size_t count, const ibv_data_buf* buffers) {
    Qp& self = unwrap(handle);
    const uint64_t position = self.posted + self.staged;
    size_t size = 0;
    for (size_t i = 0; i < count; ++i) size += buffers[i].length;
    if (self.builder.error != 0 || size > self.attributes.cap.max_inline_data) {
      return set_inline_list(handle, count, buffers);
    }
    Wqe& wqe = *self.requests.at(position);
    wqe.flags |= IBV_SEND_INLINE;
    wqe.size_bytes = static_cast<uint32_t>(size);
    self.builder.awaits_data = false;
    ++self.staged;
    std::byte* to = self.inline_bytes_at(position);
    for (const ibv_data_buf& buffer : std::span(buffers, count)) {
      std::memcpy(to, buffer.addr, buffer.length);
      to += buffer.length;
    }
  };
}

void retire_sends(Qp& qp, uint64_t position, bool succeeded) {
  // A device may read a buffer again for a retransmission, until it reports the completion.
  const bool checks = succeeded && !instant() && qp.state == IBV_QPS_RTS && !qp.owner->dead;
  for (uint64_t slot = qp.retired; checks && slot < position; ++slot) {
    const Wqe& wqe = *qp.requests.at(slot);
    if (wqe.is_send() && !wqe.is_inline() &&
        fingerprint(qp, qp.entries_at(slot)) != wqe.fingerprint) {
      violation("a SEND's buffer was changed or deregistered before its completion was polled");
    }
  }
  qp.retired = position;
}

}  // namespace verbs_double
