#pragma once

#include "lnet/peer/network.hpp"

namespace ulnet::core {

// Sums the workers' counters, under lnetctl's names. Any thread may call it.
class StatisticsKeeper {
 public:
  explicit StatisticsKeeper(const Network& network) : network_(network) {}

  Statistics read() const;
  void reset();

 private:
  Counters totals() const;

  const Network& network_;
  Counters totals_at_reset_;  // Under Network::mutex.
};

}  // namespace ulnet::core
