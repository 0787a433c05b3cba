#pragma once

#include "lnet/peer/records.hpp"

namespace ulnet::core {

class Worker;

// One worker's side of one local NI. Only that worker changes it.
class Port final : public lnd::Host {
 public:
  Port(Worker& worker, LocalNi& local);

  bool is_open() const { return endpoint != nullptr; }

  lnd::Verdict arrived(const wire::Header& header, const ProcessId& last_hop,
                       bool direct_get) override;
  void received(lnd::Receive& receive, Errc status) override;
  void sent(lnd::Send& send, const lnd::Outcome& outcome) override;
  void peer_lost(const ProcessId& peer, Errc status, std::string_view why) override;
  void peer_stalled(const ProcessId& peer) override;

  Worker& worker;
  LocalNi& local;
  std::unique_ptr<lnd::Endpoint> endpoint;
  std::shared_ptr<Link> loopback;  // Only 0@lo has one, and it stays on this worker.
  bool needs_flush = false;
  int numa_distance = 0;
  std::uint64_t last_used = 0;
  Credits credits;
  Traffic traffic;

 private:
  Link* link_to(const ProcessId& peer);
};

}  // namespace ulnet::core
