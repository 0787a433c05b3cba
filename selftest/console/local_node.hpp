// The program's own node. The calling thread drives its first worker, and with it the agent.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "selftest/node/agent.hpp"

namespace ulnet::selftest {

using Tunables = std::map<std::string, std::string>;

struct NodeSettings {
  Net net{NetType::tcp, 0};
  std::string interface {};  // A NID, an address or an interface; empty lets the program choose.
  Tunables tunables{};
  WaitMode wait = WaitMode::adaptive;
  unsigned workers = 1;
  std::optional<unsigned> cpu{};
  bool verbose = false;
  ServiceOptions service{};

  bool is_rdma() const { return net.type == NetType::o2ib; }
  const char* port_tunable() const { return is_rdma() ? "service" : "accept_port"; }
};

std::string_view wait_name(WaitMode wait);
std::optional<WaitMode> wait_from_name(std::string_view name);

// The value of every tunable of the net's driver; fails with invalid_argument on a wrong one.
Result<Tunables> resolve_tunables(const NodeSettings& settings);

class LocalNode {
 public:
  static Result<std::unique_ptr<LocalNode>> start(const NodeSettings& settings, const Nid& nid);
  // With a NID that can reach the peer, which may be on this host.
  static Result<std::unique_ptr<LocalNode>> start_towards(NodeSettings settings, const Nid& peer);
  // For a console of these nodes. If one has this host's NID and nothing serves that, it is that
  // one.
  static Result<std::unique_ptr<LocalNode>> start_among(const NodeSettings& settings,
                                                        std::span<const ProcessId> nodes);
  ~LocalNode();

  ProcessId id() const { return {nid_}; }
  Agent& agent() { return *agent_; }
  const NodeSettings& settings() const { return settings_; }
  // The NID, and any others that discovery has found on its node.
  std::vector<Nid> nids_of_peer(const Nid& nid) const;

  // Turns the worker until `done` is true, which it returns, or until the deadline.
  bool run_until(auto done, TimePoint deadline = TimePoint::max()) {
    // Nothing but time tells a sleeping worker of a signal.
    constexpr Duration longest_sleep = std::chrono::milliseconds{200};
    while (!done()) {
      const TimePoint now = Clock::now();
      if (now >= timers_.next()) {
        timers_.run_due(now);
      } else if (now >= deadline) {
        return false;
      } else {
        worker_->progress(std::min(std::min(timers_.next(), deadline) - now, longest_sleep));
      }
    }
    return true;
  }

  // The keys of the agents that this console has launched.
  std::map<ProcessId, std::string> agent_keys;

  // For a call that its maker has given up on.
  void retire(std::unique_ptr<OwnedCall> call) { retired_calls_.add(std::move(call)); }

 private:
  LocalNode(NodeSettings settings, const Nid& nid) : settings_(std::move(settings)), nid_(nid) {}

  NodeSettings settings_;
  Nid nid_;
  Timers timers_;
  std::unique_ptr<Node> node_;
  Worker* worker_ = nullptr;
  std::unique_ptr<Agent> agent_;
  Retired<OwnedCall> retired_calls_{timers_};
  std::atomic<bool> closing_{false};
  std::vector<std::thread> other_workers_;
};

}  // namespace ulnet::selftest
