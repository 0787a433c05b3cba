#include "lnet/worker/port.hpp"

#include "lnet/node/node.hpp"

namespace ulnet::core {

Port::Port(Worker& worker, LocalNi& local) : worker(worker), local(local) {
  if (local.nid != Nid::loopback()) return;
  loopback = std::make_shared<Link>(local, nullptr, ProcessId{local.nid}, worker.index(),
                                    worker.node().draw_cookie());
  loopback->report_next_arrival.set(false);
}

lnd::Verdict Port::arrived(const wire::Header& header, const ProcessId& last_hop, bool direct_get) {
  const lnd::Verdict verdict = worker.arrived(*this, header, last_hop, direct_get);
  if (verdict.receive != nullptr) static_cast<Message*>(verdict.receive)->receiving = true;
  return verdict;
}

void Port::received(lnd::Receive& receive, Errc status) {
  auto& message = static_cast<Message&>(receive);
  message.receiving = false;
  worker.driver_received(message, status);
}

void Port::sent(lnd::Send& send, const lnd::Outcome& outcome) {
  worker.driver_sent(static_cast<Message&>(send), outcome);
}

Link* Port::link_to(const ProcessId& peer) {
  PeerView* view = worker.paths().view(peer);
  return view != nullptr && view->ni != nullptr ? &worker.paths().arrival(*view, local) : nullptr;
}

void Port::peer_lost(const ProcessId& peer, Errc status, std::string_view why) {
  Link* link = link_to(peer);
  if (link == nullptr) return;
  ++link->epoch;
  Node& node = worker.node();
  {
    const std::lock_guard lock{node.network.mutex};
    node.recovery.connection_lost(*link, status, why);
  }
  node.note_lost_link();
}

void Port::peer_stalled(const ProcessId& peer) {
  Link* link = link_to(peer);
  if (link == nullptr) return;
  link->last_stall.set(worker.now());
  if (!link->unproven.get()) {
    const std::lock_guard lock{worker.node().network.mutex};
    worker.node().recovery.retry_siblings(*link);
  }
  // A full-size probe that is stuck does no harm, and gets through when the fault is mended.
  if (!link->unproven.get() || link->used_while_unproven.get() || link->queued_cargo != 0)
    worker.fail_over_soon(*link);
}

}  // namespace ulnet::core
