// The sending end of a connection's bulk: ask for a sink or be given one, write it, say DONE.
#pragma once

#include "lnd_rdma/data/transfers.hpp"
#include "lnd_rdma/data/transmitter.hpp"

namespace ulnet::rdma {

inline constexpr Fault unacceptable_header = "an LNet header that this node cannot accept";

class Sources {
 public:
  Sources(Transmitter& out, Transfers& transfers) : out_(out), transfers_(transfers) {}

  Fault take_put_answer(const Frame& frame);
  Fault take_get_request(const Frame& frame);
  // Answers a peer's PUT_REQ with a PUT_NAK. With status ok, we want none of the payload and the
  // peer reports success.
  void refuse_put(Transfer& transfer, Errc status);

  bool has_writes() const { return !writes_.empty(); }
  void post_put_request(lnd::Send& send);
  void post_writes();

 private:
  void start_writing(Transfer& transfer, const Frame& frame, const lnd::Payload& data);
  void post_write(Transfer& transfer);
  void post_last_message(Transfer& transfer);

  Transmitter& out_;
  Transfers& transfers_;
  Queue<Transfer> writes_;
  std::size_t unsignalled_bytes_ = 0;
};

}  // namespace ulnet::rdma
