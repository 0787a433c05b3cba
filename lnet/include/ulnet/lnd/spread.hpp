// Spreads each peer's connections over the workers, and carries what those workers tell each other.
// The core talks about a peer only with its home worker, which passes the word on through this.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <deque>
#include <unordered_map>

#include <ulnet/lnd/control_thread.hpp>
#include <ulnet/lnd/driver.hpp>
#include <ulnet/lnd/waiting.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

class Spread;

// Counts one connection of a peer on one worker. Keep it with the connection, and drop it only when
// the connection has delivered or failed all its messages.
class Placement {
 public:
  Placement(const ProcessId& to, unsigned of_kind) : peer(to), kind(of_kind) {}
  Placement(const Placement&) = delete;
  ~Placement();

  unsigned worker() const { return worker_; }
  // Null until Spread::close(), and then the reason. Ask when a worker adopts the connection, and
  // on the news `close`.
  const Failure* closing() const { return closing_ ? &*failure_ : nullptr; }
  // The connection is about to be replaced, so place() no longer counts it.
  void retire() { retiring_ = true; }

  const ProcessId peer;
  const unsigned kind;

 private:
  friend class Spread;

  Spread* spread_ = nullptr;
  unsigned worker_ = 0;
  std::shared_ptr<const Failure> failure_;
  std::atomic<bool> closing_{false}, retiring_{false};
};

// One for each interface, and it must outlive its placements. Any thread may call it, but not for
// each message: every call but news() takes a lock.
class Spread {
 public:
  struct News {
    enum Kind : std::uint8_t {
      close,    // Close those of the peer's connections whose placement is closing().
      probe,    // Away from home: do as in Endpoint::probe().
      stalled,  // At home: call Host::peer_stalled().
      closed,   // At home: another worker has dropped a placement that was closing().
      left,     // At home: another worker has dropped one that was not.
    };
    Kind kind;
    ProcessId peer;
    unsigned connection_kind = 0;  // closed, left.
  };

  explicit Spread(InterfaceHost& node) : node_(node), news_(node.worker_count()) {}

  // The worker that has the fewest of the peer's connections of this kind, counting from its home.
  // The kinds are the driver's own. The first connection of each kind is therefore at home.
  std::shared_ptr<Placement> place(const ProcessId& peer, unsigned kind, bool at_home = false);
  // Whether workers other than its home have connections of the peer. The home worker calls
  // Host::peer_lost() only once they have none; the news `closed` or `left` tells it to ask again.
  bool is_spread(const ProcessId& peer) const;

  // Marks every placement that the peer has now as closing(), and tells their workers.
  void close(const ProcessId& peer, const Failure& failure);
  // Tells the workers other than its home that have a connection of the peer.
  void probe(const ProcessId& peer);
  // Tells the peer's home worker.
  void report_stall(const ProcessId& peer);

  // A worker is woken when it gets news. Ask in poll() and in prepare_wait().
  Mailbox<News>& news(unsigned worker) { return news_[worker]; }

 private:
  friend class Placement;

  void remove(const Placement& placement);
  template <class Wanted>
  void tell_workers(const ProcessId& peer, News::Kind kind, Wanted wanted);
  void tell(unsigned worker, const News& news);

  InterfaceHost& node_;
  std::deque<Mailbox<News>> news_;
  mutable std::mutex mutex_;
  std::unordered_multimap<ProcessId, Placement*> placements_;
};

#pragma GCC visibility pop

}  // namespace ulnet::lnd
