// InfiniBand's connection protocol, which RoCE shares: request, reply, ready, reject, disconnect.
#pragma once

#include "tests/rig/device/wire.hpp"
#include "tests/rig/kernel/connection_ids.hpp"

namespace rig {

// Null if no device that is present has the address.
Adapter* find_adapter(std::vector<Adapter>& adapters, std::uint32_t address);

class Handshake {
 public:
  Handshake(std::vector<Adapter>& adapters, ConnectionIds& ids, Wire& wire)
      : adapters_(adapters), ids_(ids), wire_(wire) {}

  void connect(ConnectionId& id, const Offer& offer);
  void accept(ConnectionId& id, const Offer& offer);
  void establish(ConnectionId& id);
  void reject(ConnectionId& id, const rdma_ucm_reject& command);
  void disconnect(ConnectionId& id);
  // Data has arrived before the caller's last word.
  void notify(ConnectionId& id);
  // Tells the peer whatever it must hear when the id goes away.
  void abandon(ConnectionId& id);

  void take(const Wire::Message& message);
  void report(const ConnectionId& id, CmEvent event, int status = 0);

 private:
  enum class Word { request, reply, ready, reject, disconnect, disconnected };

  struct Packet {
    Word word;
    Offer offer{};
    int reason = 0;
    std::uint32_t from = 0, to = 0;  // A caller does not know `to` before the reply.
    Endpoint source{}, destination{};
    std::uint8_t traffic_class = 0, ack_timeout = 0;
  };

  void send(const ConnectionId& id, Packet packet);
  void take_request(unsigned process, const Packet& packet);
  bool ends_stale_connection(Endpoint remote, const Offer& offer);
  void take_packet(ConnectionId& id, const Packet& packet);
  void lose_peer(ConnectionId& id);

  std::vector<Adapter>& adapters_;
  ConnectionIds& ids_;
  Wire& wire_;
};

}  // namespace rig
