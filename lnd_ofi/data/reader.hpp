// The messages of one connection that have arrived and are yet to be placed: those that the core
// holds back, and the offers, whose payloads this side reads.
#pragma once

#include "lnd_ofi/data/outbox.hpp"

namespace ulnet::ofi {

class Reader {
 public:
  Reader(WorkerState& worker, Session& session, Outbox& outbox)
      : worker_(worker), session_(session), outbox_(outbox) {}

  // Each of these is false if the peer has broken the protocol.
  bool take_message(const wire::Header& header, const std::byte* payload);
  bool take_offer(const wire::Header& header, FrameReader& record);
  bool take_renewal(FrameReader& record);
  bool take_chunk(const ChunkHead& head, FrameReader& record);
  void take_revocation(const OfferVerdict& verdict);

  void resume(lnd::Receive& receive);
  void abort(lnd::Receive& receive);

  // Starts the reads that may start.
  Posted pump();
  bool has_reads() const { return !reading_.empty(); }
  void completed(Arrival& arrival, bool succeeded);

  // The Fabric has been shut.
  void forget_posted();
  // Only once the provider has no read.
  void end(Errc status);

 private:
  using Arrivals = List<Arrival, &Arrival::hook>;

  bool admit(Arrival& arrival, const wire::Header& header, std::uint32_t credits);
  void begin(Arrival& arrival);
  Posted read_next(Arrival& arrival);
  Posted read(Arrival& arrival, std::span<std::byte> into, const RemoteMemory& from);
  void finish(Arrival& arrival, Errc status);
  void release(Arrival& arrival, Errc status);
  Arrival* find_offer(std::uint32_t id);

  WorkerState& worker_;
  Session& session_;
  Outbox& outbox_;
  Arrivals held_, reading_;
  std::uint32_t credits_in_use_ = 0;
};

}  // namespace ulnet::ofi
