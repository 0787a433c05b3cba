// From what each node reported to the figures of a run.
#pragma once

#include "selftest/console/cluster.hpp"

namespace ulnet::selftest {

// One node's part in a trial.
struct Participant {
  ProcessId id;
  const Member* member = nullptr;
  std::vector<ProcessId> servers{};  // Its own, without those that had failed before the start.
  bool was_client = false;
  std::size_t clients = 0;
  std::optional<Assignment> detour{};  // The one of its clients whose bulk has a fixed gateway.
  control::JobStatus status{};
  std::optional<control::JobReport> report{};
  // A kernel client has only counters, and the console's clock.
  std::optional<lst::StatReply> first_stat{}, last_stat{};
  Duration kernel_elapsed{};
};

RunResult summarise(const Workload& workload, const NodeSettings& console,
                    std::span<const Participant> nodes);

}  // namespace ulnet::selftest
