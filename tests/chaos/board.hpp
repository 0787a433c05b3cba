// A file that every process of a chaos run maps. It outlives the nodes that are killed, and lets
// an initiator see what its target saw without trusting the network to tell.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include <ulnet/ulnet.hpp>

namespace ulnet::chaos {

inline constexpr std::size_t max_nodes = 8;
using Count = std::atomic<std::uint64_t>;

enum class Violation : std::uint8_t {
  wrong_bytes,
  stray_write,
  wrong_event,
  late_result,
  ended_twice,
  never_released,
  false_ack,
  arrived_twice,
  wrong_node,
  lost,
  slow_recovery,
};
inline constexpr std::array<std::string_view, 11> violation_names{"wrong bytes",
                                                                  "stray writes",
                                                                  "wrong events",
                                                                  "late or lost results",
                                                                  "ended twice",
                                                                  "never released",
                                                                  "ACKs without a PUT",
                                                                  "forbidden duplicates",
                                                                  "messages at the wrong node",
                                                                  "failures on a sound path",
                                                                  "slow recoveries"};

struct Usage {
  std::uint64_t heap_bytes, resident_bytes, descriptors, threads;
  std::uint64_t router_buffer_bytes;  // The most that it has needed at once, which it keeps.
};

// What one node has sent to another.
struct Flow {
  Count successes;
  Count streak;  // Successes since the last failure.
  std::atomic<Errc> last_failure;
};

// Requests that came to a local NID from one neighbour.
struct Cable {
  std::atomic<bool> in_use;
  Nid from, to;
  Count arrivals;
};

struct NodeRecord {
  std::array<char, 16> name;
  std::array<Nid, 2> nids;  // As it was configured. Others name it by the first, which never moves.
  bool has_traffic;
  std::atomic<bool> only_serves;  // It starts no operation for now.
  std::atomic<int> pid;
  Count lives;

  Count serial;  // Of its last operation, in any life.
  Count started, released, killed_in_flight;
  Count succeeded, failed, calls, verified_bytes;
  std::array<Flow, max_nodes> flows;
  std::array<Cable, 32> cables;
  // Targets write the serial of each of its PUTs here, before the ACK can leave.
  std::array<Count, 1 << 16> receipts;
  std::array<Count, 1 << 16> unmarked_runs;  // Likewise, of calls without may_be_duplicate().

  Count heap_bytes, resident_bytes, descriptors, threads, router_buffer_bytes;
  std::array<Usage, 8192> history;  // One for each calm.

  bool owns(const Nid& nid) const { return nid == nids[0] || nid == nids[1]; }
  Count& receipt(std::uint64_t of_serial) { return receipts[of_serial % receipts.size()]; }
};

// While the script promises that a sound path exists, each operation that starts must succeed.
struct Promise {
  Count allowed_ms;  // How long one may take. 0 while nothing is promised.
  // No operation starts from the end of a promise until the script next awaits calm.
  std::atomic<bool> draining;
  Count in_flight, ended, slowest_ms;
};

// All zero bytes are an empty board.
struct Board {
  static Board& open(const std::string& path);
  void report(Violation kind, std::string_view details);
  std::uint64_t violation_count() const;

  std::array<NodeRecord, max_nodes> nodes;
  std::size_t node_count;
  std::size_t calms;
  Promise promise;
  std::array<Count, violation_names.size()> violations;
};

[[noreturn]] void give_up(std::string_view why);
void log_line(std::string_view text);

template <class T>
T value_of(Result<T> result) {
  if (!result) give_up(result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

}  // namespace ulnet::chaos
