#pragma once

#include <ctime>
#include <thread>

#include <ulnet/node.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/control/node_control.hpp"
#include "lnet/match/portals.hpp"
#include "lnet/memory/memory.hpp"
#include "lnet/node/environment.hpp"
#include "lnet/node/log_limiter.hpp"
#include "lnet/peer/announcer.hpp"
#include "lnet/peer/discovery.hpp"
#include "lnet/peer/forgetting.hpp"
#include "lnet/peer/membership.hpp"
#include "lnet/peer/network.hpp"
#include "lnet/peer/recovery.hpp"
#include "lnet/route/answer_watch.hpp"
#include "lnet/route/gateway_checks.hpp"
#include "lnet/route/route_trials.hpp"
#include "lnet/worker/put_ledger.hpp"
#include "lnet/worker/worker.hpp"

namespace ulnet::core {

// Owns the parts of a node, which reach one another through it.
class Node {
 public:
  static Result<std::unique_ptr<ulnet::Node>> create(NodeOptions options, Environment environment);
  static Node& of(ulnet::Node& node) { return *node.core_; }

  Node(NodeOptions options, Environment environment);
  // Ends all that is going on. The node stays whole meanwhile, since handlers may call it.
  void stop();

  TimePoint now() const {
    if (environment.clock) [[unlikely]] {
      return environment.clock();
    }
    timespec time;  // The steady clock, without a detour through a second shared library.
    ::clock_gettime(CLOCK_MONOTONIC, &time);
    return TimePoint{std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec}};
  }
  bool is_stopping() const { return stopping_.load(std::memory_order_relaxed); }
  std::uint64_t draw_secret();
  // The secret part of a handle.
  std::uint64_t draw_cookie() { return draw_secret() >> 25; }
  // Neither throws: a line is left out if there is no memory for it.
  void log(LogLevel level, std::string_view text);
  template <class First, class... Rest>
  void log(LogLevel level, fmt::format_string<const First&, const Rest&...> format,
           const First& first, const Rest&... rest) {
    if_memory_allows([&] { log(level, fmt::format(format, first, rest...)); });
  }
  std::shared_ptr<lnd::Driver> driver_for(NetType type) const;

  // Makes every worker look for operations whose answer can no longer come.
  void note_lost_link();
  std::uint64_t lost_links() const { return lost_links_.load(std::memory_order_acquire); }

  // Fails with `busy` in a handler, where waiting for a worker could never end.
  Result<void> check_may_block(std::string_view call) const;
  // Drives this thread's workers meanwhile. `done` is called with Network::mutex held.
  bool block_until(const std::function<bool()>& done, Duration longest);
  // The same for a flag that a worker sets. It returns at once if this thread drives none.
  void drive_until(const std::atomic<bool>& done);
  bool is_in_handler() const;

  // interfaces.cpp
  Result<void> add_interface(const InterfaceConfig& config);
  Result<void> remove_interface(const Nid& nid);
  void close_driver(LocalNi& local);

  // statistics.cpp
  Statistics statistics();
  void reset_statistics();

  ulnet::Node* face = nullptr;
  // Destroyed bottom up: the workers' buffers and queues point into the parts above them.
  const NodeOptions options;
  const Environment environment;
  // Tells this run of the node from any other, and is never 0.
  const std::uint64_t instance =
      (environment.secrets ? environment.secrets() : environment.seed) | 1;
  const TimePoint started = now();
  Memory memory;
  Portals portals;
  Network network{*this};
  Announcer announcer{*this};
  Membership membership{*this};
  Discovery discovery{*this};
  Recovery recovery{*this};
  Forgetting forgetting{*this};
  GatewayChecks gateway_checks{*this};
  RouteTrials route_trials{*this};
  NodeControl control{*this};
  PutLedger ledger;
  AnswerWatch answer_watch;
  std::vector<std::unique_ptr<Worker>> workers;

 private:
  Result<void> start();
  Result<void> start_thread(Worker& worker);
  void write_log(LogLevel level, std::string_view text);
  Counters totals() const;
  bool may_borrow_workers() const;

  std::shared_ptr<lnd::Driver> loopback_;
  const std::thread::id creator_ = std::this_thread::get_id();
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint64_t> lost_links_{0};
  std::atomic<std::uint64_t> secrets_drawn_{0};
  std::mutex interfaces_mutex_;  // One driver opens or closes at a time.
  LogLimiter log_limiter_;
  Counters totals_at_reset_;  // Under Network::mutex.
  std::vector<std::thread> threads_;
};

}  // namespace ulnet::core
