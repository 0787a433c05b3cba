#pragma once

#include "lnd_tcp/endpoint/connection_manager.hpp"
#include "lnd_tcp/endpoint/shortcuts.hpp"

namespace ulnet::tcp {

// One worker's side of an interface: the calls of the core, and the visits that close a peer's
// connections, dial, and check progress. It does no I/O and reads no clock of its own.
class Endpoint final : public lnd::Endpoint {
 public:
  Endpoint(Local& local, unsigned worker, lnd::Host& host, std::unique_ptr<Engine> engine,
           Connector& connector);

  void send(lnd::Send& send) override { enqueue(peers_.find_or_add(send.next_hop), send); }
  void flush(TimePoint now) override;
  bool poll(TimePoint now) override;
  void resume(lnd::Receive& receive) override;
  void abort(lnd::Send& send, bool expired) override;
  void abort_receive(lnd::Receive& receive) override;
  lnd::Channel* channel_to(const ProcessId& id) override;
  void probe(const ProcessId& id) override;
  void disconnect(const ProcessId& id) override;
  lnd::Wait prepare_wait(TimePoint now) override;
  int wait_fd() const override { return engine_->wait_fd(); }
  void close() override;
  bool sleep(int bell_fd, TimePoint deadline) override { return pump_.sleep(bell_fd, deadline); }

 private:
  void enqueue(Peer& peer, lnd::Send& send);
  [[gnu::noinline]] bool poll_both(TimePoint now);
  bool has_mail() const { return !events_.empty() || !news_.empty(); }
  [[gnu::cold, gnu::noinline]] void read_mail();
  void take(const lnd::Spread::News& news);
  bool run_timers() { return peers_.next_visit() <= now_ && visit_due_peers(); }
  [[gnu::cold, gnu::noinline]] bool visit_due_peers();
  void visit(Peer& peer);
  TimePoint keep_alive(Peer& peer);
  void close_peer(Peer& peer);
  void end_messages(Peer& peer, Errc status, lnd::Health health);

  Local& local_;
  const Settings& settings_;
  lnd::Host& host_;
  std::unique_ptr<Engine> engine_;
  WorkerCounters& counters_;
  lnd::Mailbox<Connector::Event>& events_;
  lnd::Mailbox<lnd::Spread::News>& news_;
  PeerTable peers_;
  Pump pump_;
  ConnectionManager manager_;
  Shortcuts shortcuts_;
  TimePoint next_socket_poll_{};  // While shared memory is being polled.
  TimePoint now_{};               // As of the latest call that brought the time.
};

}  // namespace ulnet::tcp
