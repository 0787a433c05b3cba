// What a connection does with each message, and with the ones that end in a single step.
// Forcing the per-message steps inline saves a sixth of the instructions.
#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

void Connection::receive(Bytes bytes, const std::uint32_t* invalidated_key) {
  if (deaf_) return;
  Frame& frame = worker_.frame;
  Fault fault = codec_.decode(bytes, frame);
  if (fault == nullptr) fault = credits_.receive(frame.type, frame.credits);
  if (fault == nullptr) fault = take(frame, invalidated_key);
  if (fault != nullptr) [[unlikely]]
    return refuse_message(fault);

  if (frame.compact) ++tally_.compact_frames_received;
  heard_ = true;
  last_heard_ = worker_.now;
  mark_dirty();
}

[[gnu::always_inline]] inline Fault Connection::take(const Frame& frame,
                                                     const std::uint32_t* invalidated_key) {
  if (frame.type == FrameType::put_done || frame.type == FrameType::get_done) {
    return take_done(frame, invalidated_key);
  }
  if (invalidated_key) return "an invalidation with a message that ends no transfer";
  // A closing connection still delivers what has arrived whole, but starts nothing.
  switch (frame.type) {
    case FrameType::immediate:
      return take_immediate(frame);
    case FrameType::noop:
      return frame.confirmation ? take_confirmation(*frame.confirmation) : nullptr;
    case FrameType::put_request:
      return state_ == State::open ? take_put_request(frame) : nullptr;
    case FrameType::get_request:
      return state_ == State::open ? take_get_request(frame) : nullptr;
    default:
      return take_put_answer(frame);
  }
}

Fault Connection::take_confirmation(Features features) {
  if (!terms_.features) return nullptr;  // To the plain protocol it is surplus.
  if (terms_.initiator || heard_) return "a confirmation that was not its first message";
  if ((features & ~*terms_.features) != 0) return "a confirmation of features that we do not have";
  codec_.enable(features);
  extended_ = true;
  ++tally_.connections_extended;
  return nullptr;
}

[[gnu::always_inline]] inline Fault Connection::take_immediate(const Frame& frame) {
  const lnd::Verdict verdict = worker_.host.arrived(frame.header, peer());
  switch (verdict.kind) {
    case lnd::Verdict::place:
      place(*verdict.receive, frame.payload);
      return nullptr;
    case lnd::Verdict::hold:
      return hold_immediate(*verdict.receive, frame.payload);
    case lnd::Verdict::drop:
      credits_.release();
      return nullptr;
    case lnd::Verdict::protocol_error:
      break;
  }
  return unacceptable_header;
}

[[gnu::always_inline]] inline void Connection::place(lnd::Receive& receive, Bytes payload) {
  credits_.release();
  // For a GET, the core's payload is the data of the reply.
  if (payload.empty()) return worker_.host.received(receive, Errc::ok);
  assert(receive.payload.size() <= payload.size());
  if (receive.payload.on_device() && !receive.payload.empty()) [[unlikely]] {
    ++tally_.device_memory_refusals;
    return worker_.host.received(receive, Errc::not_supported);
  }
  receive.payload.copy_from(payload.data());
  worker_.host.received(receive, Errc::ok);
}

// The peer goes without the credit, but the buffer may be a shared one.
[[gnu::noinline]] Fault Connection::hold_immediate(lnd::Receive& receive, Bytes payload) {
  Transfer* const spare = worker_.transfers.spare();
  if (spare == nullptr ||
      !if_memory_allows([&] { spare->held.assign(payload.begin(), payload.end()); })) {
    worker_.host.received(receive, Errc::no_memory);
    return out_of_memory;
  }
  hold(receive, Transfer::State::held_immediate);
  return nullptr;
}

Transfer& Connection::hold(lnd::Receive& receive, Transfer::State state) {
  Transfer& transfer = start_transfer(state);
  transfer.serve(receive);
  ++tally_.messages_held;
  return transfer;
}

void Connection::resume(Transfer& transfer) {
  mark_dirty();
  if (transfer.state == Transfer::State::held_request) return accept_put(transfer);
  place(*std::exchange(transfer.receive, nullptr), transfer.held);
  finish(transfer);
}

Transfer* Connection::find_transfer(std::uint64_t cookie, Transfer::State state) const {
  Transfer* transfer = worker_.transfers.find(cookie);
  return transfer != nullptr && transfer->connection == this && transfer->state == state ? transfer
                                                                                         : nullptr;
}

}  // namespace ulnet::rdma
