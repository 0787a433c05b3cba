#include "tests/chaos/judge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <thread>

namespace ulnet::chaos {
namespace {

constexpr std::uint64_t successes_for_calm = 3;

// Each returns what is still missing, or nothing.
using Condition = std::function<std::string()>;

std::vector<Condition> conditions_of_calm(const Board& board, bool every_cable) {
  const auto nodes = std::span{board.nodes}.first(board.node_count);
  std::vector<Condition> conditions;
  for (const NodeRecord& node : nodes) {
    for (std::size_t other = 0; other < nodes.size(); ++other) {
      if (!node.has_traffic || !nodes[other].has_traffic || &node == &nodes[other]) continue;
      const Flow& flow = node.flows[other];
      conditions.emplace_back([&, &target = nodes[other], before = flow.successes.load()] {
        if (std::min(flow.successes - before, flow.streak.load()) >= successes_for_calm) {
          return std::string{};
        }
        return fmt::format("no traffic flows from {} to {}; the last failure was: {}",
                           node.name.data(), target.name.data(), to_string(flow.last_failure));
      });
    }
    for (const Cable& cable : node.cables) {
      if (!every_cable || !cable.in_use) continue;
      conditions.emplace_back([&, before = cable.arrivals.load()] {
        if (cable.arrivals != before) return std::string{};
        return fmt::format("no request comes from {} to {}", to_string(cable.from),
                           to_string(cable.to));
      });
    }
  }
  return conditions;
}

bool is_in_order(const Board& board) {
  for (const NodeRecord& node : std::span{board.nodes}.first(board.node_count)) {
    if (node.pid == 0 || ::kill(node.pid, 0) == 0) continue;
    fmt::print("{} has died\n", node.name.data());
    return false;
  }
  return true;
}

struct Resource {
  std::string_view name;
  std::uint64_t Usage::*amount;
  std::uint64_t unit;
  std::uint64_t slack;  // In units. Pools and queues grow to their high-water marks.
};

constexpr std::array<Resource, 4> resources{{{"heap KiB", &Usage::heap_bytes, 1 << 10, 1024},
                                             {"resident MiB", &Usage::resident_bytes, 1 << 20, 16},
                                             {"descriptors", &Usage::descriptors, 1, 0},
                                             {"threads", &Usage::threads, 1, 0}}};
constexpr Resource router_buffers{"buffers MiB", &Usage::router_buffer_bytes, 1 << 20, 0};

std::vector<std::uint64_t> sorted(std::span<const Usage> history, std::size_t first,
                                  std::size_t last, const Resource& resource) {
  std::vector<std::uint64_t> amounts;
  for (std::size_t i = first; i < std::max(last, first + 1); ++i) {
    amounts.push_back(history[i].*resource.amount / resource.unit);
  }
  std::sort(amounts.begin(), amounts.end());
  return amounts;
}

void print_quarters(const NodeRecord& node, std::size_t calms, const Resource& resource,
                    std::string_view remark) {
  fmt::print("  {:<9}{:<14}", node.name.data(), resource.name);
  for (std::size_t quarter = 0; quarter < 4; ++quarter) {
    const auto amounts =
        sorted(node.history, calms * quarter / 4, calms * (quarter + 1) / 4, resource);
    fmt::print("{:>8}", amounts[amounts.size() / 2]);
  }
  fmt::print("  {}\n", remark);
}

// It grows if the least of the last quarter exceeds the most of the first half.
bool is_flat(const NodeRecord& node, std::size_t calms, const Resource& resource) {
  // Connections are made on demand, which a run of a few calms has not seen the end of.
  constexpr std::size_t enough_calms = 40, connections_to_come = 32;
  const std::uint64_t slack =
      calms >= enough_calms ? resource.slack : 4 * resource.slack + connections_to_come;
  const bool flat = sorted(node.history, calms * 3 / 4, calms, resource).front() <=
                    sorted(node.history, 0, calms / 2, resource).back() + slack;
  print_quarters(node, calms, resource, flat ? "flat" : "GROWS");
  return flat;
}

}  // namespace

bool await_calm(Board& board, Duration patience, bool every_cable) {
  const TimePoint end = std::chrono::steady_clock::now() + patience;
  board.promise.draining = false;
  auto conditions = conditions_of_calm(board, every_cable);
  for (const NodeRecord& node : std::span{board.nodes}.first(board.node_count)) {
    conditions.emplace_back(
        [&] { return node.pid != 0 ? "" : fmt::format("{} has not started", node.name.data()); });
  }
  while (!conditions.empty()) {
    if (std::chrono::steady_clock::now() > end) {
      for (const Condition& missing : conditions) fmt::print("{}\n", missing());
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    if (!is_in_order(board)) return false;
    std::erase_if(conditions, [](const Condition& missing) { return missing().empty(); });
  }
  if (board.calms == board.nodes.front().history.size()) return true;
  for (NodeRecord& node : board.nodes) {
    node.history[board.calms] = {node.heap_bytes, node.resident_bytes, node.descriptors,
                                 node.threads, node.router_buffer_bytes};
  }
  ++board.calms;
  return true;
}

bool end_promise(Board& board, Duration patience) {
  const TimePoint end = std::chrono::steady_clock::now() + patience;
  Promise& promise = board.promise;
  promise.draining = true;
  promise.allowed_ms = 0;
  while (promise.in_flight != 0) {
    if (std::chrono::steady_clock::now() > end || !is_in_order(board)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
  }
  const std::uint64_t ended = promise.ended.exchange(0);
  fmt::print("{} operations, the slowest in {} ms; {} violations so far\n", ended,
             promise.slowest_ms.exchange(0), board.violation_count());
  return ended != 0;
}

bool judge(const Board& board) {
  const auto nodes = std::span{board.nodes}.first(board.node_count);
  const auto sum = [&](Count NodeRecord::*count) {
    std::uint64_t total = 0;
    for (const NodeRecord& node : nodes) total += node.*count;
    return total;
  };
  fmt::print("operations: {} started, {} released, {} in a process when it was killed\n",
             sum(&NodeRecord::started), sum(&NodeRecord::released),
             sum(&NodeRecord::killed_in_flight));
  fmt::print("RPCs among them: {}\n", sum(&NodeRecord::calls));
  fmt::print("results: {} succeeded, {} failed; {} MiB verified\n", sum(&NodeRecord::succeeded),
             sum(&NodeRecord::failed), sum(&NodeRecord::verified_bytes) >> 20);
  for (std::size_t kind = 0; kind < violation_names.size(); ++kind) {
    fmt::print("{}: {}\n", violation_names[kind], board.violations[kind].load());
  }
  bool good =
      board.violation_count() == 0 &&
      sum(&NodeRecord::started) == sum(&NodeRecord::released) + sum(&NodeRecord::killed_in_flight);
  fmt::print("nodes that never restarted, by the median of each quarter of {} calms:\n",
             board.calms);
  for (const NodeRecord& node : nodes) {
    if (node.lives != 1) continue;
    for (const Resource& resource : resources) good &= is_flat(node, board.calms, resource);
    if (!node.has_traffic) print_quarters(node, board.calms, router_buffers, "the most at once");
  }
  return good;
}

}  // namespace ulnet::chaos
