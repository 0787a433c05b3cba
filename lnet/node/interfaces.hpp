#pragma once

#include "lnet/node/loopback.hpp"
#include "lnet/worker/parts.hpp"

namespace ulnet::core {

// Adds and removes a node's interfaces while it runs. Any thread may call it.
class Interfaces {
 public:
  explicit Interfaces(SharedParts& parts)
      : network_(parts.network),
        memory_(*parts.memory),
        recovery_(parts.recovery),
        announcer_(parts.announcer) {}

  std::shared_ptr<lnd::Driver> driver_for(NetType type) const;
  Result<void> add(const InterfaceConfig& config);
  // Takes the NI out of use. Its driver can be closed once every worker has closed its port.
  Result<LocalNi*> withdraw(const Nid& nid);
  void close_driver(LocalNi& local);

 private:
  LocalNi& record_for(const Nid& nid);

  Network& network_;
  Memory& memory_;
  Recovery& recovery_;
  Announcer& announcer_;
  const std::shared_ptr<lnd::Driver> loopback_ = loopback_driver();
  std::mutex mutex_;  // One driver opens or closes at a time.
};

}  // namespace ulnet::core
