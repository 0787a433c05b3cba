// What an interface's connector and endpoints share. It outlives them all.
#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include <ulnet/support/unique_fd.hpp>

#include "lnd_rdma/counters.hpp"
#include "lnd_rdma/mail.hpp"
#include "lnd_rdma/settings.hpp"

namespace ulnet::rdma {

// The node's regions, and the device that they are registered with. A device can go and return,
// and is not opened again until the last user of the old one has let go. Any thread.
class DeviceHolder {
 public:
  // Registers every region with it.
  Result<void> attach(const std::shared_ptr<Device>& device);
  void mark_lost();
  bool is_free() const;

  Result<void> add_region(const lnd::Region& region);
  void remove_region(const lnd::Region& region);
  // Of the device that was attached last.
  Capabilities capabilities() const;
  Properties properties() const;

 private:
  std::mutex regions_mutex_;  // Held across registrations, which are slow.
  std::map<std::byte*, lnd::Region> regions_;
  bool lost_ = true;
  std::weak_ptr<Device> device_;  // Only the connector changes it.

  mutable std::mutex facts_mutex_;
  Capabilities capabilities_;
  Properties properties_;
};

struct Shared {
  struct PerWorker {
    Tally tally;
    lnd::Mailbox<Notice> notices;
  };

  Shared(const lnd::InterfaceSetup& setup, const Settings& checked)
      : nid(setup.nid), host(setup.host), settings(checked), workers(setup.host.worker_count()) {
    live.update(setup.tunables);
  }

  void tell(unsigned worker, Notice notice) {
    workers[worker].notices.post(std::move(notice));
    host.wake(worker);
  }
  void ask(Request request) {
    requests.post(std::move(request));
    wake_connector();
  }
  void log(LogLevel level, const Why& line) const { host.log(level, line.text()); }
  void wake_connector() const { ::eventfd_write(connector_wakeup.get(), 1); }

  const Nid nid;
  lnd::InterfaceHost& host;
  const Settings settings;
  LiveSettings live;
  DeviceHolder device;
  std::atomic<bool> link_up{true};
  std::atomic<unsigned> connections_per_peer{1};  // To dial.
  std::deque<PerWorker> workers;
  lnd::Mailbox<Request> requests;
  UniqueFd connector_wakeup{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  Tally connector_tally;
};

}  // namespace ulnet::rdma
