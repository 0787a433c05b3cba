#pragma once

#include "selftest/console/cluster.hpp"
#include "selftest/console/summary.hpp"

namespace ulnet::selftest {

// One run of a workload: prepare and warm up, start the meters, run, drain, read the meters. ulnet
// nodes are driven by the control protocol and kernel nodes by lst's, in step.
class Trial {
 public:
  Trial(Cluster& cluster, const Workload& workload, std::span<const Assignment> assignments);

  RunResult run(const ProgressListener& on_progress);

 private:
  // Picks the nodes that a step is for; those that have failed are never picked.
  using Filter = std::function<bool(const Participant&)>;

  void add_kernel_tests(bool to_clients);
  void prepare_jobs();
  void start();
  void watch(const ProgressListener& on_progress);
  void drain();
  void collect();

  void poll_status();
  // Polls until no client is in the state.
  void wait_while(control::LoadState state, Duration patience);
  void sample_kernel_clients(const std::function<void(Participant&, const lst::StatReply&)>& use);

  void tell(const Filter& filter, control::Verb verb,
            const std::function<Result<void>(Participant&, const std::string&)>& on_answer = {},
            const std::function<std::string(const Participant&)>& argument = {});
  void tell_kernels(const Filter& filter, const std::function<LstRequest(const Participant&)>& make,
                    const std::function<void(Participant&, const lst::Body&)>& on_reply = {});
  LstRequest batch_request(const Participant& node, lst::BatchOperation operation) const;
  void drop_failed_servers();
  bool alive(const Participant& node) const { return node.member->failure.empty(); }

  Cluster& cluster_;
  Console& console_;
  Workload workload_;
  std::uint64_t job_id_;
  std::uint64_t batch_id_;
  std::vector<Participant> nodes_;
  TimePoint started_{};
};

}  // namespace ulnet::selftest
