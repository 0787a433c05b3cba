#pragma once

#include <utility>

#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

// How much bulk a worker may move at once. Long system calls move up to a third more in a second,
// but all else waits while they copy. So for as long as small payloads keep coming or going, an
// endpoint's bulk connections together get one slice each way between two polls.
class BulkPace {
 public:
  // With 0, bulk is never sliced.
  explicit BulkPace(std::size_t slice_bytes) : slice_bytes_(slice_bytes) {}

  void saw_small_payload() { small_payload_seen_ = true; }

  // What one system call may move.
  std::size_t call_bytes(TimePoint now) { return makes_way(now) ? slice_bytes_ : long_call_bytes; }
  // Whether a direction that has moved so much must wait for the next poll.
  bool is_spent(std::size_t moved_bytes, TimePoint now) {
    return moved_bytes > slice_bytes_ / 2 && makes_way(now);
  }

 private:
  static constexpr std::size_t long_call_bytes = 2 << 20;
  static constexpr Duration make_way_time = std::chrono::milliseconds{10};

  bool makes_way(TimePoint now) {
    if (std::exchange(small_payload_seen_, false)) make_way_until_ = now + make_way_time;
    return slice_bytes_ != 0 && now < make_way_until_;
  }

  std::size_t slice_bytes_;
  bool small_payload_seen_ = false;
  TimePoint make_way_until_ = TimePoint::min();
};

}  // namespace ulnet::tcp
