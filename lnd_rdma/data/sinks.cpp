#include "lnd_rdma/data/sinks.hpp"

namespace ulnet::rdma {

Fault Sinks::take_put_request(const Frame& frame) {
  if (transfers_.spare() == nullptr) return out_of_memory;
  const lnd::Verdict verdict = out_.worker.host.arrived(frame.header, out_.codec.peer());
  if (verdict.kind == lnd::Verdict::protocol_error) return unacceptable_header;
  const bool held = verdict.kind == lnd::Verdict::hold;
  Transfer& transfer =
      transfers_.start(held ? Transfer::State::held_request : Transfer::State::exposing);
  transfer.peer_cookie = frame.peer_cookie;
  transfer.forwarded = frame.header.destination.nid != out_.codec.self().nid;
  if (verdict.kind == lnd::Verdict::drop) {
    sources_.refuse_put(transfer, Errc::ok);
    return nullptr;
  }
  transfer.serve(*verdict.receive);
  held ? ++out_.tally.messages_held : accept_put(transfer);
  return nullptr;
}

void Sinks::accept_put(Transfer& transfer) {
  transfer.sink = transfer.receive->payload;
  if (transfer.sink.empty()) return sources_.refuse_put(transfer, Errc::ok);
  transfer.state = Transfer::State::exposing;
  put_acks_.push_back(transfer);
}

void Sinks::cancel_put(Transfer& transfer) {
  put_acks_.remove(transfer);
  sources_.refuse_put(transfer, Errc::cancelled);
}

// Posts the bind. The device finishes it before the message that carries the key.
Errc Sinks::expose(Transfer& transfer, Offer& offer) {
  // When Soft-RoCE sends a packet again, it also repeats each bind that is queued behind that
  // packet, and then stalls for good. So there a bind goes only into an empty queue, and the rest
  // waits.
  const auto& can = out_.worker.device->can;
  if (can.soft_roce && can.sink_key == SinkKey::window && !out_.queue.empty()) [[unlikely]] {
    bind_waits = true;
    return Errc::busy;
  }
  Exposure& exposure = transfer.exposure;
  exposure.key = key_;
  // A sink is held until its peer acts, so a silent peer must not keep the others from theirs.
  exposure.lease.may_exceed_budget = transfers_.staged_sinks == 0;
  exposure.lease.writer = writer_;
  transfer.sink_number = offered_++;
  const Errc status = out_.worker.device->bulk.expose(transfer.sink, max_fragments_,
                                                      transfer.forwarded, exposure, offer);
  if (status == Errc::busy) out_.starve();
  if (exposure.lease.charged_bytes != 0) ++transfers_.staged_sinks;
  if (exposure.window) {
    out_.queue.add_bind(*exposure.window, exposure.rkey, offer.bind);
    ++out_.worker.windows_bound;
  }
  return status;
}

void Sinks::post_answers() {
  while (!revocations_.empty() && out_.queue.room() != 0) {
    Transfer& transfer = *revocations_.pop_front();
    ibv_send_wr& request = out_.queue.add_bare(IBV_WR_LOCAL_INV);
    request.invalidate_rkey = transfer.exposure.rkey;
    out_.queue.hold({.transfer = &transfer});
    // The event waits for the invalidation, and need not wait for the writes behind it.
    if (revocations_.empty() && sources_.has_writes()) out_.queue.signal(request);
    ++out_.tally.invalidations_local;
  }
  while (!put_acks_.empty() && out_.can_post(2)) {
    Transfer& transfer = *put_acks_.front();
    Offer offer;
    const Errc status = expose(transfer, offer);
    if (status == Errc::busy) return;
    put_acks_.pop_front();
    if (status != Errc::ok) {
      sources_.refuse_put(transfer, status);
      continue;
    }
    transfer.state = Transfer::State::awaiting_put_done;
    transfer.deadline = out_.worker.now + out_.worker.shared.settings.timeout;
    out_.post(FrameType::put_ack, {}, [&](FrameBuffer frame, std::uint8_t credits) {
      return out_.codec.put_ack(frame, credits, transfer.peer_cookie, transfer.cookie,
                                offer.descriptor);
    });
  }
}

bool Sinks::post_get_request(lnd::Send& send) {
  Transfer& transfer = transfers_.start(Transfer::State::awaiting_get_done);
  transfer.sink = send.payload;
  Offer offer;
  if (const Errc status = expose(transfer, offer); status != Errc::ok) {
    if (status != Errc::busy) transfer.send = &send;
    transfer.outcome = {status, lnd::Health::local_error, true};
    transfers_.finish(transfer);
    return status != Errc::busy;
  }
  transfer.send = &send;
  out_.post(FrameType::get_request, {}, [&](FrameBuffer frame, std::uint8_t credits) {
    return out_.codec.get_request(frame, credits, send.header, transfer.cookie, offer.descriptor);
  });
  ++out_.tally.sends_header_only;
  return true;
}

Fault Sinks::take_done(const Frame& frame, const std::uint32_t* invalidated_key) {
  const bool put = frame.type == FrameType::put_done;
  Transfer* const transfer = transfers_.find(
      frame.cookie, put ? Transfer::State::awaiting_put_done : Transfer::State::awaiting_get_done);
  if (transfer == nullptr) return "a DONE for no transfer";
  const bool windowed = transfer->exposure.window != nullptr;
  if (invalidated_key && (!windowed || *invalidated_key != transfer->exposure.rkey ||
                          !out_.codec.has(feature_remote_invalidation))) {
    return "an invalidation of a key that it was not given for that";
  }

  const auto written = static_cast<std::uint32_t>(frame.status);
  if (frame.status < 0) {
    transfer->outcome = Transfers::outcome_of_status(frame.status);
  } else if (put) {
    if (written != transfer->sink.size()) {
      transfer->outcome = {Errc::protocol_error, lnd::Health::remote_error};
    }
  } else {
    if (written > transfer->sink.size()) return "a GET_DONE for more bytes than the sink holds";
    transfer->sink = transfer->sink.slice(0, written);
    transfer->outcome = {.replied = true, .reply_bytes = written};
  }
  if (put) out_.credits.release();
  transfers_.earliest_sink_done = std::min(transfers_.earliest_sink_done, transfer->sink_number);

  if (windowed && !invalidated_key) {
    transfer->state = Transfer::State::revoking;
    revocations_.push_back(*transfer);
    return nullptr;
  }
  if (windowed) ++out_.tally.invalidations_remote;
  transfers_.finish(*transfer);
  return nullptr;
}

}  // namespace ulnet::rdma
