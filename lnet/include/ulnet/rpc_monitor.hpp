// Seeing a node's remote procedure calls: counts and latencies, the calls in flight, and slow ones.
// Later releases may append members to the structs.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include <ulnet/node.hpp>

namespace ulnet::rpc {

#pragma GCC visibility push(default)

// The end of a call at which this node is.
enum class Side : std::uint8_t { client, server };

enum class Priority : std::uint8_t {
  normal,
  high,  // Goes ahead of other calls wherever calls wait, and is admitted by a full service.
  low,   // Is refused by a service that is half full, and moves its bulk one piece at a time.
};

// One call, as one of its ends has seen it.
struct CallRecord {
  Side side = Side::client;
  ProcessId peer{};
  std::uint32_t portal = 0;
  std::uint32_t opcode = 0;
  Priority priority = Priority::normal;
  std::uint64_t trace_id = 0;
  std::uint64_t bulk_bytes = 0;  // That the client has exposed, in both directions.
  unsigned copies = 1;           // Of the request: sent by the client, or seen by the server.
  Errc result = Errc::ok;        // `ok` while the call is in flight.
  TimePoint started{};
  Duration total{};

  // The next four add up to `total`.
  // At the server, the wait for the handler to start. At the client, the time until the server
  // could be reached and had room.
  Duration queued{};
  // At the server, the time with no transfer running. At the client, all the time that the server
  // reports to have taken.
  Duration handler{};
  Duration bulk{};     // At the server, the time with at least one transfer running.
  Duration network{};  // At the client, the rest. Until the answer comes, that includes the server.
};

struct MonitorOptions {
  bool histograms = true;                        // Off: the calls are left out of statistics().
  Duration slow_call = std::chrono::seconds{1};  // A call that takes so long is in slow_calls().
  // Runs on the call's worker as each call ends, under the rules of a handler.
  std::function<void(const CallRecord&)> trace{};
};

// The calls that have ended with one opcode of one portal, since the node was made.
struct OpcodeStatistics {
  Side side = Side::client;
  std::uint32_t portal = 0;
  std::uint32_t opcode = 0;
  // A worker tells 256 opcodes of a portal apart. This entry has all further ones.
  bool other_opcodes = false;
  std::uint64_t calls = 0;
  std::uint64_t errors = 0;  // Calls that ended without a Reply.
  Duration total_time{};
  // Entry i counts the calls that took less than 2^i microseconds and fit no earlier entry. The
  // last has all longer ones.
  std::array<std::uint64_t, 28> histogram{};
};

struct CallStatistics {
  std::vector<OpcodeStatistics> opcodes;       // By side, portal and opcode.
  std::map<std::uint32_t, Counters> services;  // Service::counters(), by portal.
};

CallStatistics statistics(Node& node);
// The oldest first. Blocks, and fails with `timed_out` if a worker does not turn for 2 seconds.
Result<std::vector<CallRecord>> calls_in_flight(Node& node);
// The latest 256, in the order in which they ended.
std::vector<CallRecord> slow_calls(Node& node);

std::string_view to_string(Side side);
std::string_view to_string(Priority priority);

#pragma GCC visibility pop

}  // namespace ulnet::rpc
