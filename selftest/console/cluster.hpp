// The nodes that a console measures, ulnet's and the kernel's, and one timed trial on them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "selftest/console/requests.hpp"
#include "selftest/report/results.hpp"

namespace ulnet::selftest {

struct Assignment {
  ProcessId client;
  std::vector<ProcessId> servers;
  // If it is set, the servers, which must be ulnet nodes, move the bulk of brw through it alone.
  Nid gateway{};
};

struct Member {
  bool is_kernel = false;
  bool in_session = false;  // Only kernel nodes need one.
  control::NodeInfo info{};
  std::string failure{};  // Why it can no longer take part.
};

// Hears how far a trial has come, from 0 to 1, and its operations so far.
using ProgressListener = std::function<void(double fraction, std::uint64_t ops)>;

class Cluster {
 public:
  // A node that does not answer a request within `timeout` has failed.
  Cluster(Console& console, Duration timeout) : console_(console), timeout_(timeout) {}
  Cluster(const Cluster&) = delete;
  ~Cluster();

  // Finds out what the nodes are. A kernel node in another session is taken only with `force`.
  void enrol(std::span<const ProcessId> nodes, bool force = false);
  Console& console() const { return console_; }
  Duration timeout() const { return timeout_; }
  // Makes the console's own node answer the tests of the nodes that are enrolled.
  Result<void> serve_members();
  const Member& member(const ProcessId& node) const { return members_.at(node); }

  // Fails only if the workload does not suit the nodes. Nodes that fail are named in the result,
  // and the rest go on. A stop signal ends the trial early.
  Result<RunResult> run(const Workload& workload, std::span<const Assignment> assignments,
                        const ProgressListener& on_progress = {});

 private:
  friend class Trial;

  std::vector<ProcessId> member_ids() const;
  void introduce_members();
  void join_session(std::span<const ProcessId> kernels, bool force);
  Result<void> check_fit(const Workload& workload, std::span<const Assignment> assignments) const;
  void keep_session_alive();
  void mark_failed(const ProcessId& node, const std::string& why);

  Console& console_;
  Duration timeout_;
  std::map<ProcessId, Member> members_;
  lst::SessionId session_;
  std::uint64_t last_batch_id_ = 0;
  // Starting at random keeps apart the jobs of several consoles on one node.
  std::uint64_t last_job_id_ = std::uint64_t{std::random_device{}()} << 15;
  TimePoint last_keepalive_ = Clock::now();
};

// lst's --distribute: each set of `clients_per_set` clients gets the next `servers_per_set`
// servers.
std::vector<Assignment> distribute(std::span<const ProcessId> clients,
                                   std::span<const ProcessId> servers, std::size_t clients_per_set,
                                   std::size_t servers_per_set);

// "A:B"
Result<std::pair<std::size_t, std::size_t>> parse_distribution(std::string_view text);

// Of a TEST request, the fields that describe the workload.
lst::TestRequest test_request_for(const Workload& workload, std::uint32_t features);

}  // namespace ulnet::selftest
