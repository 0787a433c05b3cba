#pragma once

#include <algorithm>
#include <bit>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <memory>
#include <mutex>

#include <ulnet/rpc_monitor.hpp>
#include <ulnet/support/counter.hpp>

namespace ulnet::rpc {

// One worker's counts and latencies, by side, portal and opcode. Only that worker writes them.
class OpcodeTable {
 public:
  // Keys sort by side, portal and opcode.
  enum class Key : std::uint64_t {};
  using Totals = std::map<Key, OpcodeStatistics>;

  struct Series {
    void add(Duration time, bool failed) {
      const auto nanoseconds = static_cast<std::uint64_t>(time.count());
      ++histogram[std::min<std::size_t>(std::bit_width(nanoseconds / 1000), histogram.size() - 1)];
      total_ns += nanoseconds;
      if (failed) ++errors;
    }

    Counter errors, total_ns;
    std::array<Counter, std::tuple_size_v<decltype(OpcodeStatistics::histogram)>> histogram;
  };

  static Key key(Side side, std::uint32_t portal, std::uint32_t opcode) {
    return Key{std::uint64_t{side == Side::server} << side_shift |
               std::uint64_t{portal} << portal_shift | opcode};
  }
  // Null if there is no memory for a new series.
  Series* find(Key key);
  // Any thread.
  void add_to(Totals& totals) const;

 private:
  static constexpr unsigned portal_shift = 33, side_shift = 39;
  static constexpr std::uint64_t other_opcodes_bit = std::uint64_t{1} << 32;

  mutable std::mutex mutex_;  // Keeps readers out while a series is added.
  boost::unordered_flat_map<Key, std::unique_ptr<Series>, std::hash<Key>> series_;
  std::array<unsigned, std::size_t{2} * portal_count> opcode_counts_{};
};

}  // namespace ulnet::rpc
