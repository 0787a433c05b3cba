#include "lnd_rdma/data/receiver.hpp"

namespace ulnet::rdma {

Fault Receiver::take_frame(Bytes bytes, const std::uint32_t* invalidated_key, bool open) {
  Frame& frame = out_.worker.frame;
  if (const Fault fault = out_.codec.decode(bytes, frame)) return fault;
  if (const Fault fault = out_.credits.receive(frame.type, frame.credits)) return fault;
  if (frame.compact) ++out_.tally.compact_frames_received;
  const bool is_first = std::exchange(awaits_confirmation_, false);
  if (is_first && out_.loan) [[unlikely]] {
    if (frame.type != FrameType::noop || !frame.confirmation || !frame.dc_address) {
      return "a first message without its DC address";
    }
    out_.loan->set_peer(*frame.dc_address);
  }
  if (frame.type != FrameType::immediate) out_.wake();

  if (frame.type == FrameType::put_done || frame.type == FrameType::get_done) {
    return sinks_.take_done(frame, invalidated_key);
  }
  if (invalidated_key != nullptr) return "an invalidation with a message that ends no transfer";
  const wire::Header& header = frame.header;
  switch (frame.type) {
    case FrameType::immediate: {
      const bool whole = channel_ != nullptr && header.source == header_.source &&
                         header.destination == header_.destination &&
                         host_.arrived_whole(*channel_, header, frame.payload.data());
      const Fault fault = whole ? nullptr : deliver(header, frame.payload);
      out_.credits.release();
      return fault;
    }
    case FrameType::noop:
      return frame.confirmation ? take_confirmation(*frame.confirmation, is_first) : nullptr;
    case FrameType::put_request:
    case FrameType::get_request:
      saw_bulk |= std::max(header.payload_bytes, header.length_bytes) >= lnd::min_spread_bytes;
      if (!open) return nullptr;
      return frame.type == FrameType::put_request ? sinks_.take_put_request(frame)
                                                  : sources_.take_get_request(frame);
    default:
      return sources_.take_put_answer(frame);
  }
}

Fault Receiver::take_confirmation(Features features, bool is_first) {
  if (!offered_) return nullptr;  // To the plain protocol it is surplus.
  if (!is_first) return "a confirmation that was not its first message";
  if ((features & ~*offered_) != 0) return "a confirmation of features that we do not have";
  out_.enable(features);
  return nullptr;
}

Fault Receiver::deliver(const wire::Header& header, Bytes payload) {
  const lnd::Verdict verdict = host_.arrived(header, header_.source);
  if (verdict.kind == lnd::Verdict::protocol_error) return unacceptable_header;
  if (verdict.kind == lnd::Verdict::place) place(*verdict.receive, payload);
  if (verdict.kind != lnd::Verdict::hold) return nullptr;

  // The peer goes without a credit, and the payload is copied since its buffer may be a shared one.
  Transfer* const spare = transfers_.spare();
  if (spare == nullptr ||
      !if_memory_allows([&] { spare->held.assign(payload.begin(), payload.end()); })) {
    host_.received(*verdict.receive, Errc::no_memory);
    return out_of_memory;
  }
  transfers_.start(Transfer::State::held_immediate).serve(*verdict.receive);
  out_.credits.withhold();
  ++out_.tally.messages_held;
  return nullptr;
}

void Receiver::place(lnd::Receive& receive, Bytes payload) {
  Errc status = Errc::ok;
  if (!payload.empty()) {  // For a GET, the core's payload is the data of the reply.
    assert(receive.payload.size() <= payload.size());
    if (receive.payload.on_device() && !receive.payload.empty()) [[unlikely]] {
      ++out_.tally.device_memory_refusals;
      status = Errc::not_supported;
    } else {
      receive.payload.copy_from(payload.data());
    }
  }
  host_.received(receive, status);
}

void Receiver::resume(Transfer& transfer) {
  out_.wake();
  if (transfer.state == Transfer::State::held_request) return sinks_.accept_put(transfer);
  out_.credits.release();
  place(*std::exchange(transfer.receive, nullptr), transfer.held);
  transfers_.finish(transfer);
}

}  // namespace ulnet::rdma
