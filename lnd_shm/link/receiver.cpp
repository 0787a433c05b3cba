#include "lnd_shm/link/receiver.hpp"

#include <utility>

#include <ulnet/lnd/payload_check.hpp>

#include "lnd_shm/link/slots.hpp"

namespace ulnet::shm {
namespace {

// These bound one call of advance(), so that one peer cannot keep the worker.
constexpr unsigned max_messages_per_turn = 64, max_transfer_frames_per_turn = 8;
constexpr std::size_t fetched_bytes_per_turn = 256 << 10;

constexpr Fault bad_header{Errc::protocol_error, "it wrote a malformed LNet header"};

Errc decode_direct(const RawDirect& raw, wire::Header& header) {
  using wire::detail::RawTail;
  std::array<std::byte, sizeof(RawTail)> tail;
  const std::array<le32, 4> start{raw.destination_pid, header.source.pid, raw.type.get(false),
                                  raw.payload_bytes.get(false)};
  store(tail, start);
  store(tail, raw.rest, offsetof(RawTail, node_cookie));
  return wire::detail::decode_tail(tail, header);
}

}  // namespace

[[gnu::flatten]] bool Receiver::read_messages() {
  unsigned count = 0;
  for (; count < max_messages_per_turn; ++count) {
    const auto kind = messages_.next_kind();
    if (!kind || paused_ || held_message_.receive != nullptr || fault_.status != Errc::ok) break;
    read_message(*kind);
  }
  return count != 0;
}

void Receiver::read_message(unsigned kind) {
  const bool direct = kind == direct_message;
  const std::byte* frame = messages_.frame();
  wire::Header header{{context_.nid}, peer_};
  const bool decoded =
      direct ? decode_direct(snapshot<RawDirect>(frame + stamp_bytes), header) == Errc::ok
             : decode(snapshot<RawHeader>(frame + stamp_bytes), header);
  if (!decoded || header.payload_bytes > max_small_bytes) return fail(bad_header);
  ++context_.counters.messages_received;

  const std::uint32_t headers = stamp_bytes + (direct ? sizeof(RawDirect) : sizeof(RawHeader));
  if (direct && context_.host.arrived_whole(channel_, header, frame + headers)) [[likely]] {
    return messages_.release(headers + header.payload_bytes);
  }
  const lnd::Verdict verdict = judge(header, no_slot);
  const Held message{verdict.receive, headers, header.payload_bytes};
  verdict.kind == lnd::Verdict::hold ? void(held_message_ = message) : deliver(message);
}

// A user process has no say in its name, and forwards for nobody.
bool Receiver::decode(const RawHeader& raw, wire::Header& header) {
  if (wire::decode_header16(raw, header) != Errc::ok) return false;
  if ((peer_.pid & user_pid_flag) != 0) header.source = peer_;
  return true;
}

lnd::Verdict Receiver::judge(const wire::Header& header, std::uint64_t slot) {
  lnd::Verdict verdict{lnd::Verdict::place};
  if (context_.screen && header.source.nid != peer_.nid) {
    verdict.kind = context_.screen(header.source.nid, peer_);
  }
  if (verdict.kind == lnd::Verdict::place) verdict = context_.host.arrived(header, peer_);
  if (verdict.kind == lnd::Verdict::protocol_error) {
    fail({Errc::protocol_error, "it sent a message that breaks LNet's rules"});
  }
  if (verdict.kind != lnd::Verdict::place && verdict.kind != lnd::Verdict::hold) return {};
  if (verdict.kind == lnd::Verdict::hold) ++context_.counters.messages_held;
  verdict.receive->scratch[0] = tag_;
  verdict.receive->scratch[1] = slot;
  return verdict;
}

void Receiver::deliver(const Held& message) {
  if (message.receive != nullptr) {
    // For a GET the host names the data of the answer, which a REPLY will carry.
    if (message.payload_bytes != 0) {
      message.receive->payload.copy_from(messages_.frame() + message.headers_bytes);
    }
    context_.host.received(*message.receive, Errc::ok);
  }
  messages_.release(message.headers_bytes + message.payload_bytes);
}

void Receiver::skip_held(Errc status) {
  if (held_message_.receive == nullptr) return;
  context_.host.received(*std::exchange(held_message_.receive, nullptr), status);
  deliver(held_message_);
}

void Receiver::resume(lnd::Receive& receive) {
  if (receive.scratch[1] == no_slot) return deliver(std::exchange(held_message_, {}));
  held_ &= ~bit_of(receive.scratch[1]);
  ready_ |= bit_of(receive.scratch[1]);
}

void Receiver::abort(lnd::Receive& receive) {
  for_each_slot(ready_ | asked_, [&](unsigned slot) {
    if (slots_[slot].receive == &receive) finish(slot, Errc::cancelled);
  });
}

bool Receiver::advance_transfers() {
  bool moved = read_transfer_frames(max_transfer_frames_per_turn);
  for_each_slot(held_ | ready_ | asked_, [&](unsigned slot) {
    if (!is_revoked(slot)) return;
    finish(slot, Errc::truncated);
    moved = true;
  });
  for (std::size_t size = 0; ready_ != 0 && size < fetched_bytes_per_turn; moved = true) {
    size += fetch(oldest_of(ready_, slots_));
  }
  return moved;
}

bool Receiver::read_transfer_frames(unsigned most) {
  unsigned count = 0;
  for (; count < most && fault_.status == Errc::ok; ++count) {
    const auto kind = transfers_.next_kind();
    if (!kind) break;
    *kind == announcement ? read_announcement() : read_chunk();
  }
  return count != 0;
}

void Receiver::read_announcement() {
  const auto raw = snapshot<RawAnnouncement>(transfers_.frame() + stamp_bytes);
  transfers_.release(stamp_bytes + sizeof raw);
  wire::Header header;
  if (!decode(raw.header, header) || header.payload_bytes == 0) return fail(bad_header);
  const unsigned slot = raw.ticket % slot_count;
  if (((held_ | ready_ | asked_) & bit_of(slot)) != 0 || raw.piece_count > max_fragments) {
    return fail({Errc::protocol_error, "it announced a transfer against the rules"});
  }
  slots_[slot] = {raw.ticket, raw.witness_address, nullptr, raw.piece_count};
  if (is_revoked(slot)) return finish(slot, Errc::cancelled);
  ++context_.counters.messages_received;
  const lnd::Verdict verdict = judge(header, slot);
  if (verdict.receive == nullptr) return finish(slot, Errc::no_match);
  slots_[slot].receive = verdict.receive;
  (verdict.kind == lnd::Verdict::hold ? held_ : ready_) |= bit_of(slot);
}

// Chunks that were on their way when we finished their transfer are dropped.
void Receiver::read_chunk() {
  const auto raw = snapshot<RawChunk>(transfers_.frame() + stamp_bytes);
  if (raw.size_bytes > max_chunk_bytes) {
    return fail({Errc::protocol_error, "it wrote a chunk that is too large"});
  }
  const unsigned slot = raw.ticket % slot_count;
  Transfer& transfer = slots_[slot];
  if ((asked_ & bit_of(slot)) != 0 && transfer.ticket == raw.ticket) {
    const lnd::Payload rest = transfer.receive->payload.from(transfer.placed_bytes);
    const std::uint32_t size = std::min<std::uint32_t>(rest.size(), raw.size_bytes);
    rest.slice(0, size).copy_from(transfers_.frame() + line_bytes);
    context_.counters.buffered_bytes += size;
    transfer.placed_bytes += size;
    if (size == rest.size()) finish(slot, Errc::ok);
  }
  transfers_.release(line_bytes + raw.size_bytes);
}

bool Receiver::is_revoked(unsigned slot) const {
  return in_.revoked_tickets[slot].load(std::memory_order_acquire) == slots_[slot].ticket;
}

std::size_t Receiver::fetch(unsigned slot) {
  const Transfer& transfer = slots_[slot];
  const lnd::Payload sink = transfer.receive->payload;
  if (sink.empty()) {
    finish(slot, Errc::ok);
    return 0;
  }
  const auto result =
      transfer.piece_count != 0 && memory_.is_readable()
          ? memory_.read(in_, slot, transfer.piece_count, transfer.witness_address, sink)
          : PeerMemory::Read::failed;
  if (result != PeerMemory::Read::done) {
    if (result == PeerMemory::Read::refused) ++context_.counters.one_copy_refusals;
    ask(slot);
    return 0;
  }
  // What we have read after a revocation may be anything that the sender keeps there now. The
  // read-modify-write orders this look behind the copy.
  const bool revoked = in_.revoked_tickets[slot].fetch_add(0) == transfer.ticket;
  revoked ? fill_with_zeros(sink) : void(context_.counters.one_copy_bytes += sink.size());
  finish(slot, revoked ? Errc::truncated : Errc::ok);
  return sink.size();
}

void Receiver::ask(unsigned slot) {
  if (!lnd::is_writable(slots_[slot].receive->payload)) return finish(slot, Errc::bad_address);
  ready_ &= ~bit_of(slot);
  asked_ |= bit_of(slot);
  context_.has_asked = true;
  in_.answers[slot].store(answer_word(slots_[slot].ticket, Answer::send_chunks),
                          std::memory_order_release);
}

void Receiver::finish(unsigned slot, Errc status) {
  for (SlotMask* each : {&held_, &ready_, &asked_}) *each &= ~bit_of(slot);
  in_.answers[slot].store(answer_word(slots_[slot].ticket, Answer::finished),
                          std::memory_order_release);
  if (lnd::Receive* receive = std::exchange(slots_[slot].receive, nullptr)) {
    context_.host.received(*receive, status);
  }
}

bool Receiver::time_transfers() {
  for_each_slot(asked_, [&](unsigned slot) {
    if (++slots_[slot].waited_s > context_.timeout_s) {
      fail({Errc::timed_out, "it announced a payload, and did not send it in time"});
    }
  });
  return asked_ != 0;
}

// The counts end it, though the peer may go on writing.
void Receiver::drain() {
  if (fault_.status == Errc::protocol_error) return;
  const Fault earlier = std::exchange(fault_, {});
  for (std::size_t left = MessageRing::capacity_bytes / line_bytes; left != 0; --left) {
    skip_held(Errc::connection_lost);
    const auto kind = messages_.next_kind();
    if (!kind || fault_.status != Errc::ok) break;
    read_message(*kind);
  }
  read_transfer_frames(TransferRing::capacity_bytes / line_bytes);
  fail(earlier);
}

// Transfers get no answer, which their sender would take for success.
void Receiver::end(Errc status) {
  skip_held(status);
  for_each_slot(held_ | ready_ | asked_,
                [&](unsigned slot) { context_.host.received(*slots_[slot].receive, status); });
  held_ = ready_ = asked_ = 0;
  fail({status, "it is closed"});
}

}  // namespace ulnet::shm
