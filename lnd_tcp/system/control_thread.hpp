#pragma once

#include <functional>

#include "lnd_tcp/system/site.hpp"

namespace ulnet::tcp {

// The thread that does what is slow, for all interfaces of a driver: it listens, dials, runs
// handshakes and follows link state. Any other thread may call it.
class ControlThread {
 public:
  static Result<std::shared_ptr<ControlThread>> start();
  virtual ~ControlThread() = default;

  // These three return when it is done. After detach() the site is not touched again.
  virtual Result<void> attach(Site& site) = 0;
  virtual void detach(Site& site) = 0;
  virtual void run(const std::function<void()>& task) = 0;

  // As Connector's.
  virtual void dial(Site& site, std::uint64_t dial, const ProcessId& peer, const Hello& offer) = 0;
  virtual void cancel(Site& site, std::uint64_t dial) = 0;
};

}  // namespace ulnet::tcp
