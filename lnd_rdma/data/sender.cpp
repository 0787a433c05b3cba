#include "lnd_rdma/data/sender.hpp"

#include "lnd_rdma/data/immediates.hpp"

namespace ulnet::rdma {

void Sender::greet(std::optional<Features> features) {
  to_confirm_ = features;
  if (!features) ask_for_noop();
}

void Sender::ask_for_noop() {
  noop_due_ = true;
  out_.wake();
}

void Sender::ask_for_probe() {
  probe_due_ = true;
  out_.wake();
}

bool Sender::pump() {
  copies_.accept(false);
  if (to_confirm_) [[unlikely]] {
    if (!out_.can_post(1)) return false;
    out_.post(FrameType::noop, {.noop = true}, [&](FrameBuffer frame, std::uint8_t credits) {
      const auto address = out_.loan ? std::optional{out_.loan->own_address()} : std::nullopt;
      return out_.codec.confirmation(frame, credits, *to_confirm_, address);
    });
    out_.enable(*std::exchange(to_confirm_, std::nullopt));
    ++out_.tally.noops_sent;
  }
  if (copies_.holds_any()) copies_.post_all();
  sinks_.bind_waits = false;
  // Answers need no credit. Bulk goes last, so that it delays nothing short.
  if (sinks_.has_answers()) sinks_.post_answers();
  post_messages();
  if (sinks_.bind_waits) [[unlikely]] {
    probe_due_ = true;  // A probe's completion retires the unsignalled tail.
  } else if (sources_.has_writes()) {
    sources_.post_writes();
  }
  if (out_.credits.must_return() || noop_due_ || probe_due_) post_upkeep();

  copies_.accept(sends_.empty() && !sinks_.bind_waits);
  out_.connection.backlog = !sends_.empty() || !deferred_.empty() || sinks_.has_answers() ||
                            sources_.has_writes() || out_.credits.must_return() || noop_due_;
  return out_.queue.end();
}

[[gnu::always_inline]] inline void Sender::post_messages() {
  while (lnd::Send* send = deferred_.pop_front()) {
    if (post_request(*send)) continue;
    deferred_.push_front(*send);
    break;
  }
  while (!sends_.empty() && !sinks_.bind_waits) {
    if (!out_.credits.can_send_immediate()) return ++out_.tally.credit_waits;
    if (!out_.can_post(1)) return;
    lnd::Send& send = *sends_.pop_front();
    if (!goes_by_rdma(send)) {
      post_immediate(out_, send, sends_);
    } else if (!deferred_.empty() || !post_request(send)) {
      deferred_.push_back(send);
    }
  }
}

[[gnu::always_inline]] inline bool Sender::goes_by_rdma(const lnd::Send& send) {
  const lnd::Payload& payload = send.payload;
  if (payload.size() <= max_immediate_bytes && !payload.on_device()) [[likely]]
    return false;
  if (payload.empty()) return false;
  // A kernel loses the end of a reply that is shorter than its sink.
  if (send.header.type == wire::MessageType::get) return out_.extended || send.exact_size;
  // Device memory that cannot be chained cannot be copied either.
  return payload.size() > max_immediate_bytes || !can_chain(out_, payload);
}

// Returns false if the request has to wait.
bool Sender::post_request(lnd::Send& send) {
  if (!out_.credits.can_send_request()) {
    ++out_.tally.credit_waits;
    return false;
  }
  if (!out_.can_post(2)) return false;
  if (transfers_.spare() == nullptr) {
    out_.starve();
    return false;
  }
  if (send.header.type == wire::MessageType::get) return sinks_.post_get_request(send);
  sources_.post_put_request(send);
  return true;
}

void Sender::post_upkeep() {
  // A write of no bytes is acknowledged without the peer's software or buffers, so a peer that is
  // merely slow passes. Not every iWARP adapter takes one.
  if (std::exchange(probe_due_, false) && out_.queue.settled() && out_.queue.room() != 0) {
    ++out_.tally.probes_sent;
    if (out_.worker.device->can.transport == Transport::iwarp) {
      noop_due_ = true;
    } else {
      out_.queue.add_probe();
    }
  }

  const bool wanted = out_.credits.must_return() || (noop_due_ && out_.queue.settled());
  if (wanted && !(out_.credits.can_send_noop() && out_.can_post(1))) return;
  noop_due_ = false;
  if (!wanted) return;
  out_.post(FrameType::noop, {.noop = true}, [&](FrameBuffer frame, std::uint8_t credits) {
    return out_.codec.noop(frame, credits);
  });
  ++out_.tally.noops_sent;
}

[[gnu::always_inline]] inline void Sender::retire(const lnd::Outcome& outcome) {
  const bool succeeded = outcome.status == Errc::ok;
  while (const Posted* posted = out_.queue.retire()) {
    if (posted->copies) {
      copies_.release(*posted->slot, succeeded);
      continue;
    }
    if (posted->slot != nullptr) out_.slots.give(*posted->slot);
    for (lnd::Send* next = posted->sends; next != nullptr;) {
      out_.worker.host.sent(*std::exchange(next, next->next), outcome);
    }
    if (posted->transfer != nullptr && succeeded) transfers_.finish(*posted->transfer);
    if (posted->noop) out_.credits.noop_completed();
  }
}

void Sender::completed(std::uint32_t position) {
  static constexpr lnd::Outcome success{};  // Copying a freshly written one would stall.
  const bool slots_ran_out = out_.slots.empty();
  out_.queue.cover(position);
  retire(success);
  if (slots_ran_out) out_.worker.wake_starved();
  if (out_.connection.backlog) out_.wake();
}

void Sender::fail_posted(const Cause& cause) {
  out_.queue.cover_all();
  retire({cause.status, cause.health});
  copies_.fail();
}

void Sender::fail_unposted(const Cause& cause) {
  deferred_.append(std::move(sends_));
  while (lnd::Send* send = deferred_.pop_front()) {
    out_.worker.host.sent(*send, {cause.status, cause.health, true});
  }
}

}  // namespace ulnet::rdma
