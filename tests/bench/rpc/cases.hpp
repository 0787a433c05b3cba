// What the entrants of the RPC benchmark have in common: the cases, and how they are timed.
#pragma once

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <vector>

namespace rpc_bench {

inline constexpr std::size_t bulk_bytes = 1 << 20;
inline constexpr unsigned bulk_window = 8, largest_window = 64;

struct Case {
  enum Kind { null_call, server_reads, server_writes, empty_put, bulk_put };

  const char* name;
  Kind kind;
  unsigned window;
  bool checksum = false;
};

inline const std::vector<Case> common_cases{{"null", Case::null_call, 1},
                                            {"null-64", Case::null_call, largest_window},
                                            {"reads", Case::server_reads, bulk_window},
                                            {"writes", Case::server_writes, bulk_window}};

// Keeps a window of operations in flight, each started by the end of the one before.
class Load {
 public:
  // Prints each case's name and its operations a second: the median of some samples, taken in
  // turns.
  void report(const std::vector<Case>& cases) {
    constexpr std::size_t samples = 3;
    std::vector<std::vector<double>> rates(cases.size());
    for (const Case& each : cases) per_second(each);
    for (std::size_t sample = 0; sample < samples; ++sample) {
      for (std::size_t i = 0; i < cases.size(); ++i) rates[i].push_back(per_second(cases[i]));
    }
    for (std::size_t i = 0; i < cases.size(); ++i) {
      std::sort(rates[i].begin(), rates[i].end());
      std::printf("%s %.1f\n", cases[i].name, rates[i][samples / 2]);
    }
    std::fflush(stdout);
  }

  void ended(unsigned slot) {
    ++ended_;
    stopping_ ? void(--in_flight_) : start(*case_, slot);
  }

 protected:
  ~Load() = default;
  virtual void start(const Case& chosen, unsigned slot) = 0;
  // Returns whether anything happened.
  virtual bool progress() = 0;

 private:
  double per_second(const Case& chosen) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::milliseconds sample_time{50};
    case_ = &chosen;
    ended_ = 0;
    stopping_ = false;
    in_flight_ = chosen.window;
    const auto began = Clock::now();
    for (unsigned slot = 0; slot < chosen.window; ++slot) start(chosen, slot);
    while (in_flight_ != 0) {
      if (progress()) stopping_ = Clock::now() - began > sample_time;
    }
    return static_cast<double>(ended_) /
           std::chrono::duration<double>{Clock::now() - began}.count();
  }

  const Case* case_ = nullptr;
  std::size_t in_flight_ = 0, ended_ = 0;
  bool stopping_ = false;
};

inline void pin_to_cpu(unsigned cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  ::sched_setaffinity(0, sizeof cpus, &cpus);
}

// Runs the server in a child on CPU 0, and the client here on CPU 1.
template <class Server, class Client>
[[noreturn]] void run_pair(Server server, Client client) {
  const pid_t child = ::fork();
  pin_to_cpu(child == 0 ? 0 : 1);
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    server();
    ::_exit(1);
  }
  client();
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  ::_exit(0);
}

}  // namespace rpc_bench
