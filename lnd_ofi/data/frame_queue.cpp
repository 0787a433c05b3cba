#include "lnd_ofi/data/frame_queue.hpp"

#include <rdma/fi_errno.h>

namespace ulnet::ofi {
namespace {

// The frame's own bytes, then the runs of a payload.
struct GatherList {
  // False if the provider cannot take the payload where it lies.
  bool add(lnd::Payload payload, WorkerState& worker) {
    const std::size_t limit = std::min(pieces.size(), worker.provider.info->tx_attr->iov_limit);
    for (; !payload.empty(); ++count) {
      const auto run = first_run(payload);
      const auto descriptor = worker.fabric.descriptor_of(run);
      if (count >= limit || !descriptor) return false;
      pieces[count] = {run.data(), run.size()};
      descriptors[count] = *descriptor;
      payload = payload.from(run.size());
    }
    return true;
  }

  std::array<iovec, 8> pieces;
  std::array<void*, 8> descriptors;
  std::size_t count = 1;
};

// The core takes a copy back within a minute.
constexpr std::chrono::seconds copy_life{55};

}  // namespace

Frame* FrameQueue::with_room(std::size_t bytes) {
  if (has_room(bytes)) return open_;
  if (next_number_ - acknowledged_ >= frame_window) return nullptr;
  open_ = &worker_.frames.take();
  open_->number = next_number_++;
  open_->made_at = worker_.now;
  waiting_.push_back(*open_);
  return open_;
}

bool FrameQueue::gather(lnd::Send& send) {
  if (GatherList list; !list.add(payload_of(send), worker_)) return false;
  open_->gathered = &send;
  open_->wants_ack = true;
  open_ = nullptr;
  return true;
}

Posted FrameQueue::post() {
  while (!waiting_.empty()) {
    Frame& frame = waiting_.front();
    const Posted result = post(frame, frame.wants_ack ? FrameHeader::wants_ack : 0);
    if (result != 0) return result;
    waiting_.pop_front();
    unacknowledged_.push_back(frame);
    if (open_ == &frame) open_ = nullptr;
    if (frame.has_left) ++worker_.tally.frames_repeated;
    if (!std::exchange(frame.has_left, true)) frame.made_at = worker_.now;
    while (lnd::Send* send = frame.copied.pop_front()) worker_.host.sent(*send, {});
  }
  return 0;
}

Posted FrameQueue::post_ack() {
  Frame& frame = worker_.frames.take();
  const Posted result = post(frame, FrameHeader::unnumbered);
  retire(frame);
  return result;
}

Posted FrameQueue::post(Frame& frame, std::uint8_t flags) {
  store(std::span{frame.data, frame.size},
        FrameHeader{session_.peer_token.secret, session_.peer_token.slot, frame.number,
                    session_.taken, session_.released, flags});
  Fabric& fabric = worker_.fabric;
  Posted result = 0;
  if (frame.gathered == nullptr && frame.size <= worker_.provider.info->tx_attr->inject_size) {
    result = fi_inject(fabric.endpoint(), frame.data, frame.size, session_.address);
  } else {
    if (!frame.slab.register_with(fabric)) return -FI_ENOMEM;
    result = post_gathered(frame);
    if (result == 0) session_.begin(frame);
  }
  if (result != 0) return result;
  ++worker_.tally.frames_sent;
  session_.told_taken = session_.taken;
  session_.told_released = session_.released;
  session_.ack_wanted = false;
  return 0;
}

Posted FrameQueue::post_gathered(Frame& frame) {
  GatherList list;
  // A reopened Fabric may fail to register a region again.
  if (frame.gathered != nullptr && !list.add(payload_of(*frame.gathered), worker_)) {
    list.count = 1;
    copy_gathered(frame);
    frame.copied.push_back(*std::exchange(frame.gathered, nullptr));
  }
  list.pieces[0] = {frame.data, frame.size};
  list.descriptors[0] = frame.slab.registration.descriptor();
  return fi_sendv(worker_.fabric.endpoint(), list.pieces.data(), list.descriptors.data(),
                  list.count, session_.address, &frame.context);
}

void FrameQueue::copy_gathered(Frame& frame) {
  const lnd::Payload payload = payload_of(*frame.gathered);
  payload.copy_to(frame.grow(payload.size()));
  worker_.tally.payload_bytes_copied += payload.size();
}

void FrameQueue::completed(Frame& frame) {
  // A frame that only acknowledges never counts as having left.
  const bool is_needed =
      frame.has_left && static_cast<std::int32_t>(frame.number - acknowledged_) >= 0;
  if (!is_needed) retire(frame);
}

bool FrameQueue::acknowledge(std::uint32_t taken) {
  if (static_cast<std::int32_t>(taken - acknowledged_) <= 0) return true;
  for (; acknowledged_ != taken; ++acknowledged_) {
    Frames& frames = unacknowledged_.empty() ? waiting_ : unacknowledged_;
    if (frames.empty() || !frames.front().has_left) return false;
    retire(frames.front());
  }
  session_.progressed = true;
  return true;
}

void FrameQueue::retire(Frame& frame) {
  if (frame.posted) {
    frame.hook.unlink();
    return completing_.push_back(frame);
  }
  while (lnd::Send* send = frame.copied.pop_front()) worker_.host.sent(*send, {});
  if (frame.gathered != nullptr) worker_.host.sent(*std::exchange(frame.gathered, nullptr), {});
  worker_.frames.give_back(frame);
}

bool FrameQueue::release(lnd::Send& send, Frame& frame) {
  if (frame.gathered != &send) {
    frame.copied.remove(send);
  } else if (frame.posted) {
    return false;
  } else {
    copy_gathered(frame);
    frame.gathered = nullptr;
  }
  worker_.host.sent(send, {Errc::cancelled});
  return true;
}

void FrameQueue::release_older_than(TimePoint time) {
  for (Frame& frame : unacknowledged_) {
    if (frame.gathered == nullptr || frame.posted || frame.made_at > time) continue;
    copy_gathered(frame);
    worker_.host.sent(*std::exchange(frame.gathered, nullptr), {});
  }
}

void FrameQueue::forget_posted() {
  for (Frame& frame : unacknowledged_) frame.posted = false;
  while (!completing_.empty()) {
    completing_.front().posted = false;
    retire(completing_.front());
  }
}

void FrameQueue::repeat_unacknowledged() { waiting_.splice(waiting_.begin(), unacknowledged_); }

void FrameQueue::end(Errc status, lnd::Health health) {
  repeat_unacknowledged();
  open_ = nullptr;
  while (!waiting_.empty()) {
    Frame& frame = waiting_.front();
    if (status != Errc::network_down && worker_.now - frame.made_at < copy_life) {
      give_back_copies(frame);
    }
    if (frame.gathered != nullptr) frame.copied.push_back(*std::exchange(frame.gathered, nullptr));
    while (lnd::Send* send = frame.copied.pop_front()) {
      worker_.host.sent(*send, {status, health, !frame.has_left});
    }
    worker_.frames.give_back(frame);
  }
}

void FrameQueue::give_back_copies(const Frame& frame) {
  FrameReader reader{std::span{frame.data, frame.size}.subspan(sizeof(FrameHeader))};
  wire::Header header;
  for (std::uint8_t first = 0; reader.take(first);) {
    const RecordType type = record_type(first);
    if (type == RecordType::message || type == RecordType::offer) reader.take_header(first, header);
    if (type == RecordType::message) {
      const std::byte* payload = reader.take_bytes(header.payload_bytes);
      if ((first & channel_bit) != 0) worker_.host.copy_failed(header, payload, !frame.has_left);
    } else if (OfferBody offer{}; type == RecordType::offer || type == RecordType::renewal) {
      reader.take(offer);
      reader.take_bytes(offer.pieces * sizeof(OfferPiece));
    } else if (ChunkHead head{}; type == RecordType::request || type == RecordType::chunk) {
      reader.take(head);
      if (type == RecordType::chunk) reader.take_bytes(head.size_bytes);
    } else {
      reader.take_bytes(sizeof(OfferVerdict));
    }
  }
}

}  // namespace ulnet::ofi
