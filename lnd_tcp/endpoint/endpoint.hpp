#pragma once

#include <atomic>
#include <boost/intrusive/set.hpp>
#include <unordered_map>

#include <ulnet/lnd/driver.hpp>

#include "lnd_tcp/endpoint/pump.hpp"

namespace ulnet::tcp {

// What the endpoints of one interface have in common. It outlives them.
struct Local {
  Nid nid;
  std::uint64_t incarnation;
  Settings settings;
  std::atomic<unsigned> bulk_connections;  // Each way, for each peer.
  lnd::InterfaceHost& node;
};

// The links of one worker: their making, timers and ending. It does no I/O and reads no
// clock of its own.
class Endpoint final : public lnd::Endpoint, private Pump::Owner {
 public:
  Endpoint(const Local& local, lnd::Host& host, std::unique_ptr<Engine> engine,
           Connector& connector, WorkerCounters& counters);

  void send(lnd::Send& send) override;
  void flush(TimePoint now) override;
  bool poll(TimePoint now) override;
  void resume(lnd::Receive& receive) override;
  void abort(lnd::Send& send, bool expired) override;
  void abort_receive(lnd::Receive& receive) override;
  void probe(const ProcessId& peer) override;
  void disconnect(const ProcessId& peer) override;
  lnd::Wait prepare_wait(TimePoint now) override;
  int wait_fd() const override { return engine_->wait_fd(); }
  void close() override;
  bool sleep(int bell_fd, TimePoint deadline) override { return pump_.sleep(bell_fd, deadline); }

 private:
  struct DueEarlier {
    bool operator()(const Link& a, const Link& b) const { return a.due < b.due; }
  };
  using Timers = boost::intrusive::multiset<
      Link, boost::intrusive::member_hook<Link, decltype(Link::timer), &Link::timer>,
      boost::intrusive::compare<DueEarlier>, boost::intrusive::constant_time_size<false>>;

  // endpoint.cpp
  Link* find_link(const ProcessId& peer);
  Link& link_to(const ProcessId& peer) {
    return latest_link_ != nullptr && latest_link_->peer == peer ? *latest_link_ : look_up(peer);
  }
  [[gnu::noinline]] Link& look_up(const ProcessId& peer);
  void enqueue(Link& link, lnd::Send& send);
  [[gnu::noinline]] bool has_bad_source(const lnd::Send& send) const;
  void send_keepalive(Link& link);

  // connecting.cpp
  void handle_events();
  void close_in_hand(bool reset);
  void handle(const Connector::Event& event);
  void answer_offer(const Connector::Event& event);
  void refuse(const Connector::Event& event);
  void finish_dial(Link& link, const Connector::Event& event);
  void fail_dial(Link& link, const Failure& failure);
  void add_connection(Link& link, const Connector::Event& event);
  TimePoint dial_if_due(Link& link);
  Hello hello_to(const ProcessId& peer, std::uint32_t version, ConnectionType type) const;

  // upkeep.cpp
  void broke(Link& link, Errc status, std::string_view why) override;
  void condemn(Link& link, Errc status, lnd::Health health, std::string_view why);
  void visit_by(Link& link, TimePoint due) override;
  bool run_timers() {
    return !timers_.empty() && timers_.begin()->due <= now_ && visit_due_links();
  }
  [[gnu::cold, gnu::noinline]] bool visit_due_links();
  void visit(Link& link);
  TimePoint keep_alive(Link& link);
  void close_link(Link& link);
  void end_messages(Link& link, const Failure& failure);

  // progress.cpp
  TimePoint check_progress(Link& link);
  bool check_departure(Connection& connection, const Engine::Health& health, Duration round_trip);
  bool check_arrival(Connection& connection, const Engine::Health& health, Duration round_trip);
  void tell_of_stall(const Connection& stuck);

  // renewal.cpp
  void review(const Connector::Event& event);
  TimePoint renew_connections(Link& link);
  void retire(Connection& connection);

  const Local& local_;
  const Settings& settings_;
  lnd::Host& host_;
  std::unique_ptr<Engine> engine_;
  Connector& connector_;
  WorkerCounters& counters_;
  Pump pump_;

  Timers timers_;
  std::unordered_map<ProcessId, Link> links_;
  Link* latest_link_ = nullptr;
  StreamId in_hand_ =
      -1;  // Of the event that is being handled, until it has an owner or is closed.
  std::uint64_t dials_ = 0;
  TimePoint now_{};  // As of the latest call that brought the time.
};

}  // namespace ulnet::tcp
