// The messages of lnd::Channel::send_copy() on one connection. They are written one after another
// into a send slot, as frames that each have a small prefix, and stay there until a completion
// covers them. So a message needs no record, and a broken connection can still give it back.
#pragma once

#include "lnd_rdma/data/transmitter.hpp"

namespace ulnet::rdma {

class Copies {
 public:
  explicit Copies(Transmitter& out) : out_(out) {}

  bool holds_any() const { return slot_ != nullptr; }
  bool any_unconfirmed() const { return slots_in_use_ != 0; }
  // While it is off, add() refuses, so that copies pass nothing that waits.
  void accept(bool on) {
    accepts_ = on;
    if (!on) batch_end_ = nullptr;
  }

  [[gnu::always_inline]] bool add(const wire::Header& header, const lnd::Payload& payload) {
    const std::uint32_t size = payload.size();
    if (header.portal > UINT16_MAX) return false;
    if (address_of(end_) + compact::max_header_bytes + size <= address_of(batch_end_)) {
      *last_message_ |= compact::followed;
      ++out_.tally.messages_batched;
    } else if (!start_frame(size)) {
      return false;
    }
    std::byte* const start = last_message_ = end_;
    const FrameBuffer buffer{start, max_frame_bytes};
    std::byte* const data =
        start + (out_.codec.has(feature_compact_frames)
                     ? compact::immediate(buffer, static_cast<std::uint8_t>(size), header)
                     : out_.codec.plain_immediate(buffer, 0, header));
    end_ = data + size;
    if (size == 0) {
      ++out_.tally.sends_header_only;
      return true;
    }
    ++payloads_;
    out_.tally.payload_bytes_copied += size;
    payload.copy_to(data);
    return true;
  }

  // The usual turn has one frame for a connection, and that needs no completion. Returns false, and
  // does nothing, in any other case.
  [[gnu::always_inline]] bool post_alone() {
    if (unposted_frames_ != 1 || out_.queue.next_is_signalled()) return false;
    unposted_frames_ = 0;
    const Prefix prefix = end_frame(out_.credits.hand_back());
    unposted_ = end_;
    out_.queue.send_alone({address_of(frame_), prefix.size, slot_->lkey}, prefix.flags);
    return true;
  }
  // Adds every unposted frame to the send queue's requests, and leaves the slots to that queue.
  void post_all();

  // A slot of post_all() has been retired, with or without success.
  void release(SendSlot& slot, bool confirmed);
  // Once the connection has closed, gives back all that post_all() has not had.
  void fail();

 private:
  struct Prefix {
    std::uint16_t size;
    std::uint16_t flags;  // Of the work request.
  };

  [[gnu::always_inline]] bool start_frame(std::uint32_t payload_bytes) {
    if (!accepts_ || !out_.credits.can_send_copy() || unposted_frames_ >= out_.queue.room()) {
      return false;
    }
    const std::size_t needed = sizeof(Prefix) + immediate_header_bytes + payload_bytes;
    if (address_of(end_) + needed > address_of(slot_end_)) [[unlikely]] {
      if (!take_slot()) return false;
    } else if (unposted_frames_ != 0) {
      end_frame(0);
    }
    out_.credits.spend(FrameType::immediate);
    out_.worker.flush_soon(out_.connection);
    ++unposted_frames_;
    frame_ = end_ += sizeof(Prefix);
    batch_end_ = frame_ + std::min<std::size_t>(out_.policy.batch_bytes, slot_end_ - frame_);
    return true;
  }
  [[gnu::always_inline]] Prefix end_frame(std::uint8_t credits) {
    const bool is_compact = compact::is_kind(*frame_);
    last_message_[is_compact ? 1 : offsetof(RawCommon, credits)] = std::byte{credits};
    if (is_compact) ++out_.tally.compact_frames_sent;
    Prefix prefix{static_cast<std::uint16_t>(end_ - frame_), 0};
    if (out_.count_copied(prefix.size, std::exchange(payloads_, 0))) {
      prefix.flags = IBV_SEND_INLINE;
      ++out_.tally.inline_work_requests;
    }
    std::memcpy(frame_ - sizeof prefix, &prefix, sizeof prefix);
    batch_end_ = nullptr;
    return prefix;
  }
  [[gnu::noinline]] bool take_slot();
  template <class Visit>
  void hand_over_slots(std::uint8_t credits, Visit visit);
  template <class Visit>
  static void visit_frames(const std::byte* begin, const std::byte* end, Visit visit);
  void give_back(const std::byte* begin, const std::byte* end, bool never_left);

  Transmitter& out_;
  bool accepts_ = false;
  unsigned unposted_frames_ = 0;
  unsigned payloads_ = 0;  // Messages of the latest frame that have one.
  unsigned slots_in_use_ = 0;
  Queue<SendSlot> slots_;       // Those that post_all() has not had.
  SendSlot* slot_ = nullptr;    // The last of them, which the next five point into.
  std::byte* frame_ = nullptr;  // The latest, after its prefix.
  std::byte* last_message_ = nullptr;
  std::byte* end_ = nullptr;
  std::byte* batch_end_ = nullptr;  // How far the latest frame may grow; null if not at all.
  std::byte* slot_end_ = nullptr;
  std::byte* unposted_ = nullptr;  // In the first slot.
};

}  // namespace ulnet::rdma
