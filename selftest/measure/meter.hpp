// What a stretch of time cost this process, this machine and a node.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ulnet/node.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::selftest {

struct Usage {
  std::uint64_t wall_ns = 0;
  std::uint64_t user_ns = 0;
  std::uint64_t system_ns = 0;
  std::uint64_t idle_poll_ns = 0;  // Part of the two above.
  std::optional<std::uint64_t> cycles{};
  std::optional<std::uint64_t> instructions{};
  bool counted_user_only = false;        // The two above leave out the kernel.
  std::uint64_t machine_ns = 0;          // All CPUs, not idle; in steps of a clock tick.
  std::uint64_t machine_softirq_ns = 0;  // Part of it.
  Counters counters{};                   // The drivers', summed over the interfaces.
};

// User and system time of all threads.
std::uint64_t process_cpu_ns();

// One perf event, summed over the threads that the process has now.
class PerfCounter {
 public:
  // `type` and `config` are those of perf_event_open(2).
  PerfCounter(std::uint32_t type, std::uint64_t config);

  // Nothing where the machine lacks the event or forbids it.
  std::optional<std::uint64_t> read() const;
  bool user_only() const { return user_only_; }

 private:
  bool open(std::uint32_t type, std::uint64_t config);

  std::vector<UniqueFd> threads_;
  bool user_only_ = false;
};

// Measures from its construction.
class Meter {
 public:
  explicit Meter(const Node& node);
  Usage read() const;

 private:
  void read_process(Usage& totals) const;
  void read_surroundings(Usage& totals) const;

  const Node& node_;
  PerfCounter cycles_;
  PerfCounter instructions_;
  Usage start_;
};

}  // namespace ulnet::selftest
