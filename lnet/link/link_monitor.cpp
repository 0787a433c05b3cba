#include "lnet/link/link_monitor.hpp"

namespace ulnet::core {

template <class Action>
void LinkMonitor::at_home(Link& link, Action action) {
  LinkMonitor& home = *all_[link.worker];
  home.loop_.post_task([&home, held = link.shared_from_this(), action] {
    Port& port = held->home.port;
    if (!port.is_open()) return;
    home.ports_.give(port, [&](lnd::Endpoint& driver) { action(home, *held, driver); });
  });
}

void LinkMonitor::probe_soon(Link& link) {
  if (loop_.now() - link.last_probe.get() < probe_period) return;
  link.last_probe.set(loop_.now());
  at_home(link,
          [](LinkMonitor&, Link& link, lnd::Endpoint& driver) { driver.probe(link.next_hop); });
}

void LinkMonitor::disconnect_soon(Link& link) {
  at_home(link, [epoch = link.epoch.get()](LinkMonitor&, Link& link, lnd::Endpoint& driver) {
    if (link.epoch.get() == epoch) driver.disconnect(link.next_hop);
  });
}

void LinkMonitor::fail_over_soon(Link& link) {
  at_home(link, [](LinkMonitor& home, Link& link, lnd::Endpoint& driver) {
    if (home.copy_.settings.health_sensitivity != 0 && home.chooser_.has_alternative(link)) {
      driver.disconnect(link.next_hop);
    }
  });
}

void LinkMonitor::report_losses(const Message& ping, PeerView& peer) {
  const TimePoint now = loop_.now();
  TimePoint last_loss = TimePoint::min();
  views_.for_each_next_hop(peer, [&](Link& link) {
    last_loss = std::max(last_loss, link.last_loss.get());
    probe_soon(link);  // The other end may have given the connection up unseen.
  });
  if (last_loss > now - loss_memory) {
    responder_.notify_sender(ping.header, *ping.arrival, wire::Refusal::recent_loss,
                             now - last_loss);
  }
}

}  // namespace ulnet::core
