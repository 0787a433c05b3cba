#pragma once

#include <memory>
#include <vector>

#include "selftest/rpc/timers.hpp"

namespace ulnet::selftest {

// Stops parts, and keeps each until the node has released its memory.
template <class Part>
class Retired {
 public:
  explicit Retired(Timers& timers) : timer_(timers, [this](TimePoint now) { sweep(now); }) {}

  void add(std::unique_ptr<Part> part) {
    if (!part) return;
    part->stop();
    parts_.push_back(std::move(part));
    timer_.arm(Clock::now());
  }
  bool idle() const { return parts_.empty(); }

 private:
  void sweep(TimePoint now) {
    std::erase_if(parts_, [](const auto& part) { return part->idle(); });
    if (!parts_.empty()) timer_.arm(now + std::chrono::milliseconds{5});
  }

  std::vector<std::unique_ptr<Part>> parts_;
  Timer timer_;
};

}  // namespace ulnet::selftest
