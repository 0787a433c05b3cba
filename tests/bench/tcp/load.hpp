// The load that every library gets. Only what the server's application has received counts; it
// says so once for each half window.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "tests/bench/tcp/channel.hpp"

namespace bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
inline constexpr std::size_t ack_bytes = 8;

struct Load {
  std::size_t size_bytes = 8, concurrency = 1;
  double seconds = 1, rate = 0;
  bool probes = false;
  Operation operation = Operation::send;

  std::size_t messages_per_ack() const {
    return operation == Operation::send ? std::max<std::size_t>(concurrency / 2, 1) : 1;
  }
};

struct Tally {
  std::size_t messages = 0;
  Seconds elapsed{};
  std::vector<Seconds> round_trips;  // Of probes, or at concurrency 1.
};

[[noreturn]] void serve(Channel& channel, const Load& load);

class Client {
 public:
  Client(Channel& channel, const Load& load) : channel_(channel), load_(load) {}
  Tally run(Seconds length);

 private:
  Arrivals exchange();

  Channel& channel_;
  Load load_;
  std::size_t in_flight_ = 0;
  std::optional<Clock::time_point> probe_sent_;
};

}  // namespace bench
