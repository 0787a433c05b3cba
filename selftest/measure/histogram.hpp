#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace ulnet::selftest {

// Each entry is the middle of a bucket in nanoseconds, and its count; empty buckets are left out.
using Buckets = std::vector<std::array<std::uint64_t, 2>>;

// Latencies, kept to within 0.4%. Longer ones than 18 minutes count as that.
class Histogram {
 public:
  void add(std::uint64_t ns, std::uint64_t count = 1) { counts_[index_of(ns)] += count; }
  void merge(const Buckets& buckets);
  void clear() { std::fill(counts_.begin(), counts_.end(), 0); }

  std::uint64_t count() const;
  // The smallest value that this fraction of the samples does not exceed; 0 with no samples.
  std::uint64_t quantile_ns(double fraction) const;
  double mean_ns() const;
  Buckets buckets() const;

 private:
  static constexpr unsigned precision_bits = 7;
  static constexpr unsigned range_bits = 40;

  static std::size_t index_of(std::uint64_t ns) {
    ns = std::min(ns, (std::uint64_t{1} << range_bits) - 1);
    const unsigned shift = std::bit_width(ns >> (precision_bits + 1));
    return (std::size_t{shift} << precision_bits) + (ns >> shift);
  }
  static std::uint64_t middle_of(std::size_t index);

  std::vector<std::uint64_t> counts_ =
      std::vector<std::uint64_t>((range_bits - precision_bits + 1) << precision_bits);
};

}  // namespace ulnet::selftest
