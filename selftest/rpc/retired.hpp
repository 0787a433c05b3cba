#pragma once

#include <memory>
#include <vector>

#include <ulnet/worker.hpp>

#include "selftest/rpc/clock.hpp"

namespace ulnet::selftest {

// Stops parts, and keeps each until the node has released its memory.
template <class Part>
class Retired {
 public:
  explicit Retired(Worker& worker) : worker_(worker) {}

  void add(std::unique_ptr<Part> part) {
    if (!part) return;
    part->stop();
    parts_.push_back(std::move(part));
    worker_.arm(timer_, worker_.now());
  }
  bool idle() const { return parts_.empty(); }

 private:
  void sweep() {
    std::erase_if(parts_, [](const auto& part) { return part->idle(); });
    if (!parts_.empty()) worker_.arm(timer_, worker_.now() + std::chrono::milliseconds{5});
  }

  Worker& worker_;
  std::vector<std::unique_ptr<Part>> parts_;
  TaskTimer timer_{[this] { sweep(); }};
};

}  // namespace ulnet::selftest
