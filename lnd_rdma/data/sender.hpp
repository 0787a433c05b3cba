// Decides what a connection posts, and in which order, and ends what its completions cover.
#pragma once

#include "lnd_rdma/data/copies.hpp"
#include "lnd_rdma/data/sinks.hpp"

namespace ulnet::rdma {

class Sender {
 public:
  Sender(Transmitter& out, Copies& copies, Transfers& transfers, Sources& sources, Sinks& sinks)
      : out_(out), copies_(copies), transfers_(transfers), sources_(sources), sinks_(sinks) {}

  void enqueue(lnd::Send& send) {
    sends_.push_back(send);
    copies_.accept(false);
    out_.wake();
  }
  // Returns whether the send was still in a queue.
  bool withdraw(lnd::Send& send) { return deferred_.remove(send) || sends_.remove(send); }
  // An initiator's first message: the confirmation of these features, or a bare NOOP.
  void greet(std::optional<Features> features);
  void ask_for_noop();
  // Asks for something that the peer's device must acknowledge, unless such is on its way.
  void ask_for_probe();

  // Posts all that credits and room allow. Returns whether there was anything.
  bool pump();
  void completed(std::uint32_t position);
  // Once no device can touch their memory: the sends that are posted, and then all others.
  void fail_posted(const Cause& cause);
  void fail_unposted(const Cause& cause);

 private:
  void post_messages();
  bool goes_by_rdma(const lnd::Send& send);
  bool post_request(lnd::Send& send);
  void post_upkeep();
  void retire(const lnd::Outcome& outcome);

  Transmitter& out_;
  Copies& copies_;
  Transfers& transfers_;
  Sources& sources_;
  Sinks& sinks_;
  Queue<lnd::Send> sends_;
  Queue<lnd::Send> deferred_;  // Requests that cannot go yet, and must not hold up the rest.
  std::optional<Features> to_confirm_;
  bool noop_due_ = false, probe_due_ = false;
};

}  // namespace ulnet::rdma
