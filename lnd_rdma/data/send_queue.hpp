// A connection's side of its send queue: batches work requests under one doorbell, asks for few
// completions, and remembers what each request holds until one covers it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>

#include "lnd_rdma/counters.hpp"
#include "lnd_rdma/verbs/link.hpp"

namespace ulnet::rdma {

struct Transfer;

// A worker's scratch space; one connection at a time fills and posts it.
struct SendBatch {
  SendBatch() {
    for (unsigned i = 0; i + 1 < max_batch; ++i) requests[i].next = &requests[i + 1];
  }
  SendBatch(const SendBatch&) = delete;
  SendBatch& operator=(const SendBatch&) = delete;

  std::array<ibv_send_wr, max_batch> requests{};
  std::array<ibv_sge, max_batch * max_gather_entries> entries;
};

// What ends when a work request has completed.
struct Posted {
  SendSlot* slot = nullptr;
  lnd::Send* send = nullptr;
  Transfer* transfer = nullptr;
  bool noop = false;
};

class SendQueue {
 public:
  SendQueue(Link& link, SendBatch& batch, const LiveSettings& live, Tally& tally);

  bool empty() const { return head_ == tail_; }
  // No completion is on its way, though requests that asked for none may be outstanding.
  bool settled() const { return outstanding() == unsignalled_; }
  unsigned room() const { return capacity_ - (head_ - tail_); }

  // Requests are made between begin() and end(), each by next_entries() and then add().
  void begin() {
    batch_limit_ = live_.doorbell_batch.get();
    signal_interval_ = live_.signal_interval.get();
  }
  // Room for as many entries as the queue pair gathers.
  ibv_sge* next_entries() {
    if (count_ >= batch_limit_) ring_doorbell();
    return &batch_.entries[entries_used_];
  }
  ibv_send_wr& add(ibv_wr_opcode opcode, unsigned entries, unsigned flags, const Posted& posted) {
    ibv_send_wr& request = batch_.requests[count_++];
    request.wr_id = WorkId{WorkKind::send, head_, link_id_}.packed();
    request.sg_list = &batch_.entries[entries_used_];
    request.num_sge = static_cast<int>(entries);
    request.opcode = opcode;
    request.send_flags = flags;
    request.invalidate_rkey = 0;
    entries_used_ += entries;
    ring_[head_++ & mask_] = posted;
    if (++unsignalled_ >= signal_interval_) signal(request);
    return request;
  }
  // A request without data. irdma reads the first entry of any list, even one of no entries.
  ibv_send_wr& add_bare(ibv_wr_opcode opcode, const Posted& posted) {
    next_entries();
    ibv_send_wr& request = add(opcode, 0, 0, posted);
    request.sg_list = nullptr;
    return request;
  }
  void add_empty_write();
  void add_bind(ibv_mw& window, std::uint32_t rkey, const ibv_mw_bind_info& range);
  // Nothing waits for the last request's completion, since the peer will answer it.
  void expect_answer() {
    if (unsignalled_ != 0) ++unawaited_;
  }
  void signal(ibv_send_wr& request) {
    if (unsignalled_ == 0) return;
    request.send_flags |= IBV_SEND_SIGNALED;
    unsignalled_ = unawaited_ = 0;
    ++tally_.signalled_sends;
  }
  // Returns whether there was anything to post. Only a short tail that nothing waits for is left
  // unsignalled; a later request retires it.
  bool end() {
    if (count_ == 0) return false;
    if (unawaited_ != unsignalled_ || unawaited_ > max_unawaited)
      signal(batch_.requests[count_ - 1]);
    ring_doorbell();
    return true;
  }
  // The errno of the first post that failed. Nothing is posted after it.
  int error() const { return error_; }

  // The requests that a completion for `position` retires, or all that are outstanding.
  unsigned covered_by(std::uint32_t position) const {
    return ((position - tail_) & WorkId::index_mask) + 1;
  }
  unsigned outstanding() const { return head_ - tail_; }
  const Posted& retire() { return ring_[tail_++ & mask_]; }

  // In the error state, it completes after all that was posted before it.
  bool post_drain_marker();

 private:
  static constexpr unsigned max_unawaited = 8;  // Each may hold a send slot.

  void ring_doorbell();

  std::uint32_t head_ = 0, tail_ = 0, mask_;
  unsigned capacity_;
  unsigned count_ = 0, entries_used_ = 0, unsignalled_ = 0, unawaited_ = 0;
  unsigned batch_limit_ = 0, signal_interval_ = 0;
  std::uint32_t link_id_;
  int error_ = 0;
  bool has_binds_ = false;
  std::vector<Posted> ring_;
  QueuePair& queue_pair_;
  SendBatch& batch_;
  const LiveSettings& live_;
  Tally& tally_;
};

}  // namespace ulnet::rdma
