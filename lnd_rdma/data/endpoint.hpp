// One worker's side of an interface: its turn of flushing, polling and waiting.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include <ulnet/support/unique_fd.hpp>

#include "lnd_rdma/data/connection_table.hpp"

namespace ulnet::rdma {

class RdmaEndpoint final : public lnd::Endpoint {
 public:
  static Result<std::unique_ptr<lnd::Endpoint>> open(Shared& shared, unsigned worker,
                                                     lnd::Host& host);
  RdmaEndpoint(Shared& shared, unsigned worker, lnd::Host& host, UniqueFd epoll)
      : notices_(shared.workers[worker].notices),
        epoll_(std::move(epoll)),
        state_(shared, worker, host) {}

  void send(lnd::Send& send) override { peers_.send(send); }
  lnd::Channel* channel_to(const ProcessId& id) override;
  void flush(TimePoint now) override;
  [[gnu::flatten]] bool poll(TimePoint now) override;
  void resume(lnd::Receive& receive) override;
  void abort(lnd::Send& send, bool expired) override;
  void abort_receive(lnd::Receive& receive) override;
  void probe(const ProcessId& id) override;
  void disconnect(const ProcessId& id) override { peers_.disconnect(id); }
  lnd::Wait prepare_wait(TimePoint now) override;
  int wait_fd() const override { return epoll_.get(); }
  void close() override;

 private:
  // The steps of a usual message are flattened, and what they seldom call is kept out of line.
  [[gnu::flatten, gnu::noinline]] void pump_all();
  unsigned poll_queue(CompletionQueue& queue);
  [[gnu::flatten, gnu::noinline]] bool take_completions(unsigned count);
  void take_receive(Connection& connection, const ReceiveQueue& buffers, const ibv_wc& completion);
  [[gnu::noinline]] void take_other(const ibv_wc& completion);
  [[gnu::flatten, gnu::noinline]] void take_from_dc_target(const ibv_wc& completion);
  [[gnu::noinline]] void take_unusual(Connection& connection, const ibv_wc& completion,
                                      Bytes frame);
  unsigned poll_every_queue();
  [[gnu::noinline]] bool poll_with_chores();
  bool has_notices() const { return !notices_.empty() || !postponed_.empty(); }
  [[gnu::cold, gnu::noinline]] Connection* adopt_connections(const ibv_wc* completion = nullptr);
  void adopt(notice::Opened& opened);
  void watch(CompletionQueue& queue);
  void take(Notice& notice);
  void tick(bool caught_up);
  void linger();
  void leave_device(const Cause& cause);

  lnd::Mailbox<Notice>& notices_;
  std::vector<Notice> postponed_;
  unsigned polled_ = 0;  // Completions that prepare_wait() found, for the next poll.
  UniqueFd epoll_;
  WorkerState state_;
  Peers peers_{state_};
  ConnectionTable connections_{state_, peers_};
  std::array<ibv_wc, max_batch> completions_;
};

}  // namespace ulnet::rdma
