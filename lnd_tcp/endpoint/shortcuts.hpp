#pragma once

#include "lnd_shm/link/poller.hpp"
#include "lnd_tcp/endpoint/pump.hpp"

namespace ulnet::tcp {

// Moves the messages of peers in this network namespace from TCP to shared memory.
//
// A peer connects by TCP as any other does, and keeps those connections, so every rule of who may
// connect holds. The two ends then tell each other the names of their Unix sockets by signals on
// the connection. A name is random, and its owner has bound it before telling it. Neither end uses
// the link until the other has vouched for it over TCP, so a third process cannot step in.
//
//   caller   offer(its name) ->                   moved ->
//   listener                     joined(its name)          moved
//
// Each end sends by shared memory after its own `moved`, and reads small messages there after the
// other's, so they keep their order. Whatever fails before that leaves the peer on TCP.
class Shortcuts {
 public:
  Shortcuts(Local& local, unsigned worker, lnd::Host& host, Engine& engine, PeerTable& peers,
            Pump& pump)
      : local_(local), worker_(worker), host_(host), engine_(engine), peers_(peers), pump_(pump) {}

  // Null until a peer on this worker has needed it.
  shm::Poller* poller() const { return poller_.get(); }

  // Takes the peer's next step, at each visit. Returns when to call it again.
  TimePoint advance(Peer& peer, TimePoint now);
  // Only with a poller. Returns whether anything happened.
  bool poll(TimePoint now);
  // Both for a peer whose connections are closing.
  void drain(Peer& peer);
  void end(Peer& peer, Errc status, lnd::Health health);
  void close();

 private:
  Result<void> prepare(Peer& peer);
  Result<void> offer(Peer& peer, TimePoint now);
  Result<void> join(Peer& peer, std::uint64_t name, TimePoint now);
  Result<void> accept(Peer& peer, std::uint64_t name);
  Result<void> make_link(Peer& peer, UniqueFd socket, Result<shm::Segment> segment);
  void take_move(Peer& peer);
  void give_up(Peer& peer, const Error& error, TimePoint now);
  void signal(Peer& peer, Signal signal, std::uint64_t name, TimePoint now);

  Local& local_;
  unsigned worker_;
  lnd::Host& host_;
  Engine& engine_;
  PeerTable& peers_;
  Pump& pump_;
  std::unique_ptr<shm::Poller> poller_;
  StreamId bell_ = -1;  // The engine's copy of the poller's descriptor.
};

}  // namespace ulnet::tcp
