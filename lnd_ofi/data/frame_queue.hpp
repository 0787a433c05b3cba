// The frames of one connection on their way out. Each is kept until the peer has acknowledged it,
// so that either side can reopen its Fabric and lose nothing.
#pragma once

#include "lnd_ofi/data/worker_state.hpp"

namespace ulnet::ofi {

class FrameQueue {
 public:
  FrameQueue(WorkerState& worker, Session& session) : worker_(worker), session_(session) {}

  // A frame that has not left and has so much room. Null if the window is full.
  Frame* with_room(std::size_t bytes);
  // Whether a record of this size would go into the frame that is being filled.
  bool has_room(std::size_t bytes) const {
    return open_ != nullptr && open_->size + bytes <= worker_.provider.frame_bytes;
  }
  // Ends the frame that is being filled with the payload of a send, if the provider can take that
  // where it lies. The send then completes when the frame has been acknowledged.
  bool gather(lnd::Send& send);

  // Hands the provider all that waits.
  Posted post();
  // Sends a frame that only acknowledges.
  Posted post_ack();
  void completed(Frame& frame);
  // False if the peer claims a frame that was never sent.
  bool acknowledge(std::uint32_t taken);

  bool is_idle() const { return waiting_.empty() && unacknowledged_.empty(); }
  bool has_waiting() const { return !waiting_.empty(); }

  // Completes a send that is in a frame with `cancelled`, unless the provider has its memory.
  bool release(lnd::Send& send, Frame& frame);
  // Spares the sends of a peer that is slow to acknowledge a longer wait, by copying them.
  void release_older_than(TimePoint time);

  // The Fabric has been shut.
  void forget_posted();
  // Only while the provider has no frame.
  void repeat_unacknowledged();
  void end(Errc status, lnd::Health health);

 private:
  using Frames = List<Frame, &Frame::hook>;

  Posted post(Frame& frame, std::uint8_t flags);
  Posted post_gathered(Frame& frame);
  void copy_gathered(Frame& frame);
  void retire(Frame& frame);
  void give_back_copies(const Frame& frame);

  WorkerState& worker_;
  Session& session_;
  // In the order of their numbers: unacknowledged_, then waiting_.
  Frames unacknowledged_, waiting_;
  Frames completing_;      // The peer needs them no more, but the provider still has them.
  Frame* open_ = nullptr;  // The last of waiting_, while records may be added.
  std::uint32_t next_number_ = 0, acknowledged_ = 0;
};

// Where a send is, in its scratch words. The first is its Connection.
enum class Place : std::uint8_t { queue, frame, offer };
inline void set_place(lnd::Send& send, Place place, void* holder) {
  send.scratch[1] = static_cast<std::uint64_t>(place);
  send.scratch[2] = reinterpret_cast<std::uintptr_t>(holder);
}
inline Place place_of(const lnd::Send& send) { return static_cast<Place>(send.scratch[1]); }
template <class Holder>
Holder& holder_of(const lnd::Send& send) {
  return *reinterpret_cast<Holder*>(send.scratch[2]);
}

// A GET's payload is its sink, which the REPLY fills.
inline lnd::Payload payload_of(const lnd::Send& send) {
  return send.payload.slice(0, send.header.payload_bytes);
}

}  // namespace ulnet::ofi
