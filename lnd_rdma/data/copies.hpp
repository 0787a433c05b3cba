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
    accepts_compact_ = on && out_.codec.has(feature_compact_frames);
    if (!on) batch_end_ = 0;
  }

  bool add(const wire::Header& header, const lnd::Payload& payload) {
    const std::uint32_t size = payload.size();
    if (header.portal > UINT16_MAX) return false;
    std::byte* start = end_;
    const std::uintptr_t needed = address_of(start) + compact::max_header_bytes + size;
    if (needed <= batch_end_) {
      ++joined_;
      credits_field_[-1] |= compact::followed;
    } else if (accepts_compact_ && unposted_frames_ == 0 && may_start_frame() &&
               needed + sizeof(Prefix) <= address_of(slot_end_)) {
      start = start_frame();
    } else {
      return add_to_new_frame(header, payload);
    }
    return append(start + put_compact(start, header, size), payload, size);
  }

  // The usual turn has one frame for a connection, and that needs no completion. Returns false, and
  // does nothing, in any other case.
  bool post_alone() {
    Transmitter& out = out_;
    if (unposted_frames_ != 1 || out.queue.next_is_signalled()) return false;
    unposted_frames_ = 0;
    unposted_ = end_;
    const ibv_sge entry{address_of(frame_), static_cast<std::uint32_t>(end_ - frame_), slot_->lkey};
    if (end_frame(out.credits.hand_back())) [[likely]] {
      out.queue.send_alone(entry, IBV_SEND_INLINE);
    } else {
      out.queue.send_alone(entry, 0);
    }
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

  bool may_start_frame() const {
    return out_.credits.can_send_copy() && unposted_frames_ < out_.queue.room();
  }
  std::byte* start_frame() {
    out_.credits.spend(FrameType::immediate);
    out_.worker.flush_soon(out_.connection);
    ++unposted_frames_;
    frame_ = end_ + sizeof(Prefix);
    batch_end_ = std::min(address_of(frame_) + out_.policy.batch_bytes, address_of(slot_end_));
    return frame_;
  }
  std::uint32_t put_compact(std::byte* start, const wire::Header& header, std::uint32_t size) {
    credits_field_ = start + 1;
    return compact::immediate(FrameBuffer{start, max_frame_bytes}, static_cast<std::uint8_t>(size),
                              header);
  }
  bool append(std::byte* to, const lnd::Payload& payload, std::uint32_t size) {
    end_ = to + size;
    if (size == 0) {
      ++out_.tally.sends_header_only;
      return true;
    }
    ++payloads_;
    payload_bytes_ += size;
    const auto first = *payload.begin();
    if (first.size() != size) return gather_into(to, payload);
    std::memcpy(to, first.data(), size);
    return true;
  }
  // Returns whether the frame goes inline.
  bool end_frame(std::uint8_t credits) {
    Tally& tally = out_.tally;
    std::byte* const frame = frame_;
    Prefix prefix{static_cast<std::uint16_t>(end_ - frame), 0};
    batch_end_ = 0;
    if (out_.count_copied(prefix.size, std::exchange(payloads_, 0))) {
      prefix.flags = IBV_SEND_INLINE;
      ++tally.inline_work_requests;
    }
    tally.payload_bytes_copied += std::exchange(payload_bytes_, 0);
    if (joined_ != 0) tally.messages_batched += std::exchange(joined_, 0);
    if (compact::is_kind(*frame)) ++tally.compact_frames_sent;
    *credits_field_ = std::byte{credits};
    std::memcpy(frame - sizeof prefix, &prefix, sizeof prefix);
    return prefix.flags != 0;
  }
  [[gnu::noinline]] static bool gather_into(std::byte* to, const lnd::Payload& payload);
  [[gnu::noinline]] bool add_to_new_frame(const wire::Header& header, const lnd::Payload& payload);
  bool borrow_initiator();
  bool take_slot();
  template <class Visit>
  void hand_over_slots(std::uint8_t credits, Visit visit);
  template <class Visit>
  static void visit_frames(const std::byte* begin, const std::byte* end, Visit visit);
  void give_back(const std::byte* begin, const std::byte* end, bool never_left);

  Transmitter& out_;
  bool accepts_ = false, accepts_compact_ = false;
  unsigned unposted_frames_ = 0;
  // Of the latest frame: its messages that have a payload, their bytes, and those after its first.
  unsigned payloads_ = 0, payload_bytes_ = 0, joined_ = 0;
  unsigned slots_in_use_ = 0;
  Queue<SendSlot> slots_;               // Those that post_all() has not had.
  SendSlot* slot_ = nullptr;            // The last of them, which the next five point into.
  std::byte* frame_ = nullptr;          // The latest, after its prefix.
  std::byte* credits_field_ = nullptr;  // Of its last message.
  std::byte* end_ = nullptr;
  std::uintptr_t batch_end_ = 0;  // How far the latest frame may grow; 0 if not at all.
  std::byte* slot_end_ = nullptr;
  std::byte* unposted_ = nullptr;  // In the first slot.
};

}  // namespace ulnet::rdma
