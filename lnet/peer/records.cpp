#include "lnet/peer/records.hpp"

namespace ulnet::core {

LocalNi::LocalNi(Runtime& runtime, const Nid& nid)
    : nid(nid), addressee_tag(wire::addressee_tag(nid)) {
  for (unsigned worker = 0; worker < runtime.options.workers; ++worker) {
    Port& port = *ports.emplace_back(std::make_unique<Port>(*this));
    if (nid != Nid::loopback()) continue;
    port.loopback =
        std::make_shared<Link>(*this, nullptr, ProcessId{nid}, worker, runtime.draw_cookie());
    port.loopback->report_next_arrival.set(false);
  }
}

Link::Link(LocalNi& local, PeerNi* remote, const ProcessId& next_hop, unsigned worker,
           std::uint64_t cookie)
    : local(local),
      remote(remote),
      next_hop(next_hop),
      worker(worker),
      cookie(cookie),
      home(*this, *local.ports[worker]),
      visitors(local.ports.size() > 1 ? local.ports.size() : 0) {}

WorkerLink& Link::visitor(unsigned caller) {
  auto& part = visitors[caller];
  if (!part) {
    part = with_reserve([&] { return std::make_unique<WorkerLink>(*this, *local.ports[caller]); });
    visiting_workers |= std::uint64_t{1} << caller;
  }
  return *part;
}

}  // namespace ulnet::core
