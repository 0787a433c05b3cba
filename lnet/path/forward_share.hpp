#pragma once

#include <algorithm>
#include <array>

#include "lnet/loop/credits.hpp"

namespace ulnet::core {

// What one destination has of a worker's router buffers, and whether it is taking its messages.
class ForwardShare {
 public:
  void begin_send(std::size_t bytes, TimePoint now) {
    sending_bytes_ += bytes;
    if (sending_++ == 0) last_progress_ = now;
  }
  void end_send(std::size_t bytes, bool succeeded, TimePoint now) {
    sending_bytes_ -= bytes;
    --sending_;
    if (!succeeded) return;
    last_pause_ = now - std::exchange(last_progress_, now);
    overloaded = false;
  }
  void note_progress(TimePoint time) { last_progress_ = std::max(last_progress_, time); }

  // When the destination counts as stalled, unless it takes a message first. A slow one gets
  // longer.
  // Only whole messages show as progress, so one that is known to be alive also gets time for the
  // bytes that are on their way.
  TimePoint stalled_at(TimePoint now, TimePoint last_heard = TimePoint::min()) const {
    const std::chrono::seconds for_bytes{
        last_heard > now - least_patience ? sending_bytes_ / least_bytes_per_s : 0};
    const Duration patience = std::min<Duration>(
        std::max<Duration>(2 * last_pause_, least_patience) + for_bytes, most_patience);
    return (sending_ == 0 ? now : last_progress_) + patience;
  }

  std::array<Credits, 3> buffers;  // One for each pool.
  bool overloaded = false;         // It has stalled, and its excess is dropped on arrival.

 private:
  static constexpr std::chrono::seconds least_patience{3}, most_patience{20};

  static constexpr std::size_t least_bytes_per_s = 64 << 10;

  unsigned sending_ = 0;
  std::size_t sending_bytes_ = 0;
  TimePoint last_progress_;
  Duration last_pause_{};
};

}  // namespace ulnet::core
