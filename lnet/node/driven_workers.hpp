#pragma once

#include <array>
#include <bitset>
#include <vector>

#include "lnet/worker/worker.hpp"

namespace ulnet::core {

// The workers that the calling thread has to turn while it blocks.
class DrivenWorkers {
 public:
  DrivenWorkers(const std::vector<std::unique_ptr<Worker>>& workers, bool may_borrow) {
    for (unsigned i = 0; i < workers.size(); ++i) {
      Worker& worker = *workers[i];
      if (may_borrow && !worker.is_own_thread() && worker.loop.try_borrow()) borrowed_.set(i);
      if (worker.is_own_thread()) driven_[count_++] = &worker;
    }
  }
  ~DrivenWorkers() {
    for (Worker* worker : all()) {
      worker->loop.sleeper.rouse_loop();
      if (borrowed_[worker->index()]) worker->loop.end_loan();
    }
  }

  std::span<Worker* const> all() const { return {driven_.data(), count_}; }
  bool turn() const {
    bool busy = false;
    for (Worker* worker : all()) busy |= worker->turn();
    return busy;
  }

 private:
  std::array<Worker*, max_workers> driven_;
  std::size_t count_ = 0;
  std::bitset<max_workers> borrowed_;
};

}  // namespace ulnet::core
