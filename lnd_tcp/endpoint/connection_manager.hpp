#pragma once

#include "lnd_tcp/endpoint/pump.hpp"

namespace ulnet::tcp {

// Gives a worker's peers their connections: it dials, answers callers, hands bulk connections to
// other workers, and replaces connections that are worn.
class ConnectionManager {
 public:
  ConnectionManager(Local& local, Connector& connector, lnd::Host& host, Engine& engine,
                    PeerTable& peers, Pump& pump, WorkerCounters& counters)
      : local_(local),
        connector_(connector),
        host_(host),
        engine_(engine),
        peers_(peers),
        pump_(pump),
        counters_(counters) {}

  // Takes over their streams, even if it throws. Each peer that they concern is visited at once.
  void handle(std::span<Connector::Event> events, TimePoint now);
  // Both return when to call them again.
  TimePoint dial_if_due(Peer& peer, TimePoint now);
  TimePoint renew(Peer& peer, TimePoint now);
  void cancel_dial(Peer& peer);
  // Call it when the peer's connections have changed.
  void choose_connections(Peer& peer);

 private:
  using Event = Connector::Event;

  void handle(Event& event, TimePoint now);
  void answer_offer(Peer& peer, Event& event, TimePoint now);
  void finish_dial(Peer& peer, Event& event, TimePoint now);
  void fail_dial(Peer& peer, const lnd::Failure& failure);
  void place(Peer& peer, Event& event, TimePoint now);
  void adopt(Peer& peer, Event& event);
  void review(Peer& peer, const Event& event);
  void retire(Connection& connection);
  void close_stream(Event& event, bool reset);

  Local& local_;
  Connector& connector_;
  lnd::Host& host_;
  Engine& engine_;
  PeerTable& peers_;
  Pump& pump_;
  WorkerCounters& counters_;
};

}  // namespace ulnet::tcp
