#pragma once

#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {

class Announcer;
class GatewayChecks;
class Membership;
class Recovery;

// Asks each NID of a peer who it is, by a ping, and tells the peer our NIDs, by a push. Every call
// is under Network::mutex.
class Discovery {
 public:
  // Behind a router no lost connection shows that an address has changed hands. There a NID's
  // answer lets it stand in for another for only this long.
  static constexpr std::chrono::seconds routed_evidence_life{5};

  // What waiters get for a ping that ran out of time, when no connection has failed.
  static constexpr Errc unanswered = Errc::busy;

  Discovery(Network& network, Pinger& pinger, Membership& membership, Announcer& announcer,
            Recovery& recovery, GatewayChecks& gateway_checks)
      : network_(network),
        pinger_(pinger),
        membership_(membership),
        announcer_(announcer),
        recovery_(recovery),
        gateway_checks_(gateway_checks) {}

  // Whether requests that name this NID may go.
  bool is_ready(const PeerNi& name) const;
  // The waiter is called, perhaps at once, when the name is ready or discovery has failed.
  void request(PeerNi& name, bool force, Callback<void(Errc)> waiter);
  // The waiter is called when this very NID has answered anew, or has failed to.
  void request_evidence(PeerNi& ni, Callback<void(Errc)> waiter);
  // Pings the peer's unconfirmed NIDs on local nets, so that they can share its traffic.
  void confirm_rails(const Peer& peer);

  // The NI's own ping buffer, asked for or not.
  void learn(PeerNi& ni, const wire::PingBuffer& buffer);
  void pushed(const ProcessId& source, std::span<const std::byte> bytes);
  // A message came straight from this NI, after a time in which none did.
  void heard(PeerNi& ni);
  // Goes on with whatever the peer needs next.
  void step(const std::shared_ptr<Peer>& peer, const Event* answer = nullptr);
  void push_to_all();
  // The node at this NID may have restarted, or be another. The NID must answer again.
  static void doubt(PeerNi& ni);
  // The NI's connection has been reset, so requests in its name briefly wait for its own answer.
  void question(PeerNi& name);
  // The peer has dropped this NID. While it is used as a name, looks for a new owner each second.
  void watch_former_name(PeerNi& name);
  // Discovery was switched on or off here.
  void switched();

  bool takes_pushes(const Peer& peer) const;
  // As lnetctl shows them.
  std::uint32_t state_bits(const Peer& peer) const;

 private:
  using PeerRef = std::shared_ptr<Peer>;

  bool owes_push(const Peer& peer) const;
  void check(PeerNi& ni);
  void send_check(PeerNi& ni, Duration timeout, bool is_first);
  bool is_evidence(const PeerNi& ni, const wire::PingBuffer& buffer) const;
  void checked(PeerNi& ni, const Result<wire::PingBuffer>& answer, const Event& event);
  void take(PeerNi& ni, wire::PingBuffer buffer, const Event* answer);
  void introduce(const PeerRef& peer, const PeerNi& to);
  void serve(PeerNi& name);
  bool awaits_rails(const PeerRef& peer);
  bool find_witness(const Peer& peer);
  void send_push(const PeerRef& peer, const PeerNi& to, const Event* answer);
  static void fail_names(const Peer& peer, Errc status);
  static void finish(std::vector<PeerNi::Waiter>& waiters, Errc status);

  Network& network_;
  Pinger& pinger_;
  Membership& membership_;
  Announcer& announcer_;
  Recovery& recovery_;
  GatewayChecks& gateway_checks_;
};

}  // namespace ulnet::core
