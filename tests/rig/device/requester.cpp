#include "tests/rig/device/requester.hpp"

namespace rig {
namespace {

using std::chrono::nanoseconds;

constexpr std::size_t max_message_bytes = 1U << 30;
constexpr std::uint8_t retry_for_ever = 7;
// A card would go on for seconds, which no test should have to wait out.
constexpr nanoseconds longest_silence = std::chrono::milliseconds{250};
// Two processes would otherwise wake each other without a pause.
constexpr std::chrono::microseconds remote_retry_pause{200};

unsigned peer_process(const QueuePair& queue_pair) {
  return peer_number(queue_pair) >> Wire::queue_pair_bits;
}

nanoseconds silence_allowed(const ibv_qp_attr& attributes) {
  if (attributes.timeout == 0) return nanoseconds::max();
  return std::min(longest_silence,
                  nanoseconds{4096LL << attributes.timeout} * (attributes.retry_cnt + 1));
}

// The timer's codes from 1 up stand for 10, 20, 30, 40, 60, 80, 120 us and so on. 0 is the longest.
nanoseconds unreadiness_allowed(const ibv_qp_attr& attributes, std::uint8_t timer) {
  if (attributes.rnr_retry == retry_for_ever) return nanoseconds::max();
  const unsigned code = timer == 0 ? 32 : timer;
  return nanoseconds{(code % 2 == 1 && code > 1 ? 15'000LL : 10'000LL) << code / 2} *
         attributes.rnr_retry;
}

void count_request(Counters& counters, const WorkRequest& request) {
  ++counters.work_requests;
  counters.signalled += request.signalled;
  counters.sends_with_invalidate += request.opcode == IBV_WR_SEND_WITH_INV;
  counters.writes += is_write(request.opcode);
  counters.reads += request.opcode == IBV_WR_RDMA_READ;
  counters.binds += request.opcode == IBV_WR_BIND_MW;
  counters.local_invalidates += request.opcode == IBV_WR_LOCAL_INV;
  if (is_send(request.opcode)) {
    ++counters.sends;
    counters.inline_sends += !request.inline_bytes.empty();
    counters.gathered_sends += request.entries.size() > 1;
  }
  if (is_send(request.opcode) || is_write(request.opcode)) {
    counters.inline_bytes += request.inline_bytes.size();
    counters.gathered_bytes += request.size_bytes() - request.inline_bytes.size();
  }
}

}  // namespace

std::size_t WorkRequest::size_bytes() const {
  std::size_t size = inline_bytes.size();
  for (const ibv_sge& entry : entries) size += entry.length;
  return size;
}

bool Requester::collect(QueuePair& queue_pair) {
  if (queue_pair.state() == IBV_QPS_RESET) return false;
  Adapter& adapter = *queue_pair.context->adapter;
  const std::size_t before = queue_pair.pending.size();
  while (auto request = queue_pair.rings->next_send()) {
    request->queue_pair = queue_pair.number;
    count_request(adapter.counters, *request);
    if (adapter.recording) adapter.recorded.push_back(*request);
    if (queue_pair.state() == IBV_QPS_INIT || queue_pair.state() == IBV_QPS_RTR) {
      violations_.add(adapter.name() + ": a send was posted before its queue pair was ready");
    }
    queue_pair.pending.push_back(std::move(*request));
  }
  return queue_pair.pending.size() != before;
}

bool Requester::advance(QueuePair& queue_pair) {
  if (queue_pair.context->adapter->paused) return false;
  Keys& keys = queue_pair.context->keys;
  bool progress = false;
  for (; queue_pair.state() == IBV_QPS_RTS && !queue_pair.pending.empty(); progress = true) {
    const Posted& request = queue_pair.pending.front();
    const char* why = nullptr;
    if (queue_pair.type == IBV_QPT_UD) {
      reject(queue_pair, IBV_WC_LOC_QP_OP_ERR, "the model sends no datagrams");
      continue;
    }
    if (!request.fault.empty()) {
      reject(queue_pair, IBV_WC_LOC_QP_OP_ERR, request.fault);
      continue;
    }
    if (request.opcode == IBV_WR_BIND_MW) {
      why = keys.bind(queue_pair.user(), request);
    } else if (request.opcode == IBV_WR_LOCAL_INV) {
      why = keys.invalidate(queue_pair.user(), request.key);
    } else if (request.opcode != WorkRequest::no_operation) {
      if (transmit(queue_pair, request)) break;
      continue;
    }
    if (why != nullptr) {
      reject(queue_pair, IBV_WC_MW_BIND_ERR, why);
    } else {
      completer_.finish_send(queue_pair, IBV_WC_SUCCESS);
    }
  }
  return progress;
}

// Returns whether the request is now waiting; if not, it has failed.
bool Requester::transmit(QueuePair& queue_pair, const Posted& request) {
  Attempt& attempt = queue_pair.attempt;
  if (attempt.ticket != 0 || Clock::now() < attempt.next_try) return true;
  if (request.size_bytes() > max_message_bytes) {
    reject(queue_pair, IBV_WC_LOC_LEN_ERR, "the message is too long");
    return false;
  }
  const Context& context = *queue_pair.context;
  Bytes payload = request.inline_bytes;
  for (const ibv_sge& entry : request.entries) {
    if (request.opcode == IBV_WR_RDMA_READ) break;
    const auto [memory, why] = context.keys.reach(queue_pair.user(), entry, 0);
    if (memory == nullptr) {
      reject(queue_pair, IBV_WC_LOC_PROT_ERR, why);
      return false;
    }
    payload.insert(payload.end(), memory, memory + entry.length);
  }
  if (!context.adapter->has_link()) {
    retry_or_fail(queue_pair, {.status = IBV_WC_RETRY_EXC_ERR});
    return queue_pair.state() == IBV_QPS_RTS;
  }
  attempt.ticket = ++last_ticket_;
  const Request packet{.ticket = attempt.ticket,
                       .source_adapter = context.adapter->index,
                       .source = queue_pair.number,
                       .destination_adapter = peer_adapter(queue_pair),
                       .destination = peer_number(queue_pair),
                       .psn = queue_pair.attributes.sq_psn,
                       .opcode = request.opcode,
                       .solicited = request.solicited,
                       .size_bytes = static_cast<std::uint32_t>(request.size_bytes()),
                       .remote_address = request.remote_address,
                       .key = request.key,
                       .immediate = request.immediate,
                       .dynamic = queue_pair.dc_role() == DcRole::initiator,
                       .dc_key = request.dc_key};
  wire_.send(peer_process(queue_pair), Wire::Subject::request, bytes_of(packet),
             std::move(payload));
  return true;
}

bool Requester::take_answer(QueuePair& queue_pair, const Answer& answer, const Bytes& payload) {
  if (queue_pair.attempt.ticket != answer.ticket || queue_pair.context->dead) return false;
  if (answer.status == IBV_WC_RETRY_EXC_ERR || answer.status == IBV_WC_RNR_RETRY_EXC_ERR) {
    retry_or_fail(queue_pair, answer);
    return queue_pair.state() != IBV_QPS_RTS;
  }
  queue_pair.attributes.sq_psn = (queue_pair.attributes.sq_psn + 1) & psn_mask;
  if (answer.status == IBV_WC_SUCCESS && queue_pair.pending.front().opcode == IBV_WR_RDMA_READ) {
    place_read(queue_pair, payload);
  } else {
    completer_.finish_send(queue_pair, answer.status);
  }
  advance(queue_pair);
  return true;
}

void Requester::lose_process(QueuePair& queue_pair, unsigned process) {
  if (queue_pair.attempt.ticket != 0 && peer_process(queue_pair) == process) {
    retry_or_fail(queue_pair, {.status = IBV_WC_RETRY_EXC_ERR});
  }
}

void Requester::place_read(QueuePair& queue_pair, const Bytes& payload) {
  const std::byte* next = payload.data();
  for (const ibv_sge& entry : queue_pair.pending.front().entries) {
    const auto [memory, why] =
        queue_pair.context->keys.reach(queue_pair.user(), entry, IBV_ACCESS_LOCAL_WRITE);
    if (memory == nullptr) return reject(queue_pair, IBV_WC_LOC_PROT_ERR, why);
    std::copy_n(next, entry.length, memory);
    next += entry.length;
  }
  completer_.finish_send(queue_pair, IBV_WC_SUCCESS);
}

void Requester::retry_or_fail(QueuePair& queue_pair, const Answer& answer) {
  Attempt& attempt = queue_pair.attempt;
  const auto now = Clock::now();
  const bool silent = answer.status == IBV_WC_RETRY_EXC_ERR;
  auto& since = silent ? attempt.silent_since : attempt.unready_since;
  if (!silent) attempt.silent_since.reset();
  if (!silent && !since) ++queue_pair.context->adapter->counters.rnr_waits;
  if (!since) since = now;
  if (now - *since >= (silent ? silence_allowed(queue_pair.attributes)
                              : unreadiness_allowed(queue_pair.attributes, answer.rnr_timer))) {
    return completer_.finish_send(queue_pair, answer.status);
  }
  attempt.ticket = 0;
  if (peer_process(queue_pair) != wire_.process()) attempt.next_try = now + remote_retry_pause;
}

// Fails a request that no correct program would have posted.
void Requester::reject(QueuePair& queue_pair, ibv_wc_status status, const std::string& why) {
  violations_.add(queue_pair.context->adapter->name() + ": a work request failed: " + why);
  completer_.finish_send(queue_pair, status);
}

}  // namespace rig
