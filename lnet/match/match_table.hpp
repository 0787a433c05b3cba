#pragma once

#include <array>
#include <atomic>
#include <vector>

#include <ulnet/support/spin_lock.hpp>

#include "lnet/base/slab.hpp"
#include "lnet/loop/event_queue.hpp"
#include "lnet/loop/message.hpp"
#include "lnet/memory/fragment_list.hpp"

namespace ulnet::core {

// A match entry with its memory descriptor.
struct Buffer {
  ListHook hook;  // Linked until the buffer is unlinked.
  MatchEntry entry;
  MemoryDescriptor descriptor;  // Its threshold counts down; its fragments are those below.
  std::size_t next_offset = 0;
  std::uint32_t busy = 0;  // Messages that have matched, and whose event has not run.
  std::uint32_t slot = 0;
  // It takes and acknowledges anyone's PUTs at their own offsets, and none uses it up.
  bool is_lasting = false;
  std::uint64_t id = 0;
  std::uint64_t generation = 0;
  // Set once the buffer is recalled: when to close the connections that are still using it.
  std::atomic<TimePoint> force_at{TimePoint::max()};
  FragmentList fragments;
};

enum class Match : std::uint8_t { none, matched, refused };

// The buffers that one worker has attached. Any thread may call it; each call takes a short lock.
class MatchTable {
 public:
  explicit MatchTable(unsigned worker) : worker_(worker), buckets_(8) {}

  Result<BufferId> insert(const MatchEntry& entry, const MemoryDescriptor& descriptor,
                          bool on_device);

  // Looks for a PUT's or GET's buffer. On a match the request has its buffer, offset and payload.
  Match match(Message& request, const NidList& sender_nids, bool carries_device_memory);

  // The straight path, only on the table's worker: matches a whole PUT, copies its payload, and
  // fills in the entry's handler and what its event says of the buffer. It returns false, with no
  // effect, unless a buffer that no other message is using takes all of the PUT.
  // A buffer with `never_ack` takes the ACK out of the entry.
  bool place(const wire::Header& header, const std::byte* payload, const NidList& sender_nids,
             EventQueue::Entry& entry);

  // What the event of a request, or of an unlink, needs of its buffer.
  struct Ending {
    EventHandler* handler;
    std::uint64_t user_data;
    bool never_ack;
    bool released;  // The buffer is gone.
  };
  Ending end_use(Buffer& buffer);

  // Gives the buffer if it is idle: the caller then owes it an event, and end_use().
  Result<Buffer*> unlink(BufferId id);
  // Only on the table's worker, for a buffer that unlink() has just found busy.
  void force_by(BufferId id, TimePoint time) {
    slab_.find(SlotId::slot(static_cast<std::uint64_t>(id)))->force_at = time;
  }
  // Whether each message uses something up: the buffer's threshold, or its room.
  bool is_used_up_by_messages(const Buffer& buffer);
  // Whether a buffer waits for these very match bits from one NID, which is none of these.
  bool awaits_other_sender(const wire::Header& header, const NidList& sender_nids);
  bool is_linked(BufferId id);
  std::vector<BufferId> linked_ids();

 private:
  using Chain = List<Buffer, &Buffer::hook>;

  Chain& bucket(std::uint32_t portal, std::uint64_t match_bits) {
    return buckets_[((match_bits ^ std::uint64_t{portal} << 57) * 0x9e3779b97f4a7c15U) >> shift_];
  }
  Buffer* find_accepting(const wire::Header& header, const NidList& sender_nids);
  [[gnu::flatten, gnu::noinline]] bool place_in_any(const wire::Header& header,
                                                    const std::byte* payload,
                                                    const NidList& sender_nids,
                                                    EventQueue::Entry& entry);
  void grow_buckets();
  Buffer* find_linked(BufferId id);

  const unsigned worker_;
  SpinLock lock_;
  Slab<Buffer> slab_;
  std::vector<Chain> buckets_;  // Entries with no ignore bits, by portal and match bits.
  unsigned shift_ = 61;
  std::array<Chain, portal_count> masked_;
};

}  // namespace ulnet::core
