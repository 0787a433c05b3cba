// One worker's side of an interface: finds the connection for each send and each completion.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include <ulnet/support/unique_fd.hpp>

#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

class RdmaEndpoint final : public lnd::Endpoint {
 public:
  static Result<std::unique_ptr<lnd::Endpoint>> open(Shared& shared, unsigned worker,
                                                     lnd::Host& host);
  RdmaEndpoint(Shared& shared, unsigned worker, lnd::Host& host, UniqueFd epoll);

  void send(lnd::Send& send) override;
  void flush(TimePoint now) override;
  bool poll(TimePoint now) override;
  void resume(lnd::Receive& receive) override;
  void abort(lnd::Send& send, bool expired) override;
  void abort_receive(lnd::Receive& receive) override;
  void probe(const ProcessId& peer) override;
  void disconnect(const ProcessId& peer) override;
  lnd::Wait prepare_wait(TimePoint now) override;
  int wait_fd() const override { return epoll_.get(); }
  void close() override;

 private:
  struct Peer {
    ProcessId id;
    std::vector<Connection*> connections{};
    std::size_t turn = 0;
    Queue<lnd::Send> waiting{};  // For a connection to open.
    unsigned dials = 0;
    unsigned waited_ticks = 0;

    // Round robin. Null if none is open.
    Connection* next_open();
    bool expects_connection() const;
  };

  // endpoint.cpp
  bool poll_completions(bool& more_may_wait);
  void take(const ibv_wc& completion);
  void take_receive(Connection& connection, const ReceiveQueue& buffers, const ibv_wc& completion);
  Connection* find_connection(std::uint32_t queue_pair_number);
  void repost_shared();
  [[gnu::cold]] void tick();

  // peers.cpp
  Peer& peer_for(const ProcessId& id);
  Peer* find_peer(const ProcessId& id);
  Connection* find_link(std::uint32_t link_id);
  [[gnu::noinline]] void send_to_other(lnd::Send& send);
  void dial(Peer& peer);
  [[gnu::cold]] void adopt_links();
  bool has_notices() const { return !notices_.empty() || !postponed_.empty(); }
  void postpone(Notice notice);
  void take_notices();
  void take(notice::Opened& opened);
  void take(const notice::Established& established);
  void take(const notice::Broken& broken);
  void take(const notice::LastReceive& reached);
  void take(const notice::DialEnded& ended);
  void take(const notice::Stopped& stopped);
  void take(const notice::Released& released);
  void take(notice::MadeWindows& made);
  void take(const notice::DeviceLost& lost);
  void open_connection(Connection& connection);
  bool reap();
  void forget_queue_pair(Connection& connection);
  void remove(Connection& connection);
  void settle(Peer& peer, const Cause& cause, bool failed);
  void fail_waiting(Peer& peer, const Cause& cause);
  void leave_device(const Cause& cause);

  Peer* last_peer_ = nullptr;
  Connection* last_connection_ = nullptr;
  std::uint32_t last_queue_pair_number_ = 0;
  Mailbox<Notice>& notices_;
  std::vector<Notice> postponed_;
  bool closed_ = false;
  unsigned polled_ = 0;  // Completions that prepare_wait() found, for the next poll.
  UniqueFd epoll_;
  WorkerState state_;
  std::array<ibv_wc, max_batch> completions_;
  std::unordered_map<ProcessId, Peer> peers_;
  std::unordered_map<std::uint32_t, std::unique_ptr<Connection>> connections_;  // By link id.
  std::unordered_map<std::uint32_t, Connection*> by_queue_pair_;
};

}  // namespace ulnet::rdma
