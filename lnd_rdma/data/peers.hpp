// One worker's peers: which connection takes a send, the sends that wait for a connection, and what
// the core is told when connections come and go.
#pragma once

#include <unordered_map>
#include <vector>

#include "lnd_rdma/data/connection.hpp"

namespace ulnet::rdma {

struct Peer final : lnd::Channel {
  Peer(const ProcessId& name, bool home) : id(name), at_home(home) {}
  ~Peer() = default;

  [[gnu::flatten]] bool send_copy(const wire::Header& header,
                                  const lnd::Payload& payload) override {
    return lead != nullptr && lead->copies().add(header, payload);
  }
  // Small messages keep to the lead connection, and so to their order; bulk takes each in turn.
  // Null if none is open.
  Connection* connection_for(const lnd::Send& send) {
    const bool small = send.payload.size() <= max_immediate_bytes;
    return small && lead != nullptr && lead->state() == Connection::State::open ? lead
                                                                                : next_open();
  }
  Connection* next_open();
  bool expects_connection() const;

  const ProcessId id;
  const bool at_home;  // This is the peer's home worker, the only one that dials it.
  Connection* lead = nullptr;
  std::vector<Connection*> connections;
  std::size_t turn = 0;
  lnd::WaitingSends waiting;
  lnd::StallTimer stall;
  unsigned dials = 0;
  TimePoint spread_after{};
};

class Peers {
 public:
  explicit Peers(WorkerState& worker) : worker_(worker) {}

  Peer* find(const ProcessId& id);
  Peer& find_or_add(const ProcessId& id);

  [[gnu::always_inline]] void send(lnd::Send& send) {
    if (last_ != nullptr && last_->id == send.next_hop && wire::fits_header4(send.header) &&
        send.payload.size() < lnd::min_spread_bytes) [[likely]] {
      if (Connection* connection = last_->connection_for(send)) return connection->enqueue(send);
    }
    look_up_and_send(send);
  }
  void disconnect(const ProcessId& id);
  // Asks for connections on the other workers, if this side has dialled the peer.
  void spread(Peer& peer);
  // Returns whether any send waits.
  bool tick();
  // The interface is closing, so from now on the core is told of no loss.
  void close(const Cause& cause);

  void add(Peer& peer, Connection& connection);
  void open(Connection& connection);
  // Tears the connection down.
  void remove(Connection& connection);
  void end_dial(const notice::DialEnded& ended);

 private:
  [[gnu::noinline]] void look_up_and_send(lnd::Send& send);
  void dial(Peer& peer);
  void settle(Peer& peer, const Cause& cause, bool failed);

  WorkerState& worker_;
  Peer* last_ = nullptr;
  bool closed_ = false;
  std::unordered_map<ProcessId, Peer> peers_;
};

}  // namespace ulnet::rdma
