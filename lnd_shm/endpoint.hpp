#pragma once

#include <unordered_map>

#include <ulnet/lnd/waiting.hpp>

#include "lnd_shm/link/poller.hpp"
#include "lnd_shm/site.hpp"

namespace ulnet::shm {

// One worker's side of an interface on an `shm` net: it gives each peer a link, and leaves the
// messages to the poller.
class Endpoint final : public lnd::Endpoint {
 public:
  static Result<std::unique_ptr<lnd::Endpoint>> open(Site& site, unsigned worker, lnd::Host& host);

  void send(lnd::Send& send) override;
  void flush(TimePoint now) override { poller_->flush(now); }
  bool poll(TimePoint now) override;
  void resume(lnd::Receive& receive) override;
  void abort(lnd::Send& send, bool expired) override;
  void abort_receive(lnd::Receive& receive) override;
  lnd::Channel* channel_to(const ProcessId& id) override;
  // The kernel tells at once when the other end of a socket has gone.
  void probe(const ProcessId& /*id*/) override {}
  void disconnect(const ProcessId& id) override;
  lnd::Wait prepare_wait(TimePoint now) override;
  int wait_fd() const override { return poller_->wait_fd(); }
  void close() override;

 private:
  struct Peer final : lnd::Channel {
    Peer(const ProcessId& process, Poller& of_worker) : id(process), poller(of_worker) {
      max_copy_bytes = Sender::max_unchecked_bytes;
    }
    bool send_copy(const wire::Header& header, const lnd::Payload& payload) override;

    const ProcessId id;
    Poller& poller;
    // If both ends have dialled at once there are two links. Both are read, and end together.
    std::unique_ptr<Link> dialled, accepted;
    Link* sends_by = nullptr;  // The first of them.
    lnd::Admission::Permit permit;

    lnd::WaitingSends waiting;
    ListHook dialling;
    UniqueFd dial;  // Connected, and waiting for the segment.
    unsigned dial_checks = 0;
  };

  Endpoint(Site& site, unsigned worker, lnd::Host& host, std::unique_ptr<Poller> poller);

  Peer& peer_of(const ProcessId& id) { return peers_.try_emplace(id, id, *poller_).first->second; }
  [[gnu::noinline]] bool look_around(TimePoint now);
  void advance_dials(bool is_check);
  Result<void> advance_dial(Peer& peer);
  void adopt(Admitted& caller);
  Result<void> add_link(Peer& peer, std::unique_ptr<Link>& place, UniqueFd socket, Segment segment);
  void drop_broken();
  void end_messages(Peer& peer, bool delivers, Errc status, lnd::Health health);
  void drop(Peer& peer, const lnd::Failure& failure);

  Site& site_;
  unsigned worker_;
  lnd::Host& host_;
  lnd::Mailbox<Admitted>& admitted_;
  NetCounters& counters_;
  std::unique_ptr<Poller> poller_;
  std::unordered_map<ProcessId, Peer> peers_;
  List<Peer, &Peer::dialling> dialling_;
  TimePoint next_look_{};   // When to ask the kernel again, while links are being polled.
  TimePoint next_check_{};  // When to try again what could not be done at once.
  bool has_new_dial_ = false, has_callers_ = false;
};

}  // namespace ulnet::shm
