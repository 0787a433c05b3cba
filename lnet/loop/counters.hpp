#pragma once

#include <array>
#include <bit>

#include <ulnet/control/topology.hpp>
#include <ulnet/support/counter.hpp>

namespace ulnet::core {

class LatencyCounts {
 public:
  void add(Duration latency) {
    const auto nanoseconds = static_cast<std::uint64_t>(latency.count());
    ++buckets_[std::min<std::size_t>(std::bit_width(nanoseconds / 1000), buckets_.size() - 1)];
    sum_ns_ += nanoseconds;
  }
  void add_to(control::LatencyHistogram& histogram) const {
    for (std::size_t i = 0; i < buckets_.size(); ++i) histogram.buckets[i] += buckets_[i].get();
    histogram.sum += Duration{sum_ns_.get()};
  }

 private:
  std::array<Counter, std::tuple_size_v<decltype(control::LatencyHistogram::buckets)>> buckets_;
  Counter sum_ns_;
};

// One worker's part of the node's statistics.
struct WorkerCounters {
  void count_new_message() {
    ++messages;
    if (messages.get() > most_messages.get()) most_messages.set(messages.get());
  }

  Counter sent, sent_bytes, received, received_bytes;
  Counter forwarded, forwarded_bytes, dropped, dropped_bytes;
  Counter messages, most_messages;  // In progress.
  Counter awaiting_responses;
  Counter errors, resends, failed_resends, successful_resends, response_timeouts;
  Counter copies;  // Of PUTs that had been placed already.
  Counter idle_poll_ns;
  std::array<Counter, std::tuple_size_v<control::HealthCounts>> failures;
  LatencyCounts get_latency, put_latency;
};

}  // namespace ulnet::core
