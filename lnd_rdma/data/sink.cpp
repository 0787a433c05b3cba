// The receiving end of a bulk transfer: expose the memory, wait for DONE, revoke the key.
#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

Fault Connection::take_put_request(const Frame& frame) {
  if (worker_.transfers.spare() == nullptr) return out_of_memory;
  const lnd::Verdict verdict = worker_.host.arrived(frame.header, peer());
  if (verdict.kind == lnd::Verdict::protocol_error) return unacceptable_header;
  const bool held = verdict.kind == lnd::Verdict::hold;
  Transfer& transfer = held ? hold(*verdict.receive, Transfer::State::held_request)
                            : start_transfer(Transfer::State::exposing);
  transfer.peer_cookie = frame.peer_cookie;
  transfer.forwarded = frame.header.destination.nid != codec_.self().nid;
  if (held) return nullptr;
  if (verdict.kind == lnd::Verdict::drop) {
    refuse_put(transfer, Errc::ok);
  } else {
    transfer.serve(*verdict.receive);
    accept_put(transfer);
  }
  return nullptr;
}

void Connection::accept_put(Transfer& transfer) {
  transfer.sink = transfer.receive->payload;
  if (transfer.sink.empty()) return refuse_put(transfer, Errc::ok);
  transfer.state = Transfer::State::exposing;
  put_acks_.push_back(transfer);
}

// With status ok, we want none of the payload and the source reports success.
void Connection::refuse_put(Transfer& transfer, Errc status) {
  transfer.state = Transfer::State::writing;
  transfer.last_message = FrameType::put_nak;
  transfer.last_status = -static_cast<std::int32_t>(status);
  writes_.push_back(transfer);
  if (lnd::Receive* receive = std::exchange(transfer.receive, nullptr)) {
    worker_.host.received(*receive, status);
  }
}

// Posts the bind. The device finishes it before the message that carries the key.
Errc Connection::expose(Transfer& transfer, Offer& offer) {
  // When Soft-RoCE sends a packet again, it also repeats each bind that is queued behind that
  // packet, and then stalls for good. So there a bind goes only into an empty queue, and the rest
  // waits.
  const auto& can = worker_.device->can;
  if (can.soft_roce && can.sink_key == SinkKey::window && !send_queue_.empty()) [[unlikely]] {
    bind_waits_ = probe_due_ = true;  // A probe's completion retires the unsignalled tail.
    return Errc::busy;
  }
  Exposure& exposure = transfer.exposure;
  // A sink is held until its peer acts, so a silent peer must not keep the others from theirs.
  exposure.lease.may_exceed_budget = staged_sinks_ == 0;
  exposure.lease.writer = link_->id();
  transfer.sink_number = sinks_offered_++;
  const Errc status = worker_.device->bulk.expose(transfer.sink, terms_.limits.max_fragments,
                                                  transfer.forwarded, exposure, offer);
  if (status == Errc::busy) starve();
  if (exposure.lease.charged_bytes != 0) ++staged_sinks_;
  if (exposure.window) send_queue_.add_bind(*exposure.window, exposure.rkey, offer.bind);
  return status;
}

void Connection::post_put_acks() {
  while (!put_acks_.empty() && can_post(2)) {
    Transfer& transfer = *put_acks_.front();
    Offer offer;
    const Errc status = expose(transfer, offer);
    if (status == Errc::busy) return;
    put_acks_.pop_front();
    if (status != Errc::ok) {
      refuse_put(transfer, status);
      continue;
    }
    transfer.state = Transfer::State::awaiting_put_done;
    transfer.deadline = worker_.now + worker_.shared.settings.timeout;
    SendSlot& slot = worker_.device->slots.take();
    post_frame(slot, codec_.put_ack(slot.bytes(), credits_.send(FrameType::put_ack),
                                    transfer.peer_cookie, transfer.cookie, offer.descriptor));
    send_queue_.expect_answer();
  }
}

bool Connection::post_get_request(lnd::Send& send) {
  Transfer& transfer = start_transfer(Transfer::State::awaiting_get_done);
  transfer.sink = send.payload;
  Offer offer;
  if (const Errc status = expose(transfer, offer); status != Errc::ok) {
    if (status != Errc::busy) transfer.send = &send;
    transfer.outcome = {status, lnd::Health::local_error, true};
    finish(transfer);
    return status != Errc::busy;
  }
  transfer.send = &send;
  SendSlot& slot = worker_.device->slots.take();
  post_frame(slot, codec_.get_request(slot.bytes(), credits_.send(FrameType::get_request),
                                      send.header, transfer.cookie, offer.descriptor));
  send_queue_.expect_answer();
  ++tally_.sends_header_only;
  return true;
}

Fault Connection::take_done(const Frame& frame, const std::uint32_t* invalidated_key) {
  const bool put = frame.type == FrameType::put_done;
  Transfer* const transfer = find_transfer(
      frame.cookie, put ? Transfer::State::awaiting_put_done : Transfer::State::awaiting_get_done);
  if (transfer == nullptr) return "a DONE for no transfer";
  const bool windowed = transfer->exposure.window != nullptr;
  if (invalidated_key && (!windowed || *invalidated_key != transfer->exposure.rkey ||
                          !codec_.has(feature_remote_invalidation))) {
    return "an invalidation of a key that it was not given for that";
  }

  const auto written = static_cast<std::uint32_t>(frame.status);
  if (frame.status < 0) {
    transfer->outcome = outcome_of_status(frame.status);
  } else if (put) {
    if (written != transfer->sink.size()) {
      transfer->outcome = {Errc::protocol_error, lnd::Health::remote_error};
    }
  } else {
    if (written > transfer->sink.size()) return "a GET_DONE for more bytes than the sink holds";
    transfer->sink = transfer->sink.slice(0, written);
    transfer->outcome = {.replied = true, .reply_bytes = written};
  }
  if (put) credits_.release();
  earliest_sink_done_ = std::min(earliest_sink_done_, transfer->sink_number);

  if (windowed && !invalidated_key) {
    transfer->state = Transfer::State::revoking;
    revocations_.push_back(*transfer);
    return nullptr;
  }
  if (windowed) ++tally_.invalidations_remote;
  finish(*transfer);
  return nullptr;
}

void Connection::post_revocations() {
  while (!revocations_.empty() && send_queue_.room() != 0) {
    Transfer& transfer = *revocations_.pop_front();
    ibv_send_wr& request = send_queue_.add_bare(IBV_WR_LOCAL_INV, {.transfer = &transfer});
    request.invalidate_rkey = transfer.exposure.rkey;
    // The event waits for this, and need not wait for the writes behind it.
    if (revocations_.empty() && !writes_.empty()) send_queue_.signal(request);
    ++tally_.invalidations_local;
  }
}

}  // namespace ulnet::rdma
