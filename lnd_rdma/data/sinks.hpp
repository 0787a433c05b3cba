// The receiving end of a connection's bulk: expose the memory, wait for DONE, revoke the key.
#pragma once

#include "lnd_rdma/data/sources.hpp"

namespace ulnet::rdma {

class Sinks {
 public:
  Sinks(Transmitter& out, Transfers& transfers, Sources& sources, unsigned max_fragments)
      : out_(out),
        transfers_(transfers),
        sources_(sources),
        max_fragments_(max_fragments),
        // A type 2 window belongs to one queue pair, and a DC target cannot have any.
        key_(out.loan ? SinkKey::transfer : out.worker.device->can.sink_key),
        writer_(++out.worker.connections_made) {}

  Fault take_put_request(const Frame& frame);
  // `invalidated_key` is null unless the completion names one.
  Fault take_done(const Frame& frame, const std::uint32_t* invalidated_key);
  void accept_put(Transfer& transfer);
  // For a PUT whose sink is not exposed yet.
  void cancel_put(Transfer& transfer);

  bool has_answers() const { return !put_acks_.empty() || !revocations_.empty(); }
  void post_answers();
  // Returns false if the request has to wait.
  bool post_get_request(lnd::Send& send);

  bool bind_waits = false;  // For the send queue to empty.

 private:
  Errc expose(Transfer& transfer, Offer& offer);

  Transmitter& out_;
  Transfers& transfers_;
  Sources& sources_;
  const unsigned max_fragments_;
  const SinkKey key_;
  const std::uint64_t writer_;  // Unlike a connection's id, it is never used again.
  std::uint64_t offered_ = 0;
  Queue<Transfer> put_acks_, revocations_;
};

}  // namespace ulnet::rdma
