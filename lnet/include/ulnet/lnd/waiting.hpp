// Waiting for a peer: the sends that have no connection yet, and the timing of stalls.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <string>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/queue.hpp>

namespace ulnet::lnd {

// Why a connection, or the attempt to make one, has ended.
struct Failure {
  Errc status = Errc::connection_lost;
  Health health = Health::remote_error;
  std::string why;
};

// The sends to one peer that wait for a connection, in their order. Their scratch[0] is 0, so a
// driver that keeps a send's connection there can tell in abort() where the send is.
class WaitingSends {
 public:
  bool empty() const { return queue_.empty(); }
  void push(Send& send) {
    send.scratch[0] = 0;
    queue_.push_back(send);
  }
  // Calls `enqueue` with each send. It may push the send again.
  template <class Enqueue>
  void release(Enqueue enqueue) {
    for (auto all = std::move(queue_); !all.empty();) enqueue(*all.pop_front());
  }
  // As Endpoint::abort(). A send that has waited until its deadline counts against the path.
  void abort(Send& send, bool expired, Host& host) {
    queue_.remove(send);
    host.sent(send,
              {Errc::cancelled, expired ? Health::network_timeout : Health::local_aborted, true});
  }
  void fail_all(Errc status, Health health, Host& host) {
    while (Send* send = queue_.pop_front()) host.sent(*send, {status, health, true});
  }

 private:
  Queue<Send> queue_;
};

// The times of Host::peer_stalled(), and how often to look at what waits for a peer.
inline constexpr Duration stall_time = std::chrono::milliseconds{1500};
inline constexpr Duration stall_repeat = std::chrono::seconds{1};
inline constexpr Duration check_interval = std::chrono::milliseconds{250};

// Times a wait in checks, so that time for which this process stood still is not held against the
// peer.
class StallTimer {
 public:
  // Call it when a wait begins, and whenever the peer makes progress.
  void reset() { checks_ = 0; }
  // Call it once in each check_interval. Returns whether to call Host::peer_stalled() now.
  bool check() {
    ++checks_;
    return waited() >= stall_time && (waited() - stall_time) % stall_repeat == Duration{};
  }
  // The first check may come at once, so it counts for nothing.
  Duration waited() const { return checks_ == 0 ? Duration{} : (checks_ - 1) * check_interval; }

 private:
  unsigned checks_ = 0;
};

}  // namespace ulnet::lnd
