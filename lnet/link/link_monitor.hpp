#pragma once

#include "lnet/link/responder.hpp"

namespace ulnet::core {

// Tests links that may be dead, and drops the connections of those that hold traffic up.
class LinkMonitor {
 public:
  // A response that takes longer makes the driver test the path, if there is another to move to.
  static constexpr std::chrono::milliseconds probe_period{250};
  // A router reports no loss that is older.
  static constexpr std::chrono::minutes loss_memory{10};

  LinkMonitor(Loop& loop, const NetworkCopy& copy, PeerViews& views, PathChooser& chooser,
              Ports& ports, Responder& responder, PerWorker<LinkMonitor>& all)
      : loop_(loop),
        copy_(copy),
        views_(views),
        chooser_(chooser),
        ports_(ports),
        responder_(responder),
        all_(all) {
    all[loop.index] = this;
  }

  // Any thread may call these three. Each acts on the link's home worker.
  void probe_soon(Link& link);
  void disconnect_soon(Link& link);
  // Drops the link's connections only if its traffic can go another way.
  void fail_over_soon(Link& link);

  // Tells the sender of a route trial when a connection towards `peer` was last lost.
  void report_losses(const Message& ping, PeerView& peer);

 private:
  template <class Action>
  void at_home(Link& link, Action action);

  Loop& loop_;
  const NetworkCopy& copy_;
  PeerViews& views_;
  PathChooser& chooser_;
  Ports& ports_;
  Responder& responder_;
  const PerWorker<LinkMonitor>& all_;
};

}  // namespace ulnet::core
