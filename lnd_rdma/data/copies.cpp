#include "lnd_rdma/data/copies.hpp"

namespace ulnet::rdma {
namespace {

// A worker with more slots of copies than this asks for a completion at once for each further one,
// so that its pinned memory does not grow with the number of its peers.
constexpr unsigned max_lingering_slots = 256;
// The core can tell a repeated PUT from a new one only for a minute.
constexpr std::chrono::seconds max_return_age{55};

}  // namespace

bool Copies::gather_into(std::byte* to, const lnd::Payload& payload) {
  payload.copy_to(to);
  return true;
}

bool Copies::add_to_new_frame(const wire::Header& header, const lnd::Payload& payload) {
  if (!accepts_ || !(may_start_frame() || borrow_initiator())) return false;
  const std::size_t needed = sizeof(Prefix) + immediate_header_bytes + payload.size();
  if (address_of(end_) + needed > address_of(slot_end_)) {
    if (!take_slot()) return false;
  } else if (unposted_frames_ != 0) {
    end_frame(0);
  }
  std::byte* const start = start_frame();
  credits_field_ = start + offsetof(RawCommon, credits);
  const std::uint32_t header_bytes =
      out_.codec.has(feature_compact_frames)
          ? put_compact(start, header, payload.size())
          : out_.codec.plain_immediate(FrameBuffer{start, max_frame_bytes}, 0, header);
  return append(start + header_bytes, payload, payload.size());
}

// It borrows only if the frame is then sure to be made, since nothing else would end the loan.
bool Copies::borrow_initiator() {
  return out_.loan && out_.credits.can_send_copy() && !out_.slots.empty() &&
         out_.loan->borrow_at_once();
}

bool Copies::take_slot() {
  if (out_.slots.empty()) return false;
  SendSlot& fresh = out_.slots.take();
  if (slot_ == nullptr) {
    unposted_ = fresh.data;
  } else {
    if (unposted_frames_ != 0) end_frame(0);
    slot_->end = end_;
  }
  if (++out_.worker.copy_slots > max_lingering_slots || slot_ != nullptr) out_.wake();
  ++slots_in_use_;
  slots_.push_back(*(slot_ = &fresh));
  end_ = fresh.data;
  slot_end_ = end_ + max_frame_bytes;
  out_.worker.tick_soon();  // A tick sees to the completion if no later request does.
  return true;
}

// Calls visit(slot, start of its unposted frames) for each slot, and forgets them all.
template <class Visit>
void Copies::hand_over_slots(std::uint8_t credits, Visit visit) {
  if (std::exchange(unposted_frames_, 0) != 0) end_frame(credits);
  std::exchange(slot_, nullptr)->end = end_;
  end_ = slot_end_ = nullptr;
  for (std::byte* from = unposted_; SendSlot* slot = slots_.pop_front(); from = nullptr) {
    slot->posted_at = out_.worker.now;
    visit(*slot, from != nullptr ? from : slot->data);
  }
}

template <class Visit>
void Copies::visit_frames(const std::byte* begin, const std::byte* end, Visit visit) {
  while (begin != end) {
    const auto prefix = load<Prefix>({begin, end});
    begin += sizeof prefix;
    visit(Bytes{begin, prefix.size}, prefix.flags);
    begin += prefix.size;
  }
}

void Copies::post_all() {
  if (slot_ == nullptr) return;
  SendQueue& queue = out_.queue;
  const std::uint8_t credits = unposted_frames_ != 0 ? out_.credits.hand_back() : 0;
  hand_over_slots(credits, [&](SendSlot& slot, const std::byte* unposted) {
    visit_frames(unposted, slot.end, [&](Bytes frame, unsigned flags) {
      *queue.next_entries() = {address_of(frame.data()), static_cast<std::uint32_t>(frame.size()),
                               slot.lkey};
      queue.add(IBV_WR_SEND, 1, flags);
    });
    queue.hold({.slot = &slot, .copies = true});
  });
  if (out_.worker.copy_slots > max_lingering_slots) queue.await_latest();
}

void Copies::release(SendSlot& slot, bool confirmed) {
  if (!confirmed && out_.worker.now - slot.posted_at < max_return_age) {
    give_back(slot.data, slot.end, false);
  }
  --slots_in_use_;
  --out_.worker.copy_slots;
  out_.slots.give(slot);
}

void Copies::fail() {
  if (slot_ == nullptr) return;
  hand_over_slots(0, [&](SendSlot& slot, const std::byte* unposted) {
    give_back(slot.data, unposted, false);
    give_back(unposted, slot.end, true);
    release(slot, true);
  });
}

void Copies::give_back(const std::byte* begin, const std::byte* end, bool never_left) {
  Codec as_peer{out_.codec.outgoing().reversed()};
  as_peer.enable(feature_compact_frames | feature_batches);
  Frame frame;
  visit_frames(begin, end, [&](Bytes bytes, unsigned /*flags*/) {
    for (; !bytes.empty() && as_peer.decode(bytes, frame) == nullptr; bytes = frame.rest) {
      // No peer_lost() tells of a lost GET if the peer has another connection.
      const wire::MessageType type = frame.header.type;
      if (type != wire::MessageType::put && type != wire::MessageType::get) continue;
      frame.header.destination = out_.codec.peer();
      ++out_.tally.copies_returned;
      out_.worker.host.copy_failed(frame.header, frame.payload.data(), never_left);
    }
  });
}

}  // namespace ulnet::rdma
