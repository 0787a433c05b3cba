// The thread that listens for an interface, judges each caller's hello, and hands those that it
// admits to their home worker.
#pragma once

#include <map>

#include <ulnet/lnd/waiting_room.hpp>

#include "lnd_ofi/site.hpp"

namespace ulnet::ofi {

class Acceptor {
 public:
  explicit Acceptor(Site& site) : site_(site), admission_(site.settings.admission) {}
  ~Acceptor();

  Result<void> start();
  const Tally& tally() const { return tally_; }

 private:
  struct Caller {
    Line line;
    Nid address;
    std::uint16_t port = 0;
    TimePoint deadline;
    lnd::WaitingRoom<Caller>::Ticket ticket{};
  };

  void run();
  bool watch(int fd, void* owner);
  void accept_callers();
  void hear(Caller& caller);
  Refusal judge(const Caller& caller, const Notice& hello) const;
  void turn_away(const Caller& caller, Refusal why, std::string_view cause);

  Site& site_;
  lnd::Admission admission_;
  Tally tally_;
  UniqueFd listener_, bell_, epoll_;
  lnd::WaitingRoom<Caller> room_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace ulnet::ofi
