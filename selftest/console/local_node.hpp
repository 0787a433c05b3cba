// The program's own node. The calling thread drives its first worker, and with it the station.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "selftest/console/console.hpp"
#include "selftest/node/station.hpp"

namespace ulnet::selftest {

std::string_view wait_name(WaitMode wait);
std::optional<WaitMode> wait_from_name(std::string_view name);

// The value of every tunable of the net's driver; fails with invalid_argument on a wrong one.
Result<Tunables> resolve_tunables(const NodeSettings& settings);

class LocalNode final : public Console {
 public:
  static Result<std::unique_ptr<LocalNode>> start(const NodeSettings& settings, const Nid& nid);
  // With the nets and routes of the settings' config files.
  static Result<std::unique_ptr<LocalNode>> start_configured(const NodeSettings& settings);
  // With a NID that can reach the peer, which may be on this host.
  static Result<std::unique_ptr<LocalNode>> start_towards(NodeSettings settings, const Nid& peer);
  // For a console of these nodes. If one has this host's NID and nothing serves that, it is that
  // one.
  static Result<std::unique_ptr<LocalNode>> start_among(const NodeSettings& settings,
                                                        std::span<const ProcessId> nodes);
  ~LocalNode() override;

  Result<relay::Reply> submit(const relay::Request& request) override;
  void pause(TimePoint deadline, bool (*done)()) override;
  // Without config files, the node joins each net on whose subnet the host has an address.
  Result<void> reach(std::span<const ProcessId> nodes) override;

  Station& station() { return *station_; }
  Worker& worker() { return node_->worker(); }

  // Turns the worker until `done` is true, which it returns, or until the deadline.
  bool run_until(auto done, TimePoint deadline = TimePoint::max()) {
    // Nothing but time tells a sleeping worker of a signal.
    constexpr Duration longest_sleep = std::chrono::milliseconds{200};
    for (Worker& first = worker(); !done();) {
      const TimePoint now = Clock::now();
      if (now >= deadline) return false;
      first.progress(std::min(deadline - now, longest_sleep));
    }
    return true;
  }

 private:
  using Console::Console;

  // The node has no net yet. `name` starts each line of its log.
  static Result<std::unique_ptr<LocalNode>> make(const NodeSettings& settings,
                                                 const std::string& name);
  Result<void> add_interface(const Nid& nid);
  Result<void> tune_thread() const;

  std::unique_ptr<Node> node_;
  std::unique_ptr<Station> station_;
  std::atomic<bool> closing_{false};
  std::vector<std::thread> other_workers_;
};

}  // namespace ulnet::selftest
