#pragma once

#include "lnet/peer/exchange.hpp"
#include "lnet/peer/records.hpp"

namespace ulnet::core {

// Learns which NIDs are one peer, by pinging it, and tells it ours, by a push. Every call is under
// Network::mutex.
class Discovery {
 public:
  explicit Discovery(Node& node) : node_(node) {}

  // Whether requests may go to the peer.
  bool is_ready(const Peer& peer) const;
  // The waiter is called, perhaps at once, when the peer is ready or discovery has failed.
  void request(PeerNi& ni, bool force, Callback<void(Errc)> waiter);

  // A ping buffer of this NI's peer, asked for or not. It came from `messenger`.
  void learn(PeerNi& ni, const wire::PingBuffer& buffer, const Nid& messenger);
  void pushed(const ProcessId& source, std::span<const std::byte> bytes);

  // After NIDs have been moved to this peer, with those who waited for them.
  void take_over_waiters(const std::shared_ptr<Peer>& peer);
  void push_to_all();
  // The peer may have restarted: discover it again before the next request.
  static void doubt(Peer& peer);
  // Discovery was switched on or off here.
  void switched();
  // As lnetctl shows them.
  std::uint32_t state_bits(const Peer& peer) const;

 private:
  using PeerRef = std::shared_ptr<Peer>;

  bool takes_pushes(const Peer& peer) const;
  void step(const PeerRef& peer, const Event* answer = nullptr);
  void send_ping(const PeerRef& peer);
  void send_push(const PeerRef& peer, const Event* answer);
  static void finish(Peer& peer, Errc status);
  PeerRef merge(PeerNi& ni, const wire::PingBuffer& buffer, const Nid& messenger);
  void adopt_nids(const PeerRef& peer, const wire::PingBuffer& buffer);

  Node& node_;
};

}  // namespace ulnet::core
