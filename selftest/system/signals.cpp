#include "selftest/system/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

namespace ulnet::selftest {
namespace {

// A signal handler can reach nothing but globals.
std::atomic<bool> stop_flag{false};
std::atomic<std::time_t> first_signal_time{0};

void on_stop_signal(int signal) {
  const std::time_t now = std::time(nullptr);
  if (!stop_flag.exchange(true)) first_signal_time = now;
  // timeout(1) and shells can deliver one interrupt twice, so a repeat must come later to count.
  if (signal == SIGINT && now > first_signal_time + 1) ::_exit(1);
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before {};
    ::sigaction(signal, nullptr, &before);
    const bool under_nohup = signal == SIGHUP && before.sa_handler == SIG_IGN;
    if (!under_nohup) ::sigaction(signal, &action, nullptr);
  }
}

void request_stop() { stop_flag = true; }

bool stop_requested() { return stop_flag.load(std::memory_order_relaxed); }

}  // namespace ulnet::selftest
