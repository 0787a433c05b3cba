#pragma once

#include "lnet/link/link_monitor.hpp"

namespace ulnet::core {

// Takes memory back from messages that are under way, once its owner has given up on them.
//
// The data path keeps no list of a buffer's messages, and they may be on any worker. So the owner
// only sets `force_at` in the buffer or operation, and for a short while every worker looks for
// messages that point at such a time.
class Recall final : Timer {
 public:
  Recall(Loop& loop, Ports& ports, FaultInjector& faults, Intake& intake, Transmitter& transmitter,
         LinkMonitor& monitor, PerWorker<Recall>& all)
      : loop_(loop),
        ports_(ports),
        faults_(faults),
        intake_(intake),
        transmitter_(transmitter),
        monitor_(monitor),
        all_(all) {
    all[loop.index] = this;
  }

  // Call this after setting a `force_at`.
  void start_sweeps();

 private:
  void expire() override;
  // Both return whether they found a message whose memory is recalled.
  bool sweep_replies();
  bool sweep_receives();

  Loop& loop_;
  Ports& ports_;
  FaultInjector& faults_;
  Intake& intake_;
  Transmitter& transmitter_;
  LinkMonitor& monitor_;
  const PerWorker<Recall>& all_;
  std::atomic<bool> asked_{false};  // By any worker, since the latest sweep.
  TimePoint until_;
};

}  // namespace ulnet::core
