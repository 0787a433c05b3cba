#pragma once

#include "lnet/worker/parts.hpp"

namespace ulnet::core {

// What one endpoint of a driver calls. It checks each incoming message, and hands it to the
// initiator, the target or the router. It only places and queues: no handler runs inside a driver.
class PortHost final : public lnd::Host {
 public:
  PortHost(WorkerParts& parts, Ports::Owner& owner, Port& port)
      : parts_(parts), owner_(owner), port_(port) {}

  [[gnu::flatten]] bool arrived_whole(lnd::Channel& channel, const wire::Header& header,
                                      const std::byte* payload) override;
  [[gnu::flatten]] lnd::Verdict arrived(const wire::Header& header, const ProcessId& last_hop,
                                        bool direct_get) override;
  void received(lnd::Receive& receive, Errc status) override;
  void sent(lnd::Send& send, const lnd::Outcome& outcome) override;
  void copy_failed(const wire::Header& header, const std::byte* payload, bool never_left) override;
  void offer_bulk(const ProcessId& peer, bool can_send) override;
  void peer_lost(const ProcessId& peer, Errc status, std::string_view why) override;
  void peer_stalled(const ProcessId& peer) override;

 private:
  bool has_current_view(const WorkerLink& arrival) const {
    return arrival.view->ni != nullptr && parts_.views.is_current(*arrival.view);
  }
  [[gnu::noinline]] bool arrived_whole_anew(lnd::Channel& channel, const wire::Header& header,
                                            const std::byte* payload);
  [[gnu::flatten, gnu::noinline]] bool take_whole_response(WorkerLink& arrival,
                                                           const wire::Header& header,
                                                           const std::byte* payload);
  template <class Take>
  bool take_whole(WorkerLink& arrival, const wire::Header& header, MessageType type, Take take);
  [[gnu::noinline]] WorkerLink* link_to(const ProcessId& peer);
  lnd::Verdict classify(const wire::Header& header, PeerView& last_hop, WorkerLink& arrival,
                        bool direct_get);
  lnd::Verdict take_request(Message& request, const PeerView& source);
  bool is_addressed_here(const wire::Header& header) const;
  bool is_forged(const wire::Header& header) const;
  [[gnu::noinline]] std::optional<DropCause> check_routed_source(const wire::Header& header,
                                                                 const PeerView& last_hop);
  [[gnu::noinline]] lnd::Verdict arrived_for_another(const wire::Header& header,
                                                     WorkerLink& arrival, bool direct_get);
  bool stop_waiting(Message& message);

  WorkerParts& parts_;
  Ports::Owner& owner_;
  Port& port_;
};

}  // namespace ulnet::core
