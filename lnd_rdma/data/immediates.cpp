#include "lnd_rdma/data/immediates.hpp"

namespace ulnet::rdma {
namespace {

// Chooses the path, extends the header's entry by the payload, and returns the entries used.
[[gnu::always_inline]] inline unsigned add_payload(Transmitter& out, const lnd::Payload& payload,
                                                   SendSlot& slot, ibv_sge* entries,
                                                   bool& inlined) {
  Tally& tally = out.tally;
  const auto append_to_header = [&] {
    payload.copy_to(slot.data + entries[0].length);
    entries[0].length += payload.size();
    tally.payload_bytes_copied += payload.size();
    return 1U;
  };
  const auto copy = [&](Counter& reason) {
    ++reason;
    ++tally.sends_copy;
    return append_to_header();
  };
  const LiveSettings& live = out.worker.shared.live;
  const SendPath path = payload.on_device() ? SendPath::chain : out.policy.path;
  if (path == SendPath::copy) return copy(tally.copies_forced);

  unsigned count = 1;
  if (path != SendPath::chain) {
    inlined = entries[0].length + payload.size() <= out.policy.inline_bytes;
    if (inlined) {
      const auto any_memory = [](Bytes, ibv_sge&) { return true; };
      if (!out.worker.device->can.gathers_inline) {
        append_to_header();
      } else if (gather(payload, entries, count, out.max_gather, any_memory) != payload.size()) {
        return copy(tally.copies_too_many_fragments);
      }
      ++tally.sends_inline;
      return count;
    }
    if (path == SendPath::inlined) ++tally.inline_too_large;
    if (payload.size() < live.chain_threshold.get()) return copy(tally.copies_small);
  }

  bool unregistered = false;
  const InRegions in_regions{out.worker.device->regions, unregistered};
  if (gather(payload, entries, count, out.max_gather, in_regions) != payload.size()) {
    return copy(unregistered ? tally.copies_unregistered : tally.copies_too_many_fragments);
  }
  if (path != SendPath::chain &&
      payload.size() < (count - 1) * live.chain_fragment_threshold.get()) {
    return copy(tally.copies_small);
  }
  ++tally.sends_chain;
  return count;
}

// Whether `send` can join a batch that has so many bytes already.
bool fits_batch(const Transmitter& out, const lnd::Send* send, std::uint32_t batch_bytes) {
  if (send == nullptr) return false;
  const std::uint32_t size = send->payload.size();
  return size <= out.policy.max_copy_bytes && !send->payload.on_device() &&
         batch_bytes + compact::max_header_bytes + size <= out.policy.batch_bytes &&
         out.codec.fits_compact(send->header);
}

// These are the messages that found no credit when they were sent. They catch up in few frames.
[[gnu::noinline]] void post_batch(Transmitter& out, lnd::Send& first, Queue<lnd::Send>& later) {
  SendSlot& slot = out.slots.take();
  Queue<lnd::Send> batch;
  std::uint32_t size = 0;
  unsigned payloads = 0;
  for (lnd::Send* send = &first; send != nullptr;) {
    std::byte* const start = slot.data + size;
    const std::uint32_t payload_bytes = send->header.payload_bytes;
    size += compact::immediate(FrameBuffer{start, max_frame_bytes},
                               static_cast<std::uint8_t>(payload_bytes), send->header);
    if (payload_bytes == 0) {
      ++out.tally.sends_header_only;
    } else {
      send->payload.copy_to(slot.data + size);
      size += payload_bytes;
      out.tally.payload_bytes_copied += payload_bytes;
      ++payloads;
    }
    batch.push_back(*send);
    send = fits_batch(out, later.front(), size) ? later.pop_front() : nullptr;
    if (send != nullptr) {
      start[0] |= compact::followed;
      ++out.tally.messages_batched;
    } else {
      start[1] = std::byte{out.credits.send(FrameType::immediate)};
    }
  }
  *out.queue.next_entries() = {address_of(slot.data), size, slot.lkey};
  out.post_entries(1, out.count_copied(size, payloads), {&slot, &first});
}

}  // namespace

bool can_chain(Transmitter& out, const lnd::Payload& payload) {
  ibv_sge trial[max_gather_entries];
  unsigned count = 1;
  bool unregistered = false;
  const InRegions in_regions{out.worker.device->regions, unregistered};
  return gather(payload, trial, count, out.max_gather, in_regions) == payload.size();
}

void post_immediate(Transmitter& out, lnd::Send& send, Queue<lnd::Send>& later) {
  if (send.payload.size() <= out.policy.max_copy_bytes && fits_batch(out, &send, 0) &&
      fits_batch(out, later.front(), compact::max_header_bytes + send.payload.size())) {
    return post_batch(out, send, later);
  }
  SendSlot& slot = out.slots.take();
  const std::uint32_t header_bytes =
      out.codec.immediate(slot.bytes(), out.credits.send(FrameType::immediate), send.header);
  ibv_sge* const entries = out.queue.next_entries();
  entries[0] = {address_of(slot.data), header_bytes, slot.lkey};
  unsigned count = 1;
  bool inlined = false;
  if (send.header.payload_bytes == 0) {
    ++out.tally.sends_header_only;
    inlined = header_bytes <= out.policy.inline_bytes;
  } else {
    count = add_payload(out, send.payload, slot, entries, inlined);
  }
  send.next = nullptr;
  out.post_entries(count, inlined, {&slot, &send});
}

}  // namespace ulnet::rdma
