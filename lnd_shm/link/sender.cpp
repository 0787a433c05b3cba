#include "lnd_shm/link/sender.hpp"

#include <ulnet/lnd/payload_check.hpp>

#include "lnd_shm/link/slots.hpp"

namespace ulnet::shm {
namespace {

// The payload of a GET is its sink, which is left to the REPLY.
lnd::Payload outgoing_payload(const lnd::Send& send) {
  return send.header.payload_bytes == 0 ? lnd::Payload{} : send.payload;
}

// A small payload that cannot be read is made a transfer, which has a way to fail at both ends.
bool fits_message_ring(const lnd::Send& send) {
  return send.header.payload_bytes <= max_small_bytes &&
         lnd::holds_for_all(outgoing_payload(send), [](std::span<const std::byte> run) {
           return run.size() <= Sender::max_unchecked_bytes || can_read(run);
         });
}

RawDirect encode_direct(const wire::Header& header) {
  std::array<std::byte, sizeof(wire::detail::RawTail)> tail;
  wire::detail::encode_tail(header, tail);
  return {header.destination.pid, static_cast<std::uint16_t>(header.type),
          static_cast<std::uint16_t>(header.payload_bytes),
          load<decltype(RawDirect::rest)>(tail, offsetof(wire::detail::RawTail, node_cookie))};
}

}  // namespace

bool Sender::write_message(const wire::Header& header, const lnd::Payload& payload) {
  const bool direct = header.source == ProcessId{context_.nid} && header.destination.nid == peer_;
  const std::size_t headers = stamp_bytes + (direct ? sizeof(RawDirect) : sizeof(RawHeader));
  std::byte* frame = messages_.claim(headers + header.payload_bytes);
  if (frame == nullptr) return false;
  // The reader polls the first cache line, and would take it back between two distant writes.
  if (header.payload_bytes != 0) payload.copy_to(frame + headers);
  if (direct) [[likely]] {
    store({frame, headers}, encode_direct(header), stamp_bytes);
  } else {
    wire::encode_header16(
        header, std::span<std::byte, sizeof(RawHeader)>{frame + stamp_bytes, sizeof(RawHeader)});
  }
  messages_.publish(direct ? direct_message : addressed_message, headers + header.payload_bytes);
  ++context_.counters.messages_sent;
  context_.counters.payload_bytes_copied += header.payload_bytes;
  return true;
}

void Sender::send(lnd::Send& send) {
  const bool small = fits_message_ring(send);
  Queue<lnd::Send>& queue = small ? small_ : large_;
  const bool is_first = queue.empty();
  queue.push_back(send);
  if (!is_first || !(small ? write_small() : announce())) ++context_.counters.sends_queued;
}

bool Sender::write_small() {
  lnd::Send* send = small_.front();
  if (send == nullptr || !write_message(send->header, outgoing_payload(*send))) return false;
  context_.host.sent(*small_.pop_front(), {});
  return true;
}

bool Sender::announce() {
  if (large_.empty()) return false;
  for_each_slot(taken_ & ~sending_, [&](unsigned slot) {
    if (is_answered(slot, Answer::finished)) taken_ &= ~bit_of(slot);
  });
  constexpr std::size_t size_bytes = stamp_bytes + sizeof(RawAnnouncement);
  const unsigned slot = std::countr_one(taken_);
  std::byte* frame = slot < slot_count ? transfers_.claim(size_bytes) : nullptr;
  if (frame == nullptr) return false;

  lnd::Send& send = *large_.pop_front();
  slots_[slot] = {++announced_ * slot_count + slot, &send};
  taken_ |= bit_of(slot);
  sending_ |= bit_of(slot);
  RawAnnouncement raw{slots_[slot].ticket, 0, 0, {}};
  if (shows_addresses_) {
    raw.witness_address = reinterpret_cast<std::uintptr_t>(&out_.witness);
    raw.piece_count = list_pieces(slot, send.payload);
  }
  wire::encode_header16(send.header, raw.header);
  store({frame, size_bytes}, raw, stamp_bytes);
  transfers_.publish(announcement, size_bytes);
  ++context_.counters.messages_sent;
  return true;
}

// Returns how many there are, or 0 for too many.
std::uint32_t Sender::list_pieces(unsigned slot, const lnd::Payload& payload) {
  std::uint32_t count = 0;
  for (const auto piece : payload) {
    if (count == max_fragments) return 0;
    out_.pieces[slot][count++] = {reinterpret_cast<std::uintptr_t>(piece.data()), piece.size()};
  }
  return count;
}

bool Sender::is_answered(unsigned slot, Answer answer) const {
  return out_.answers[slot].load(std::memory_order_acquire) ==
         answer_word(slots_[slot].ticket, answer);
}

bool Sender::take_answers() {
  const SlotMask before = sending_;
  for_each_slot(sending_, [&](unsigned slot) {
    if (is_answered(slot, Answer::finished)) return complete(slot, {});
    if ((asked_ & bit_of(slot)) != 0 || !is_answered(slot, Answer::send_chunks)) return;
    if (!lnd::is_readable(slots_[slot].send->payload)) return revoke(slot, {Errc::bad_address});
    asked_ |= bit_of(slot);
  });
  return sending_ != before;
}

bool Sender::write_chunks() {
  constexpr unsigned most_chunks = TransferRing::capacity_bytes / max_chunk_bytes;
  unsigned count = 0;
  for (; asked_ != 0 && count < most_chunks; ++count) {
    const unsigned slot = oldest_of(asked_, slots_);
    Transfer& transfer = slots_[slot];
    const lnd::Payload rest = transfer.send->payload.from(transfer.sent_bytes);
    const std::uint32_t size = std::min<std::uint32_t>(rest.size(), max_chunk_bytes);
    std::byte* frame = transfers_.claim(line_bytes + size);
    if (frame == nullptr) break;
    rest.slice(0, size).copy_to(frame + line_bytes);
    store({frame, line_bytes}, RawChunk{transfer.ticket, size}, stamp_bytes);
    transfers_.publish(chunk, line_bytes + size);
    context_.counters.payload_bytes_copied += size;
    transfer.sent_bytes += size;
    if (size == rest.size()) complete(slot, {});
  }
  return count != 0;
}

bool Sender::advance() {
  bool moved = false;
  while (write_small()) moved = true;
  moved |= take_answers();
  while (announce()) moved = true;
  return write_chunks() || moved;
}

void Sender::complete(unsigned slot, const lnd::Outcome& outcome) {
  sending_ &= ~bit_of(slot);
  asked_ &= ~bit_of(slot);
  context_.host.sent(*slots_[slot].send, outcome);
}

// The receiver may be reading the memory now. It looks at the revocation afterwards, and so knows
// whether the memory could have had another use by then.
void Sender::revoke(unsigned slot, const lnd::Outcome& outcome) {
  out_.revoked_tickets[slot].exchange(slots_[slot].ticket);
  complete(slot, outcome);
}

void Sender::abort(lnd::Send& send, bool expired) {
  // A peer that is only slow is no fault of the path, until the deadline.
  const auto health = expired ? lnd::Health::network_timeout : lnd::Health::local_aborted;
  if (small_.remove(send) || large_.remove(send)) {
    return context_.host.sent(send, {Errc::cancelled, health, true});
  }
  for_each_slot(sending_, [&](unsigned slot) {
    if (slots_[slot].send == &send) revoke(slot, {Errc::cancelled});
  });
}

void Sender::end(Errc status, lnd::Health health) {
  for_each_slot(sending_, [&](unsigned slot) {
    is_answered(slot, Answer::finished) ? complete(slot, {}) : revoke(slot, {status, health});
  });
  small_.append(std::move(large_));
  while (lnd::Send* send = small_.pop_front()) context_.host.sent(*send, {status, health, true});
}

}  // namespace ulnet::shm
