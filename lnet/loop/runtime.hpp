#pragma once

#include <atomic>
#include <ctime>
#include <thread>

#include <ulnet/node.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/loop/environment.hpp"
#include "lnet/loop/log_limiter.hpp"

namespace ulnet::core {

class Loop;

inline constexpr unsigned max_workers = 64;

// How a part of one worker finds the same part of the others, to hand them a task.
template <class Part>
using PerWorker = std::array<Part*, max_workers>;

// What every part of a node may use, from any thread: the clock, the log and random secrets.
class Runtime {
 public:
  Runtime(NodeOptions options, Environment environment);
  ~Runtime();

  TimePoint now() const {
    if (environment.clock) [[unlikely]] {
      return environment.clock();
    }
    timespec time;  // The steady clock, without a detour through a second shared library.
    ::clock_gettime(CLOCK_MONOTONIC, &time);
    return TimePoint{std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec}};
  }

  bool is_stopping() const { return stopping_.load(std::memory_order_relaxed); }
  // Whether this process is a child that has the node from fork(). The node is then stopping too.
  bool is_inherited() const { return inherited_; }
  // Returns false if the node was stopping already.
  bool begin_stop() { return !stopping_.exchange(true); }

  std::uint64_t draw_secret();
  // Returns the secret part of a wire handle.
  std::uint64_t draw_cookie() { return draw_secret() >> 26; }

  // Neither throws: a line is left out if there is no memory for it.
  void log(LogLevel level, std::string_view text);
  template <class First, class... Rest>
  void log(LogLevel level, fmt::format_string<const First&, const Rest&...> format,
           const First& first, const Rest&... rest) {
    if_memory_allows([&] { log(level, fmt::format(format, first, rest...)); });
  }

  const NodeOptions options;
  const Environment environment;
  // Tells this run of the node from any other, and is never 0.
  const std::uint64_t instance =
      (environment.secrets ? environment.secrets() : environment.seed) | 1;
  const TimePoint started = now();
  std::vector<Loop*> loops;      // One for each worker. Complete before any thread starts.
  Runtime* next_live = nullptr;  // In the list of those that fork() must disown.

 private:
  static void disown_all();

  bool inherited_ = false;
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint64_t> secrets_drawn_{0};
  LogLimiter log_limiter_;
};

// Grows in a child with each fork().
unsigned fork_count();

// For a mistake of the application that no call can report.
[[noreturn]] void abort_for(const char* mistake);

// Starts a thread on which the application's signals never land.
Result<std::thread> start_thread(const std::string& name, std::function<void()> body);

}  // namespace ulnet::core
