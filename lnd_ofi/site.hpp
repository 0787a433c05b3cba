// What the threads of one interface share.
#pragma once

#include <atomic>
#include <deque>

#include <ulnet/lnd/control_thread.hpp>
#include <ulnet/lnd/driver.hpp>

#include "lnd_ofi/control/line.hpp"
#include "lnd_ofi/counters.hpp"
#include "lnd_ofi/fabric/provider.hpp"
#include "lnd_ofi/fabric/region_table.hpp"
#include "lnd_ofi/random.hpp"

namespace ulnet::ofi {

// A caller that has been admitted, and waits for the answer to its hello.
struct Call {
  Line line;
  Notice hello;
  lnd::Admission::Permit permit;
};

struct Site {
  struct Worker {
    Tally tally;
    lnd::Mailbox<std::shared_ptr<Call>> calls;
    std::atomic<bool> has_fabric{true};  // False once the provider has refused it an endpoint.
  };

  Site(Settings given, Provider chosen, lnd::InterfaceHost& host)
      : settings(std::move(given)),
        provider(std::move(chosen)),
        node(host),
        workers(host.worker_count()) {}

  // Tells a caller why it is turned away.
  void refuse(const Line& line, Refusal why) const {
    (void)line.write({.type = NoticeType::refusal,
                      .refusal = why,
                      .source = settings.nid,
                      .protocol = provider.protocol});
  }

  const Settings settings;
  const Provider provider;
  lnd::InterfaceHost& node;
  const std::uint64_t incarnation = random_secret();
  std::atomic<std::uint64_t> hellos_sent{0};
  RegionTable regions;
  std::deque<Worker> workers;
};

}  // namespace ulnet::ofi
