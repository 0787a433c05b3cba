// Turns the sends of one connection into records. A tiny payload is copied into a frame, a small
// one is gathered behind it, and a large one is offered for the peer to read.
#pragma once

#include "lnd_ofi/data/frame_queue.hpp"

namespace ulnet::ofi {

// Up to this size a copy costs less than a frame of its own and the wait for its acknowledgement.
inline constexpr std::uint32_t max_copied_bytes = 128;

class Outbox {
 public:
  Outbox(WorkerState& worker, Session& session, FrameQueue& frames)
      : worker_(worker), session_(session), frames_(frames) {}

  void push(lnd::Send& send);
  // As Channel::send_copy().
  bool copy(const wire::Header& header, const lnd::Payload& payload);
  // Tells the peer that its offer will not be read any more.
  void report_done(std::uint32_t id, bool failed) { verdicts_.push_back({id, failed}); }
  // Asks the peer to send the first bytes of its offer in frames.
  void request(std::uint32_t id, std::uint32_t size_bytes) {
    chunk_requests_.push_back({id, size_bytes});
  }
  // More than a peer can cause that keeps to its credits.
  bool is_flooded() const { return verdicts_.size() + chunk_requests_.size() > credit_window; }

  // Writes and posts all that credits, the window and the provider allow.
  Posted pump();

  // These are false if the peer has broken the protocol.
  bool take_credits(std::uint32_t released);
  bool take_done(const OfferVerdict& verdict);
  bool take_request(const ChunkHead& request);

  // False if the peer or the provider still has the send's memory.
  bool abort(lnd::Send& send, lnd::Health health);

  bool has_offers() const { return !offers_.empty(); }
  // The Fabric has been reopened, so the keys of the offers are void.
  void renew_offers();
  void fail_queued(Errc status, lnd::Health health);
  // Only once the provider has let go of their memory.
  void fail_offers(Errc status, lnd::Health health);

 private:
  Queue<lnd::Send>& queue_for(const wire::Header& header);
  bool has_credits(const wire::Header& header, std::uint32_t credits) const;
  Offer* find_offer(std::uint32_t id);
  Posted write_offer_news();
  Posted write_chunks();
  Posted write_queue(Queue<lnd::Send>& queue);
  void write_message(Frame& frame, lnd::Send& send);
  void write_offer(Frame& frame, Queue<lnd::Send>& queue);
  Result<void> expose(Offer& offer);
  void append_pieces(Frame& frame, const Offer& offer);
  void finish(Offer& offer, const lnd::Outcome& outcome);

  WorkerState& worker_;
  Session& session_;
  FrameQueue& frames_;
  Queue<lnd::Send> requests_, responses_;
  List<Offer, &Offer::hook> offers_;
  std::vector<OfferVerdict> verdicts_;
  std::vector<ChunkHead> chunk_requests_;
  bool has_offer_news_ = false, has_chunks_ = false;
  std::uint32_t charged_ = 0, released_ = 0;  // Credits.
  std::uint32_t next_offer_ = 0;
};

}  // namespace ulnet::ofi
