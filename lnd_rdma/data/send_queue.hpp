// A connection's side of its send queue: puts work requests under one doorbell, asks for few
// completions, and remembers what the requests hold until a completion covers them.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>

#include "lnd_rdma/counters.hpp"
#include "lnd_rdma/verbs/queues.hpp"

namespace ulnet::rdma {

struct Transfer;

// Each worker has one, which one connection at a time fills and posts.
struct RequestScratch {
  RequestScratch() {
    for (unsigned i = 0; i + 1 < max_batch; ++i) requests[i].next = &requests[i + 1];
  }
  RequestScratch(const RequestScratch&) = delete;
  RequestScratch& operator=(const RequestScratch&) = delete;

  std::array<ibv_send_wr, max_batch> requests{};
  std::array<ibv_sge, max_batch * max_gather_entries> entries;
};

// What ends when a work request has completed.
struct Posted {
  SendSlot* slot = nullptr;
  lnd::Send* sends = nullptr;  // Linked through `next`.
  Transfer* transfer = nullptr;
  bool noop = false;
  bool copies = false;  // The slot holds frames of Copies.
  std::uint32_t position = 0;
};

class SendQueue {
 public:
  SendQueue(ConnectionQueues& queues, RequestScratch& scratch, Tally& tally);
  void retune(const LiveSettings& live);

  bool empty() const { return head_ == tail_; }
  // No completion is on its way, though requests that asked for none may be outstanding.
  bool settled() const { return head_ - tail_ == unsignalled_; }
  unsigned room() const { return capacity_ - (head_ - tail_); }
  bool next_is_signalled() const { return unsignalled_ + 1 >= lone_signal_interval_; }

  // These five are for DC. A frozen queue has no room, whatever completes, until it is given a
  // queue pair again.
  void freeze() {
    frozen_ = true;
    capacity_ = head_ - tail_;
  }
  void thaw(QueuePair& queue_pair) {
    frozen_ = false;
    capacity_ = depth_ - 1;
    queue_pair_ = &queue_pair;
  }
  bool is_frozen() const { return frozen_; }
  bool ends_signalled() const { return unsignalled_ == 0; }
  void signal_each_post(bool on) { lone_signal_interval_ = on ? 0 : signal_interval_; }

  // A request is made by next_entries() and then add(), and posted by end() at the latest.
  // There is room for as many entries as the queue pair gathers.
  ibv_sge* next_entries() {
    if (count_ >= batch_limit_) ring_doorbell();
    return &scratch_.entries[entries_used_];
  }
  ibv_send_wr& add(ibv_wr_opcode opcode, unsigned entries, unsigned flags) {
    ibv_send_wr& request = scratch_.requests[count_++];
    request.wr_id = WorkId{WorkKind::send, head_++, connection_id_}.packed();
    request.sg_list = &scratch_.entries[entries_used_];
    request.num_sge = static_cast<int>(entries);
    request.opcode = opcode;
    request.send_flags = flags;
    request.invalidate_rkey = 0;
    entries_used_ += entries;
    if (++unsignalled_ >= signal_interval_) signal(request);
    return request;
  }
  // A request without data. irdma reads the first entry of any list, even one of no entries.
  ibv_send_wr& add_bare(ibv_wr_opcode opcode) {
    next_entries();
    ibv_send_wr& request = add(opcode, 0, 0);
    request.sg_list = nullptr;
    return request;
  }
  void add_probe();
  void await_latest() { awaited_ = unsignalled_ != 0; }
  void add_bind(ibv_mw& window, std::uint32_t rkey, const ibv_mw_bind_info& range);
  // Keeps `posted` until the latest request has completed. At most once for each request.
  void hold(Posted posted) {
    posted.position = head_ - 1;
    held_[held_head_++ & mask_] = posted;
    if (unsignalled_ == 0) return;
    awaited_ |= posted.sends != nullptr || posted.transfer != nullptr || posted.noop ||
                ++unsignalled_slots_ > max_unsignalled_slots;
  }
  // `request` is the latest.
  void signal(ibv_send_wr& request) {
    if (unsignalled_ == 0) return;
    request.send_flags |= IBV_SEND_SIGNALED;
    unsignalled_ = unsignalled_slots_ = 0;
    awaited_ = false;
    ++tally_.signalled_sends;
  }
  // Returns whether there was anything to post. Only a tail that nothing waits for is left
  // unsignalled; a later request retires it.
  bool end() {
    if (count_ == 0) return false;
    if (awaited_ || lone_signal_interval_ == 0) signal(scratch_.requests[count_ - 1]);
    ring_doorbell();
    return true;
  }
  // Posts an unsignalled SEND by itself, while no other request is being made.
  [[gnu::always_inline]] void send_alone(const ibv_sge& entry, unsigned flags) {
    ++unsignalled_;
    Tally& tally = tally_;
    ++tally.work_requests;
    ++tally.doorbells;
    error_ =
        queue_pair_->send(WorkId{WorkKind::send, head_++, connection_id_}.packed(), entry, flags);
  }
  // The errno of the first post that failed. The connection posts nothing after it.
  int error() const { return error_; }

  // A completion covers its request and all earlier ones. retire() then gives what they held.
  void cover(std::uint32_t position) {
    tail_ += ((position - tail_) & WorkId::index_mask) + 1;
    if (frozen_) capacity_ = head_ - tail_;
  }
  void cover_all() { tail_ = head_; }
  const Posted* retire() {
    if (held_tail_ == held_head_) return nullptr;
    const Posted& oldest = held_[held_tail_ & mask_];
    if (oldest.position - tail_ < head_ - tail_) return nullptr;
    ++held_tail_;
    return &oldest;
  }

 private:
  static constexpr unsigned max_unsignalled_slots = 8;

  void ring_doorbell();

  std::uint32_t head_ = 0, tail_ = 0, held_head_ = 0, held_tail_ = 0, mask_;
  const unsigned depth_;
  unsigned capacity_;
  unsigned count_ = 0, entries_used_ = 0, unsignalled_ = 0, unsignalled_slots_ = 0;
  unsigned batch_limit_ = 0, signal_interval_ = 0;
  unsigned lone_signal_interval_ = 0;  // The same, or 0 while every post asks for a completion.
  std::uint32_t connection_id_;
  int error_ = 0;
  bool awaited_ = false;  // Something waits for a request that is not yet signalled.
  bool has_binds_ = false, frozen_ = false;
  std::vector<Posted> held_;
  QueuePair* queue_pair_;
  RequestScratch& scratch_;
  Tally& tally_;
};

}  // namespace ulnet::rdma
