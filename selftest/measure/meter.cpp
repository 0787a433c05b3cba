#include "selftest/measure/meter.hpp"

#include <linux/perf_event.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>

#include <ulnet/support/text.hpp>

namespace ulnet::selftest {
namespace {

constexpr std::uint64_t ns_per_second = 1'000'000'000;

std::uint64_t timeval_ns(const timeval& time) {
  return time.tv_sec * ns_per_second + time.tv_usec * 1000;
}

// A level, unlike a total, can fall.
std::uint64_t growth(std::uint64_t before, std::uint64_t after) {
  return after - std::min(before, after);
}

std::optional<std::uint64_t> growth(std::optional<std::uint64_t> before,
                                    std::optional<std::uint64_t> after) {
  if (!before || !after) return std::nullopt;
  return growth(*before, *after);
}

}  // namespace

std::uint64_t process_cpu_ns() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * ns_per_second + time.tv_nsec;
}

PerfCounter::PerfCounter(std::uint32_t type, std::uint64_t config) {
  if (open(type, config)) return;
  user_only_ = true;  // All that perf_event_paranoid=2 allows.
  if (!open(type, config)) user_only_ = false;
}

bool PerfCounter::open(std::uint32_t type, std::uint64_t config) {
  perf_event_attr event{};
  event.size = sizeof event;
  event.type = type;
  event.config = config;
  event.exclude_kernel = user_only_;
  event.exclude_hv = 1;
  event.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  std::error_code error;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task", error}) {
    const int thread = parse_number<int>(task.path().filename().string()).value_or(0);
    UniqueFd fd{static_cast<int>(
        ::syscall(SYS_perf_event_open, &event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC))};
    if (fd) {
      threads_.push_back(std::move(fd));
    } else if (errno != ESRCH) {
      threads_.clear();
      return false;
    }
  }
  return !threads_.empty();
}

std::optional<std::uint64_t> PerfCounter::read() const {
  if (threads_.empty()) return std::nullopt;
  double total = 0;
  for (const UniqueFd& thread : threads_) {
    struct {
      std::uint64_t value, enabled_ns, running_ns;
    } reading{};
    if (::read(thread.get(), &reading, sizeof reading) != sizeof reading) return std::nullopt;
    if (reading.running_ns == 0) continue;
    // Events take turns when there are more of them than hardware counters.
    total += static_cast<double>(reading.value) * static_cast<double>(reading.enabled_ns) /
             static_cast<double>(reading.running_ns);
  }
  return static_cast<std::uint64_t>(total);
}

// The slow readings lie outside the stretch that the process is charged for.
Meter::Meter(const Node& node)
    : node_(node),
      cycles_(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
      instructions_(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS) {
  read_surroundings(start_);
  read_process(start_);
}

Usage Meter::read() const {
  Usage usage;
  read_process(usage);
  read_surroundings(usage);
  for (auto total : {&Usage::wall_ns, &Usage::user_ns, &Usage::system_ns, &Usage::idle_poll_ns,
                     &Usage::machine_ns, &Usage::machine_softirq_ns}) {
    usage.*total = growth(start_.*total, usage.*total);
  }
  // Polling is timed by the wall clock, which also runs while the thread is preempted.
  usage.idle_poll_ns = std::min(usage.idle_poll_ns, usage.user_ns + usage.system_ns);
  usage.cycles = growth(start_.cycles, usage.cycles);
  usage.instructions = growth(start_.instructions, usage.instructions);
  usage.counted_user_only = cycles_.user_only();
  for (const auto& [name, before] : start_.counters) {
    usage.counters[name] = growth(before, usage.counters[name]);
  }
  return usage;
}

void Meter::read_process(Usage& totals) const {
  totals.wall_ns = Duration{std::chrono::steady_clock::now().time_since_epoch()}.count();
  rusage used{};
  ::getrusage(RUSAGE_SELF, &used);
  totals.user_ns = timeval_ns(used.ru_utime);
  totals.system_ns = timeval_ns(used.ru_stime);
  totals.cycles = cycles_.read();
  totals.instructions = instructions_.read();
}

void Meter::read_surroundings(Usage& totals) const {
  Statistics statistics = node_.statistics();
  totals.idle_poll_ns = statistics.counters["idle_poll_ns"];
  for (const InterfaceStatistics& interface : statistics.interfaces) {
    for (const auto& [name, value] : interface.counters) totals.counters[name] += value;
  }

  std::string label;
  std::uint64_t user = 0, nice = 0, system = 0, idle = 0, iowait = 0, irq = 0, softirq = 0;
  std::ifstream{"/proc/stat"} >> label >> user >> nice >> system >> idle >> iowait >> irq >>
      softirq;
  const std::uint64_t tick_ns = ns_per_second / ::sysconf(_SC_CLK_TCK);
  totals.machine_ns = (user + nice + system + irq + softirq) * tick_ns;
  totals.machine_softirq_ns = softirq * tick_ns;
}

}  // namespace ulnet::selftest
