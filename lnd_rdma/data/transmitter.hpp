// Turns a connection's frames into work requests. Every part of a connection posts through it, and
// only while the connection is being pumped.
#pragma once

#include <optional>

#include "lnd_rdma/data/initiator_loan.hpp"
#include "lnd_rdma/wire/codec.hpp"
#include "lnd_rdma/wire/credits.hpp"

namespace ulnet::rdma {

// What the live settings come to on one connection.
struct SendPolicy {
  SendPath path{};
  unsigned inline_bytes = 0;         // The largest frame that goes inline.
  unsigned copied_inline_bytes = 0;  // The same, for a frame with copied payload.
  unsigned max_copy_bytes = 0;       // The largest payload that is copied beside others.
  unsigned batch_bytes = 0;          // The largest frame of several messages; 0 if there are none.
};

class Transmitter {
 public:
  // `to_peer` is null except on the peer's home worker.
  Transmitter(WorkerState& state, Scheduled& owner, ConnectionQueues& queues, const Terms& terms,
              lnd::Channel* to_peer);

  void enable(Features features);
  void retune();
  // The connection has something to post in the next flush.
  void wake() {
    connection.backlog = true;
    worker.flush_soon(connection);
  }
  // Wakes the connection once a send slot, a window or staging memory has come back.
  void starve();
  // If so, there is a send slot too. If not, the connection will be woken.
  bool can_post(unsigned work_requests) {
    if (queue.room() < work_requests) [[unlikely]] {
      ++tally.send_queue_waits;
      return false;
    }
    return !slots.empty() || grow_slots();
  }

  // Posts the frame that `encode(buffer, credits)` writes.
  template <class Encode>
  ibv_send_wr& post(FrameType type, Posted posted, Encode encode) {
    SendSlot& slot = *(posted.slot = &slots.take());
    const std::uint32_t size = encode(slot.bytes(), credits.send(type));
    *queue.next_entries() = {address_of(slot.data), size, slot.lkey};
    return post_entries(1, size <= policy.inline_bytes, posted);
  }
  // Posts what the caller has put in queue.next_entries(), the first of which is `posted.slot`.
  [[gnu::always_inline]] ibv_send_wr& post_entries(unsigned count, bool inlined, Posted posted) {
    if (inlined) ++tally.inline_work_requests;
    if (compact::is_kind(posted.slot->data[0])) ++tally.compact_frames_sent;
    ibv_send_wr& request = queue.add(IBV_WR_SEND, count, inlined ? IBV_SEND_INLINE : 0);
    queue.hold(posted);
    return request;
  }
  // Counts the messages of a frame that have a copied payload. Returns whether it goes inline.
  [[gnu::always_inline]] bool count_copied(std::size_t frame_bytes, unsigned payloads) {
    if (frame_bytes <= policy.copied_inline_bytes) [[likely]] {
      tally.sends_inline += payloads;
      return true;
    }
    tally.sends_copy += payloads;
    (policy.path == SendPath::copy ? tally.copies_forced : tally.copies_small) += payloads;
    return payloads == 0 && frame_bytes <= policy.inline_bytes;
  }

  WorkerState& worker;
  Tally& tally;
  SendSlots& slots;
  Scheduled& connection;
  lnd::Channel* const channel;
  const unsigned max_inline, max_gather;
  Credits credits;
  SendPolicy policy;
  SendQueue queue;
  Codec codec;
  bool extended = false;              // The peer has shown that it is a ulnet node.
  std::optional<InitiatorLoan> loan;  // Only on DC.

 private:
  [[gnu::cold]] bool grow_slots();
};

}  // namespace ulnet::rdma
