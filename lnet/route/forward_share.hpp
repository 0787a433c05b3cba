#pragma once

#include <algorithm>
#include <array>

#include "lnet/worker/credits.hpp"

namespace ulnet::core {

// What one destination has of a worker's router buffers, and whether it is taking its messages.
class ForwardShare {
 public:
  void begin_send(TimePoint now) {
    if (sending_++ == 0) last_progress_ = now;
  }
  void end_send(bool succeeded, TimePoint now) {
    --sending_;
    if (!succeeded) return;
    last_pause_ = now - std::exchange(last_progress_, now);
    overloaded = false;
  }
  void note_progress(TimePoint time) { last_progress_ = std::max(last_progress_, time); }

  // When the destination counts as stalled, unless it takes a message first. A slow one gets
  // longer.
  TimePoint stalled_at(TimePoint now) const {
    const Duration patience = std::clamp<Duration>(2 * last_pause_, least_patience, most_patience);
    return (sending_ == 0 ? now : last_progress_) + patience;
  }

  std::array<Credits, 3> buffers;  // One for each pool.
  bool overloaded = false;         // It has stalled, and its excess is dropped on arrival.

 private:
  static constexpr std::chrono::seconds least_patience{3}, most_patience{20};

  unsigned sending_ = 0;
  TimePoint last_progress_;
  Duration last_pause_{};
};

}  // namespace ulnet::core
