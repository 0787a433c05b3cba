// The node's side of the control protocol: jobs and targets, each on a lease.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "selftest/load/load.hpp"
#include "selftest/node/target.hpp"
#include "selftest/rpc/inbox.hpp"
#include "selftest/rpc/outbox.hpp"
#include "selftest/rpc/retired.hpp"

namespace ulnet::selftest {

class ControlServer final : RequestHandler {
 public:
  static constexpr std::size_t max_jobs = 64;
  static constexpr std::size_t max_targets = 8192;

  explicit ControlServer(Context& context);

  Result<void> open() { return inbox_.open(); }
  // A console on this node calls this directly, and need not open the server.
  Result<std::string> serve(const control::Request& request);

  void stop();
  bool idle() const;

 private:
  struct Lease {
    Duration length{};
    TimePoint renewed{};
  };
  struct Job {
    Lease lease;
    std::unique_ptr<Load> load;
    std::unique_ptr<Meter> meter{};
    std::shared_ptr<const Detour> detour{};
  };
  struct OpenTarget {
    Lease lease;
    std::unique_ptr<Target> target;
    std::uint64_t size_bytes = 0;
    std::uint64_t received_seen = 0;
  };

  void on_request(const Event& event, std::span<const std::byte> bytes) override;
  Result<std::string> serve_remote(const Event& event, std::string_view argument);
  Result<std::string> admit(const control::Request& request);
  control::NodeInfo describe() const;
  control::Routes routes() const;
  Result<std::shared_ptr<const Detour>> make_detour(const control::JobPlan& plan);
  Result<std::string> prepare(const control::Request& request);
  Result<std::string> serve_job(const control::Request& request);
  Result<std::string> open_target(const control::Request& request);
  Result<std::string> serve_target(const control::Request& request);
  Result<Lease> grant_lease(double seconds);
  void end_leases(TimePoint now);

  Context& context_;
  Inbox inbox_;
  Outbox outbox_;
  Checker checker_;
  std::map<std::uint64_t, Job> jobs_;
  std::map<std::uint64_t, OpenTarget> targets_;
  Retired<Load> retired_loads_;
  Retired<Target> retired_targets_;
  TaskTimer lease_timer_{[this] { end_leases(context_.worker.now()); }};
};

}  // namespace ulnet::selftest
