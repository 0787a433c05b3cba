// What a connection posts, in which order, and the three paths of an IMMEDIATE's payload.
// Forcing the per-message steps inline saves a sixth of the instructions.
#include <ulnet/support/format.hpp>

#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

void Connection::enqueue(lnd::Send& send) {
  send.scratch[0] = address_of(this);
  sends_.push_back(send);
  mark_dirty();
}

[[gnu::always_inline]] inline bool Connection::has_work() const {
  return !sends_.empty() || !deferred_.empty() || !put_acks_.empty() || !revocations_.empty() ||
         !writes_.empty() || credits_.must_return() || noop_due_ || probe_due_ || confirmation_due_;
}

void Connection::pump() {
  if (state_ != State::open) return;
  // Before any credit leaves: the spare buffers cover less than one batch.
  if (ReceiveQueue* receives = link_->receives();
      receives != nullptr && receives->batch_is_full()) {
    ++tally_.receive_posts;
    if (const int cause = receives->repost()) [[unlikely]] {
      return close({Errc::io_error, lnd::Health::local_dropped,
                    [&] { return fail_errno(cause, "cannot post receive buffers").detail; }});
    }
  }
  if (!has_work()) return;

  read_live_settings();
  send_queue_.begin();
  if (confirmation_due_) [[unlikely]] {
    if (!can_post(1)) return;
    SendSlot& slot = worker_.device->slots.take();
    post_frame(slot,
               codec_.confirmation(slot.bytes(), credits_.send(FrameType::noop), *terms_.features),
               {.noop = true});
    codec_.enable(*terms_.features);
    confirmation_due_ = noop_due_ = false;
    ++tally_.noops_sent;
    ++tally_.connections_extended;
  }
  bind_waits_ = false;
  // Answers need no credit. Bulk goes last, so that it delays nothing short.
  if (!revocations_.empty()) post_revocations();
  if (!put_acks_.empty()) post_put_acks();
  post_messages();
  if (!writes_.empty() && !bind_waits_) post_writes();
  if (credits_.must_return() || noop_due_ || probe_due_) post_upkeep();
  if (!send_queue_.end()) return;

  last_sent_ = worker_.now;
  worker_.tick_soon();
  if (send_queue_.error() != 0) [[unlikely]] {
    close({Errc::io_error, lnd::Health::local_dropped,
           [&] { return fail_errno(send_queue_.error(), "cannot post a send").detail; }});
  }
}

// If so, there is a send slot too. If not, a completion will bring this connection back.
bool Connection::can_post(unsigned work_requests) {
  if (send_queue_.room() < work_requests) [[unlikely]] {
    ++tally_.send_queue_waits;
    return false;
  }
  return !worker_.device->slots.empty() || grow_slots();
}

bool Connection::grow_slots() {
  if (worker_.now >= worker_.grow_slots_after) {
    const auto grown = or_no_memory([&] { return worker_.device->slots.grow(); });
    if (grown) return true;
    ++tally_.registration_failures;
    worker_.shared.log(LogLevel::warning, grown.error());
    worker_.grow_slots_after = worker_.now + std::chrono::seconds{1};
  }
  starve();
  return false;
}

void Connection::starve() {
  if (!std::exchange(starved, true)) worker_.starved.push_back(*this);
  worker_.tick_soon();
}

void Connection::post_messages() {
  while (!deferred_.empty()) {
    lnd::Send& send = *deferred_.pop_front();
    if (post_request(send)) continue;
    deferred_.push_front(send);
    break;
  }
  while (!sends_.empty() && !bind_waits_) {
    if (!credits_.can_send_immediate()) {
      ++tally_.credit_waits;
      return;
    }
    if (!can_post(1)) return;
    lnd::Send& send = *sends_.pop_front();
    if (!goes_by_rdma(send)) {
      post_immediate(send);
    } else if (!deferred_.empty() || !post_request(send)) {
      deferred_.push_back(send);
    }
  }
}

void Connection::post_upkeep() {
  // A write of no bytes is acknowledged without the peer's software or buffers, so a peer that is
  // merely slow passes. Not every iWARP adapter takes one.
  if (probe_due_ && send_queue_.settled() && send_queue_.room() != 0) {
    ++tally_.probes_sent;
    if (worker_.device->can.transport == Transport::iwarp) {
      noop_due_ = true;
    } else {
      send_queue_.add_empty_write();
    }
  }
  probe_due_ = false;

  const bool wanted = credits_.must_return() || (noop_due_ && send_queue_.settled());
  if (wanted && !(credits_.can_send_noop() && can_post(1))) return;
  noop_due_ = false;
  if (!wanted) return;
  SendSlot& slot = worker_.device->slots.take();
  post_frame(slot, codec_.noop(slot.bytes(), credits_.send(FrameType::noop)), {.noop = true});
  ++tally_.noops_sent;
}

[[gnu::always_inline]] inline bool Connection::goes_by_rdma(const lnd::Send& send) {
  const lnd::Payload& payload = send.payload;
  if (payload.size() <= max_immediate_bytes && !payload.on_device()) [[likely]]
    return false;
  if (payload.empty()) return false;
  // A kernel loses the end of a reply that is shorter than its sink.
  if (send.header.type == wire::MessageType::get) return extended_ || send.exact_size;
  if (payload.size() > max_immediate_bytes) return true;
  ibv_sge trial[max_gather_entries];  // Device memory that cannot be chained cannot be copied.
  return gather_registered(payload, trial).entries == 0;
}

void Connection::read_live_settings() {
  const LiveSettings& live = worker_.shared.live;
  send_path_ = live.send_path.get();
  const unsigned threshold = live.inline_threshold_or(worker_.device->can.inline_threshold);
  inline_limit_ = send_path_ == SendPath::inlined ? max_inline_ : std::min(max_inline_, threshold);
}

[[gnu::always_inline]] inline void Connection::count_frame(const SendSlot& slot, bool inlined) {
  if (inlined) ++tally_.inline_work_requests;
  if (compact::is_kind(slot.data[0])) ++tally_.compact_frames_sent;
}

ibv_send_wr& Connection::post_frame(SendSlot& slot, std::uint32_t size_bytes, Posted posted) {
  const bool inlined = size_bytes <= inline_limit_;
  *send_queue_.next_entries() = {address_of(slot.data), size_bytes, slot.lkey};
  posted.slot = &slot;
  count_frame(slot, inlined);
  return send_queue_.add(IBV_WR_SEND, 1, inlined ? IBV_SEND_INLINE : 0, posted);
}

[[gnu::always_inline]] inline void Connection::post_immediate(lnd::Send& send) {
  SendSlot& slot = worker_.device->slots.take();
  const std::uint32_t header_bytes =
      codec_.immediate(slot.bytes(), credits_.send(FrameType::immediate), send.header);
  if (send.header.payload_bytes == 0) {
    ++tally_.sends_header_only;
    post_frame(slot, header_bytes, {.send = &send});
    return;
  }
  ibv_sge* const entries = send_queue_.next_entries();
  entries[0] = {address_of(slot.data), header_bytes, slot.lkey};
  bool inlined = false;
  const unsigned count = add_payload(send.payload, slot, entries, inlined);
  count_frame(slot, inlined);
  send_queue_.add(IBV_WR_SEND, count, inlined ? IBV_SEND_INLINE : 0, {&slot, &send});
}

// Chooses the path, extends the header's entry by the payload, and returns the entries used.
[[gnu::always_inline]] inline unsigned Connection::add_payload(const lnd::Payload& payload,
                                                               SendSlot& slot, ibv_sge* entries,
                                                               bool& inlined) {
  const auto append_to_header = [&] {
    payload.copy_to(slot.data + entries[0].length);
    entries[0].length += payload.size();
    tally_.payload_bytes_copied += payload.size();
    return 1U;
  };
  const auto copy = [&](Counter& reason) {
    ++reason;
    ++tally_.sends_copy;
    return append_to_header();
  };
  const LiveSettings& live = worker_.shared.live;
  const SendPath path = payload.on_device() ? SendPath::chain : send_path_;
  if (path == SendPath::copy) return copy(tally_.copies_forced);

  if (path != SendPath::chain) {
    inlined = entries[0].length + payload.size() <= inline_limit_;
    if (inlined) {
      const unsigned count = gathers_inline_ ? gather_inline(payload, entries) : append_to_header();
      if (count == 0) return copy(tally_.copies_too_many_fragments);
      ++tally_.sends_inline;
      return count;
    }
    if (path == SendPath::inlined) ++tally_.inline_too_large;
    if (payload.size() < live.chain_threshold.get()) return copy(tally_.copies_small);
  }

  const Gathered chain = gather_registered(payload, entries);
  if (chain.entries == 0) {
    return copy(chain.unregistered ? tally_.copies_unregistered : tally_.copies_too_many_fragments);
  }
  if (path != SendPath::chain &&
      payload.size() < (chain.entries - 1) * live.chain_fragment_threshold.get()) {
    return copy(tally_.copies_small);
  }
  ++tally_.sends_chain;
  return chain.entries;
}

// Both gatherers fill the entries after the header's, and merge fragments that adjoin.
[[gnu::always_inline]] inline unsigned Connection::gather_inline(const lnd::Payload& payload,
                                                                 ibv_sge* entries) const {
  if (const auto first = *payload.begin(); first.size() == payload.size() && max_gather_ > 1) {
    entries[1] = {address_of(first.data()), payload.size(), 0};
    return 2;
  }
  unsigned count = 1;
  for (const auto piece : payload) {
    const auto size = static_cast<std::uint32_t>(piece.size());
    ibv_sge& last = entries[count - 1];
    if (count > 1 && last.addr + last.length == address_of(piece.data())) {
      last.length += size;
    } else if (count == max_gather_) {
      return 0;
    } else {
      entries[count++] = {address_of(piece.data()), size, 0};
    }
  }
  return count;
}

[[gnu::always_inline]] inline Connection::Gathered Connection::gather_registered(
    const lnd::Payload& payload, ibv_sge* entries) {
  RegionView& regions = worker_.device->regions;
  regions.refresh();
  unsigned count = 1;
  for (const auto piece : payload) {
    const RegionKey* region = regions.find(piece);
    if (region == nullptr) return {0, true};
    const ibv_sge entry{region->device_address(piece.data()),
                        static_cast<std::uint32_t>(piece.size()), region->lkey};
    ibv_sge& last = entries[count - 1];
    if (count > 1 && last.lkey == entry.lkey && last.addr + last.length == entry.addr) {
      last.length += entry.length;
    } else if (count == max_gather_) {
      return {};
    } else {
      entries[count++] = entry;
    }
  }
  return {count};
}

void Connection::sends_completed(std::uint32_t position) {
  static constexpr lnd::Outcome success{};  // Copying a freshly written one would stall.
  unsigned count = send_queue_.covered_by(position);
  assert(count <= send_queue_.outstanding());
  stalled_ticks_ = 0;
  SendSlots& slots = worker_.device->slots;
  const bool slots_ran_out = slots.empty();
  for (; count != 0; --count) {
    const Posted& posted = send_queue_.retire();
    if (posted.slot != nullptr) slots.give(*posted.slot);
    if (posted.send != nullptr) {
      worker_.host.sent(*posted.send, success);
    } else if (posted.transfer != nullptr) {
      finish(*posted.transfer);
    } else if (posted.noop) {
      credits_.noop_completed();
    }
  }
  if (slots_ran_out) worker_.wake_starved();
  mark_dirty();
}

}  // namespace ulnet::rdma
